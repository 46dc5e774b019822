import mlflow.deployments
import numpy as np
import pandas as pd
import pytest
import requests
from mlflow.pyfunc.scoring_server.client import ScoringServerClient

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess

FRAME = pd.DataFrame({"name": ["Ada", "Bo"], "income": [None, 2.0], "age": [30, 40]})


@pytest.fixture(scope="module")
def loan_server():
    target = f"{REPOSITORY}/tests/api/protocols/models.py:loan"
    with ServerProcess(target, command=[REPOSITORY / ".venv/bin/unbatch"]) as server:
        yield server


@pytest.mark.parametrize(
    "data",
    [
        FRAME,
        {"age": np.array([30, 40]), "income": np.array([np.nan, 2])},
        [{"age": 30}, {"age": 40, "income": 2}],
    ],
    ids=["frame", "arrays", "records"],
)
def test_the_scoring_servers_client(loan_server, data):
    client = ScoringServerClient("127.0.0.1", loan_server.port)
    client.ping()

    assert client.invoke(data).get_predictions("ndarray").tolist() == [29.5, 42]


def test_csv_as_pandas_writes_it(loan_server):
    reply = loan_server.http.post(
        "/invocations", content=FRAME.to_csv(), headers={"Content-Type": "text/csv"}
    )

    assert reply.json() == {"predictions": [29.5, 42]}


def test_the_deployments_client(server):
    client = mlflow.deployments.get_deploy_client(server.url)
    body = {"dataframe_split": pd.DataFrame({"a": [1], "b": [2]}).to_dict("split"), "params": {"scale": 3}}

    assert client.predict(endpoint="affine", inputs=body) == {"predictions": [[4, 7]]}
    with pytest.raises(requests.HTTPError, match="No column is named 'age'"):
        client.predict(endpoint="loan", inputs={"dataframe_records": [{"income": 1}]})
