"""OpenAI's completions, through the openai package."""

import json
from pathlib import Path

import httpx
import openai
import pytest

import unbatch

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # openai says so of /v1/completions


@pytest.fixture(scope="module")
def server():
    with unbatch.Server(str(Path(__file__).with_name("text_models.py")), port=0) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client


def said(content):
    return [{"role": "user", "content": content}]


def test_each_prompt_gets_a_choice_with_the_models_own_reason_and_counts(client):
    reply = client.completions.create(model="shout", prompt=["a b c", "é", ""], max_tokens=2)

    choices = [(each.index, each.text, each.finish_reason) for each in reply.choices]
    assert choices == [(0, "AB", "length"), (1, "É", "stop"), (2, "", "stop")]
    assert reply.usage.to_dict() == {"prompt_tokens": 4, "completion_tokens": 3, "total_tokens": 7}
    openai.types.Completion.model_validate(reply.to_dict())


def test_a_stream_ends_with_its_reason_and_with_its_usage_only_if_asked(client):
    asked = {"model": "shout", "prompt": "a b c", "max_tokens": 2, "stream": True}
    plain = list(client.completions.create(**asked))
    *events, last = client.completions.create(**asked, stream_options={"include_usage": True})

    pieces = [(each.choices[0].text, each.choices[0].finish_reason) for each in plain]
    assert pieces == [("A", None), ("B", None), ("", "length")]
    assert (last.choices, last.usage.total_tokens) == ([], 5)
    assert len({(each.id, each.created) for each in [*events, last]}) == 1
    assert last.id != plain[0].id


def test_a_chat_model_gets_the_messages_with_their_text_parts_joined(client):
    picture = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "assistant", "content": None}, *said(picture), *said(parts)]

    whole = client.chat.completions.create(model="echo", messages=messages)
    events = list(client.chat.completions.create(model="echo", messages=messages, stream=True))

    text = whole.choices[0].message.content
    assert list(map(json.loads, text.splitlines())) == [*messages[:2], *said("a\nb")]
    assert "".join(each.choices[0].delta.content for each in events) == text
    assert [each.choices[0].delta.role for each in events] == ["assistant", None, None, None]
    openai.types.chat.ChatCompletion.model_validate(whole.to_dict())


@pytest.mark.parametrize(
    ("model", "prompt", "options", "expected"),
    [
        ("shout", "a b c", {"max_completion_tokens": 1}, "A"),
        ("shout", "a b [x c", {"stop": "[x"}, "AB"),
        ("shout", "", {}, ""),
        ("shout", "a", {"n": 1, "top_p": 1.0, "seed": None, "logprobs": False, "user": "me"}, "A"),
        ("reverse", "abc", {"stop": ["c"]}, "ba"),  # it doesn't stream
        ("reverse", "abc", {"stop": []}, "cba"),
    ],
)
def test_options_reach_the_model_whether_streamed_or_whole(client, model, prompt, options, expected):
    asked = {"model": model, "messages": said(prompt), **options}
    with client.chat.completions.stream(**asked) as stream:
        events = [event.chunk.choices[0] for event in stream if event.type == "chunk"]

    assert "".join(each.delta.content for each in events) == expected
    assert (events[0].delta.role, bool(events[-1].finish_reason)) == ("assistant", True)
    assert client.chat.completions.create(**asked).choices[0].message.content == expected


def test_large_requests_and_chunks_keep_their_form(client):
    events = client.completions.create(
        model="shout", prompt="a b" + " " * 2**18, max_tokens=2, stream=True, extra_body={"repeat": 2**22}
    )
    pieces = [(len(each.choices[0].text), each.choices[0].finish_reason) for each in events]
    assert pieces == [(2**22, None), (2**22, None), (0, "length")]


def test_a_stream_that_fails_raises(client):
    events = client.completions.create(model="shout", prompt="a ! b", stream=True)
    assert next(events).choices[0].text == "A"
    with pytest.raises(openai.APIError, match="Unspeakable"):
        next(events)
    with pytest.raises(openai.InternalServerError, match="Unspeakable"):
        client.completions.create(model="shout", prompt="!", stream=True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"prompt": "a", "temperature": 0}, "no parameter 'temperature'"),
        ({"prompt": "a", "n": 2}, "no parameter 'n'"),
        ({"prompt": "a", "logprobs": 0}, "no parameter 'logprobs'"),
        ({"prompt": "a", "truncate": 5}, "no parameter 'truncate'"),
        ({"prompt": "a", "max_tokens": 1, "max_completion_tokens": 2}, "differ"),
        ({"prompt": "a", "stream_options": {"continuous_usage_stats": True}}, "'stream_options' is"),
        ({"prompt": "a", "stream": "yes"}, "'stream' is"),
        ({"prompt": [1, 2]}, "'prompt' is"),
        ({"prompt": []}, "'prompt' is"),
        ({"prompt": ["a", "b"], "stream": True}, "one example"),
        ({"prompt": "a", "model": "echo"}, "doesn't suit"),
        ({"messages": [{"content": "a"}]}, "'messages' is"),
        ({"messages": said("a") * 2}, "one text from the user"),
        ({"messages": said("\ud800"), "model": "echo"}, "'messages'"),
    ],
)
def test_what_cannot_be_honoured_is_refused(server, body, cause):
    path = "/v1/completions" if "prompt" in body else "/v1/chat/completions"
    reply = httpx.post(server.url + path, content=json.dumps({"model": "shout"} | body), verify=False)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
