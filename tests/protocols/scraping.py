from prometheus_client.parser import text_string_to_metric_families


def samples(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def metric(http, name, **labels):
    (value,) = (
        each.value for each in samples(http) if (each.name, each.labels) == (f"unbatch_{name}", labels)
    )
    return value
