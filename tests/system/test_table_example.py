import csv
import runpy

import numpy as np

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess
from unbatch_client import Client
from unbatch_client.score.cli import main

EXAMPLE = REPOSITORY / "examples/table"


def read_columns(path):
    names, *rows = csv.reader(path.read_text("utf-8-sig").splitlines())
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def test_a_scored_file_matches_the_pipeline_run_alone(tmp_path):
    flats, output = read_columns(EXAMPLE / "flats.csv"), tmp_path / "rents.csv"
    with ServerProcess(EXAMPLE / "model.py", wait=False) as server:
        numbers = [[float(cell or "nan") for cell in flats[name]] for name in ("area", "floor")]
        plain_model = runpy.run_path(str(EXAMPLE / "model.py"))["Rent"]()
        expected = plain_model(flats["district"], flats["description"], *numbers)
        with Client(server.url) as client:
            client.wait_until_ready("rent")

        assert main([server.url, "--model=rent", str(EXAMPLE / "flats.csv"), f"--output={output}"]) == 0

    np.testing.assert_allclose(np.array(read_columns(output)["rent"], float), expected, rtol=1e-6)
    np.testing.assert_allclose(expected, np.array(flats["rent"], float), rtol=0.1)
