"""What a caller asks for is done, or refused by name. It is never ignored."""

import json
from typing import Literal

import pytest

import unbatch
from tests.support.serving import tensor
from tests.support.wire import http_request
from unbatch.api.protocols.tf import Predict
from unbatch.api.protocols.v2 import V2
from unbatch.models.definition import definition_of
from unbatch_client.wire.codec import Decoder


@unbatch.model(inputs={"x": "float32", "w": "float32[2]"}, outputs={"y": "float32"}, defaults={"w": 5})
def model(
    x, w, *, top_k: int = 3, scale: float = 1, flip: bool = False, tag: str = "", mode: Literal["a", 2] = "a"
):
    raise NotImplementedError


SIGNATURE = definition_of(model).signature
BODIES = {Predict: {"instances": [1]}, V2: {"inputs": [tensor("x", "FP32", [1], [1])]}}


def decode(protocol, query=b"", **fields):
    body = json.dumps(BODIES[protocol] | fields).encode()
    return protocol(SIGNATURE, Decoder()).decode(http_request(body, query=query))[0]


@pytest.mark.parametrize("protocol", BODIES)
def test_parameters_may_be_in_the_query(protocol):
    query = b"top_k=1&scale=0.5&flip=True&tag=1+%C3%A9&mode=2&timeout_micros=9&priority=4&api-version=2"
    request = decode(protocol, query)

    assert request.parameters == {"top_k": 1, "scale": 0.5, "flip": True, "tag": "1 é", "mode": 2}
    assert (request.timeout_micros, request.priority) == (9, 4)


@pytest.mark.parametrize("protocol", BODIES)
@pytest.mark.parametrize(
    ("query", "fields", "cause"),
    [
        (b"top_k=one", {}, "'top_k' is 'one'"),
        (b"tag=%ff", {}, "'tag' is not UTF-8"),
        (b"topk=1", {}, "Did you mean 'top_k'"),
        (b"top_k=1&top_k=2", {}, "'top_k' twice"),
        (b"top_k=1", {"parameters": {"top_k": 2}}, "one value in the URL and another"),
        (b"stream=true", {}, "'stream' is not supported"),
        (b"", {"stream": True}, "'stream' is not supported"),
        (b"", {"params": {"top_k": 1}}, "'params'. Did you mean 'parameters'"),
        (b"", {"Parameter": {"top_k": 1}}, "'Parameter'. Did you mean 'parameters'"),
        (b"", {"top_k": 1}, "'top_k' is a parameter"),
        (b"", {"timeout_micros": 1}, "'timeout_micros' is a parameter"),
    ],
)
def test_an_option_in_the_wrong_place_or_form_is_refused(protocol, query, fields, cause):
    with pytest.raises(unbatch.InvalidArgument, match=cause):
        decode(protocol, query, **fields)


@pytest.mark.parametrize("protocol", BODIES)
def test_keys_that_ask_for_nothing_are_ignored(protocol):
    assert decode(protocol, b"x=%ff", stream=False, params=None, trace={"a": 1}).parameters["top_k"] == 3


def test_null_for_a_whole_optional_value_is_its_default_and_null_within_one_is_nan():
    rows = [{"x": 1, "w": None}, {"x": None, "w": [None, 2]}, {"x": 3}]
    arrays = decode(Predict, instances=rows).arrays(SIGNATURE)

    assert str(arrays["w"].tolist()) == "[[5.0, 5.0], [nan, 2.0], [5.0, 5.0]]"
    assert str(arrays["x"].tolist()) == "[1.0, nan, 3.0]"
    assert decode(Predict, instances=rows[:1]).array(SIGNATURE, "w").tolist() == [[5, 5]]


@pytest.mark.parametrize("setting", [{"reload": True}, {"log_format": "json"}])
def test_server_refuses_the_settings_that_only_the_command_has(setting):
    with pytest.raises(unbatch.LoadError, match=next(iter(setting))):
        unbatch.Server(**setting)


def test_null_for_an_unnamed_optional_value_is_its_default():
    lone = unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"}, defaults={"x": 5})(lambda x: x)
    signature = definition_of(lone).signature
    request, _ = Predict(signature, Decoder()).decode(http_request(b'{"instances": [null, 1]}'))

    assert request.array(signature, "x").tolist() == [5, 1]


@pytest.mark.parametrize("protocol", BODIES)
@pytest.mark.parametrize(
    "parameters",
    [
        {"content_type": "pd", "headers": {"a": "b"}},
        {"top_k": None, "priority": None, "timeout": None, "binary_data_output": None, "unknown": None},
        {"sequence_id": 0, "sequence_start": False, "sequence_end": False},
        {"sequence_id": "", "triton_enable_empty_final_response": True},
    ],
)
def test_the_parameters_that_clients_send_unasked_change_nothing(protocol, parameters):
    request, plain = decode(protocol, parameters=parameters), decode(protocol)

    assert (request.parameters, request.layout, request.priority) == (plain.parameters, plain.layout, 0)


def test_a_model_gets_its_own_parameter_of_a_standard_name():
    @unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
    def typed(x, *, content_type: str = ""): ...

    body = json.dumps(BODIES[Predict] | {"parameters": {"content_type": "np"}}).encode()
    request, _ = Predict(definition_of(typed).signature, Decoder()).decode(http_request(body))

    assert request.parameters == {"content_type": "np"}
