"""`stream` on both clients, and streams under `unbatch load`."""

import json

import httpx
import numpy as np
import pytest

import unbatch
from tests.support.docs_examples import REPOSITORY
from tests.support.serving import LONGEST_STALL_S, wait_until
from unbatch_client.errors import ConnectionLost, InvalidArgument, ModelError, UnbatchError
from unbatch_client.load.cli import main
from unbatch_client.load.streams import ChunkTimes, StreamWatch
from unbatch_client.transport.messages import Reply
from unbatch_client.wire import frames

THREE = {"n": np.array(3)}  # typed, so that no metadata is asked for


@pytest.fixture(scope="module")
def server():
    with unbatch.Server(str(REPOSITORY / "tests/api/streams/models.py"), port=0) as server:
        yield server


@pytest.mark.parametrize("binary", [True, False])
def test_chunks_have_their_types_and_shapes(connect, server, binary):
    client = connect(server.url, binary=binary)
    first, second = client.stream("speak", "é to")
    (row,) = client.stream("speak", ["a"], outputs=["sound"], parameters={"samples": 100_000})

    assert first["word"] == ("é" if binary else "é".encode())  # as from infer
    assert (first["note"], first["sound"].shape) == ({"at": 0}, (1,))
    assert (second["sound"].dtype, second["sound"].tolist()) == (np.int8, [1, 1])
    assert (row["sound"].shape, "word" in row) == ((1, 100_000), False)
    assert list(client.stream("speak", "")) == []


def test_a_chunk_comes_as_it_is_made_and_leaving_ends_the_stream(client, tmp_path):
    log = tmp_path / "closed"
    chunks = client.stream("speak", "now ...", parameters={"log": str(log)})

    assert next(chunks)["word"] == "now"
    chunks.close()
    wait_until(log.exists)


def test_the_deadline_covers_only_the_first_chunk(client):
    pause = {"pause_s": LONGEST_STALL_S + 0.1}
    chunks = client.stream("speak", "a ... b", parameters=pause, timeout_micros=LONGEST_STALL_S * 10**6)

    assert [chunk["word"] for chunk in chunks] == ["a", "...", "b"]


def test_errors_have_their_class_before_and_after_the_first_chunk(client):
    chunks = client.stream("speak", "a ! b")

    assert next(chunks)["word"] == "a"
    with pytest.raises(ModelError, match="Unspeakable"):
        next(chunks)
    with pytest.raises(InvalidArgument, match="n is too large"):
        next(client.stream("countdown", 1001))
    with pytest.raises(InvalidArgument, match="needs a streaming model"):
        next(client.stream("add", {"x": [[1], [2]]}))


def test_a_stream_is_retried_only_until_it_begins_and_no_part_passes_for_the_whole(connect, server):
    body = {"inputs": [{"name": "n", "datatype": "INT64", "shape": [], "data": [3]}]}
    real = httpx.post(f"{server.url}/v2/models/countdown/infer?stream=true", json=body, verify=False)
    replies = []
    client = connect(server.url, transport=httpx.MockTransport(lambda _: replies.pop(0)))

    def ticks(nbytes, headers):
        replies[:] = [
            httpx.Response(503),
            httpx.Response(200, headers=headers, content=real.content[:nbytes]),
        ]
        return [chunk["tick"] for chunk in client.stream("countdown", THREE)]

    assert ticks(None, real.headers) == [3, 2, 1]
    for nbytes in (0, len(real.content) // 2, -len(frames.head(frames.END, 0, 0)), -1):
        with pytest.raises(ConnectionLost):
            ticks(nbytes, real.headers)
    with pytest.raises(UnbatchError, match="did not answer with a stream"):
        ticks(None, {})


def test_load_times_the_chunks_of_a_streaming_model(server, tmp_path, capsys):
    def load(flags):
        usual = f"{server.url} --model countdown --concurrency 2 --duration 0.2 --json {tmp_path}/out.json"
        main([*usual.split(), "--values", "n=5:5", *flags.split()])
        return json.loads((tmp_path / "out.json").read_text())

    good = load("")
    assert good["errors"] == 0
    unfinished_per_second = good["stream"]["chunks_per_second"] - 5 * good["requests_per_second"]
    assert -0.05 < unfinished_per_second < 10 / 0.2  # each rate is rounded to 0.01
    assert "chunks/s" in capsys.readouterr().out
    failing = load("--values n=400:600 --concurrency 16 --seed 1")  # max_stream_chunks is 500
    assert list(failing["errors_by_kind"]) == ["too_large"]
    whole = load("--rows 2")
    assert (whole["errors"], whole["stream"]) == (0, None)


def test_a_watch_times_frames_however_they_are_cut_and_trusts_only_the_last():
    times, chunk, whole = ChunkTimes(), frames.head(frames.CHUNK, 2, 2) + b"{}", Reply(200, {}, b"", True)
    watch = StreamWatch(times)
    for data, elapsed_ms in ((chunk[:3], 0.25), (chunk[3:], 1), (chunk, 1.5), (chunk, 2)):
        watch.feed(data, elapsed_ms)

    assert (times.count, times.first.spread().mean, times.gaps.spread().mean) == (3, 1, 0.5)
    assert isinstance(watch.outcome(whole), httpx.RemoteProtocolError)
    watch.feed(frames.head(500, 0, 0), 3)
    assert watch.outcome(whole).status == 500
