import re

from tests.support.docs_examples import REPOSITORY, run_examples


def test_every_example_in_the_api_docs_works(http):
    paths = http.get("/openapi.json").json()["paths"]
    statuses = {}
    for path, operations in paths.items():
        for method, operation in operations.items():
            url = path.format(model=operation["parameters"][0]["schema"]["enum"][0]) if "{" in path else path
            content = operation.get("requestBody", {}).get("content", {})
            examples = content["application/json"]["examples"] if content else {"": {"value": None}}
            for name, example in examples.items():
                statuses[url, name] = http.request(method, url, json=example["value"]).status_code

    assert {key: status for key, status in statuses.items() if status != 200} == {}
    assert statuses.keys() >= {
        ("/v1/models/loan:predict", "loan"),
        ("/v2/models/team/count/infer", "team/count"),
        ("/v1/embeddings", "shortened"),
        ("/v1/models/affine/metadata", ""),
        ("/metrics", ""),
    }


def test_the_monitoring_page_lists_every_metric(http):
    page = (REPOSITORY / "docs/monitoring.md").read_text()
    served = re.findall(r"^# TYPE (unbatch_\w+)", http.get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"^\| `(unbatch_\w+)", page, re.MULTILINE)) == set(served)


def test_the_http_api_page_runs():
    run_examples("docs/http-api.md")


def test_the_uploads_page_runs():
    run_examples("docs/uploads.md")
