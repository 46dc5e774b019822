import socket
from collections import Counter

from tests.support.scraping import metric, samples
from tests.support.serving import wait_until

PREDICT = "/v1/models/embed:predict"


def outcomes(http):
    return Counter(
        {
            each.labels["outcome"]: each.value
            for each in samples(http, "unbatch_requests_total")
            if each.labels["model"] == "embed"
        }
    )


def send_without_waiting(server, text):
    body = f'{{"instances": ["{text}"]}}'
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"POST {PREDICT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return connection


def test_requests_are_counted_by_outcome(http, gate):
    assert http.post(PREDICT, json={"instances": ["a"]}).is_success  # so the worker is idle
    before = outcomes(http)
    for instances in (["a"], ["a"], [1], ["a"] * 6001, ["fail"]):
        http.post(PREDICT, json={"instances": instances})
    late = http.post(PREDICT, json={"instances": [f"wait {gate.path}"]}, headers={"Timeout-Micros": "20000"})

    assert outcomes(http) - before == {
        "ok": 2,
        "invalid": 1,
        "too_large": 1,
        "model_error": 1,
        {503: "unavailable", 504: "deadline_exceeded"}[late.status_code]: 1,  # 503 if it was foreseen
    }
    assert before.keys() >= {"unavailable", "deadline_exceeded"}


def test_a_running_batch_and_its_queue_show_before_they_end(server, http, gate):
    assert http.post(PREDICT, json={"instances": ["a"]}).is_success
    hang_ups = outcomes(http)["hung_up"]
    busy_s = metric(http, "worker_busy_seconds_total", model="embed")

    with send_without_waiting(server, f"wait {gate.path}"):
        wait_until(gate.is_reached)
        assert metric(http, "worker_busy_seconds_total", model="embed") > busy_s
        with send_without_waiting(server, "a"):
            wait_until(lambda: metric(http, "queued_rows", model="embed") == 1)
            assert metric(http, "queued_bytes", model="embed") > 0

    wait_until(lambda: outcomes(http)["hung_up"] == hang_ups + 2)
    assert metric(http, "queued_rows", model="embed") == 0


def test_batches_and_their_padding_are_measured(http):
    def read():
        return [
            metric(http, "computed_elements_total", model="nonzero"),
            metric(http, "padding_elements_total", model="nonzero"),
            metric(http, "batch_size_rows_sum", model="nonzero"),
            *(
                metric(http, "batch_size_rows_bucket", model="nonzero", le=le)
                for le in ("2.0", "4.0", "+Inf")
            ),
            *(
                metric(http, f"{stage}_duration_seconds_count", model="nonzero")
                for stage in ("request", "queue", "compute")
            ),
        ]

    before = read()
    http.post("/v1/models/nonzero:predict", json={"instances": [[1] * 5] * 3})  # filled up to 4 rows
    assert [now - then for now, then in zip(read(), before, strict=True)] == [20, 5, 3, 0, 1, 1, 1, 1, 1]


def test_worker_restarts_are_counted(http):
    before = metric(http, "worker_restarts_total", model="embed")
    assert http.post(PREDICT, json={"instances": ["crash"]}).status_code == 500

    assert metric(http, "worker_restarts_total", model="embed") == before + 2  # it gets a second chance
    wait_until(lambda: metric(http, "workers_ready", model="embed") == 1)
    assert (metric(http, "workers", model="embed"), metric(http, "ready")) == (1, 1)


def test_a_request_refused_before_its_model_is_known_is_counted(http):
    before = metric(http, "http_refusals_total", status="431")
    assert http.post(PREDICT, headers={"X-Long": "a" * 2**16}).status_code == 431
    assert metric(http, "http_refusals_total", status="431") == before + 1


def test_callers_cannot_add_series(http):
    def series():
        return [(each.name, each.labels) for each in samples(http)]

    before = series()
    http.post("/v1/models/made-up:predict", json={"instances": [1]})
    http.post("/v1/embeddings", json={"model": "invented", "input": "a"})
    http.post(PREDICT, json={"inputs": {"unheard_of": 1}}, headers={"X-Request-Id": "mine"})
    assert series() == before
