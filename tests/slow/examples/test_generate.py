"""examples/generate gives each caller what transformers generates for that prompt alone."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer, GPT2LMHeadModel

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess

PATH = "/v1/models/generate:predict"
CALLS = [
    ("The sea was calm, and", 40),
    ("Hello", 5),
    ("def add(a, b):", 12),
    ("東京は日本の首都です。東京は日本の", 20),  # a character takes several tokens
    ("It rained all day. " * 40 + "Then", 8),
    ("Thank you for reading.\n\nFollow us on Twitter.", 30),
    ("One, two, three,", 1),
    ("The capital of France is", 25),
]


@pytest.fixture(scope="module")
def expected():
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    network, texts = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"), []
    for prompt, max_tokens in CALLS:
        inputs = tokenizer(prompt, return_tensors="pt")
        (tokens,) = network.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)
        texts.append(tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True))
    return texts


@pytest.fixture(scope="module")
def server(expected):  # which downloads the weights first
    with ServerProcess(REPOSITORY / "examples/generate/model.py") as server:
        yield server


def streamed(server, prompt, **parameters):
    reply = server.http.post(PATH, json={"instances": [prompt], "parameters": parameters, "stream": True})
    return [json.loads(event[6:])["predictions"][0]["text"] for event in reply.text.split("\n\n")[:-1]]


def test_concurrent_callers_get_the_greedy_text_of_a_run_alone(server, expected):
    def call(at):
        time.sleep(0.1 * at)  # so that each joins in the middle of others
        prompt, max_tokens = CALLS[at % len(CALLS)]
        return "".join(streamed(server, prompt, max_tokens=max_tokens))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(16))) == expected * 2

    (stats,) = server.http.get("/v2/models/generate/stats").json()["model_stats"]
    assert stats["inference_count"] > 2 * stats["execution_count"]


def test_a_seed_repeats_a_sample_whether_streamed_or_whole(server):
    sampling = {"temperature": 1, "seed": 7, "max_tokens": 10}
    whole = server.http.post("/v1/completions", json={"prompt": ["Once", "", "Once"], **sampling}).json()
    texts = [choice["text"] for choice in whole["choices"]]

    assert texts[::2] == ["".join(streamed(server, "Once", **sampling))] * 2
    assert texts[0] != "".join(streamed(server, "Once", **sampling | {"seed": 8}))
    assert (whole["choices"][0]["finish_reason"], whole["usage"]["prompt_tokens"]) == ("length", 3)
    assert server.http.post(f"{PATH}?max_tokens=2000", json={"instances": ["Once"]}).status_code == 400
