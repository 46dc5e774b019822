import cohere
import pytest

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess

REQUEST = {"model": "overlap", "query": "a b", "documents": ["a", "none", "a b"], "top_n": 2}


@pytest.fixture(scope="module")
def url():
    target = f"{REPOSITORY}/tests/api/inference/models.py:overlap"
    command = [REPOSITORY / ".venv/bin/unbatch"]
    with ServerProcess(target, command=command, env={"UNBATCH_API_KEY": "key"}) as server:
        yield server.url


@pytest.mark.parametrize("client", [cohere.Client, cohere.ClientV2])
def test_both_versions_rank(url, client):
    reply = client("key", base_url=url).rerank(**REQUEST)

    assert [(each.index, each.relevance_score) for each in reply.results] == [(2, 1), (0, 0.5)]
    assert reply.id


def test_documents_come_back_only_if_asked_for(url):
    client = cohere.Client("key", base_url=url)

    assert client.rerank(**REQUEST).results[0].document is None
    assert client.rerank(**REQUEST, return_documents=True).results[0].document.text == "a b"


def test_errors_have_the_clients_own_classes(url):
    with pytest.raises(cohere.NotFoundError, match="The server has overlap"):
        cohere.ClientV2("key", base_url=url).rerank(**REQUEST | {"model": "rerank-v3.5"})
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2("wrong", base_url=url).rerank(**REQUEST)
