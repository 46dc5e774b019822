from prometheus_client.parser import text_string_to_metric_families


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(http, name, **labels):
    # Parsing every model's lines would be most of these tests' time.
    name = f"unbatch_{name}"
    lines = "\n".join(line for line in http.get("/metrics").text.splitlines() if line.startswith(name))
    found = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
    (value,) = (sample.value for sample in found if (sample.name, sample.labels) == (name, labels))
    return value
