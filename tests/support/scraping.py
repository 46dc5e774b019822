"""Reads a server's /metrics."""

from prometheus_client.parser import text_string_to_metric_families


def samples(http, prefix=""):
    # Parsing every model's lines would be most of a test's time.
    lines = [line for line in http.get("/metrics").text.splitlines() if line.startswith(prefix)]
    return [
        sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples
    ]


def metric(http, name, **labels):
    """The sum over the series of unbatch_NAME that have these labels."""
    name = f"unbatch_{name}"
    found = [
        each for each in samples(http, name) if each.name == name and labels.items() <= each.labels.items()
    ]
    assert found, f"there is no {name} with {labels}"
    return sum(each.value for each in found)
