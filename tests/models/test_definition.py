import subprocess
import sys
from typing import Literal

import numpy as np
import pytest

import unbatch
from unbatch.models.definition import definition_of
from unbatch.models.validation import make_request

X, Y = {"x": "float32[n]"}, {"y": "float32[n]"}


def identity(x):
    return x


def test_a_model_stays_plain_python_and_can_be_declared_twice():
    class Doubler:
        def __call__(self, x):
            return 2 * x

    for implementation in (identity, Doubler):
        first = unbatch.model(inputs=X, outputs=Y)(implementation)
        second = unbatch.model(inputs=X, outputs=Y, name="other")(implementation)
        assert [definition_of(each).signature.name for each in (first, second)] == [
            implementation.__name__.lower(),
            "other",
        ]
    assert second()(3) == 6


def reserved(x, *, timeout: int = 1): ...
def nested(x, *, sizes: list[list[int]]): ...


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (identity, {"max_batch": 3}, "no setting 'max_batch'. Did you mean max_batch_size"),
        (identity, {"workers": 0}, "workers is 0"),
        (identity, {"allowed_batch_sizes": [4, 2]}, "must increase"),
        (identity, {"inputs": {"x": "float[2]"}}, "unknown type"),
        (identity, {"inputs": {"x": "float32[-1]"}}, "a name if it varies"),
        (identity, {"inputs": {"image": "float32"}}, r"must take its inputs \(image\) by name"),
        (identity, {"inputs": {"x": "json[2]"}}, "one value for each row"),
        (identity, {"inputs": {"x": np.ndarray}}, "nor a type that pydantic can"),
        (identity, {"name": "a b"}, "can't name a model"),
        (identity, {"pad": {"z": 0}}, "not an input"),
        (identity, {"ragged": "m"}, "no input has a dimension"),
        (identity, {"pad": {"x": 0}, "ragged": "n"}, "not both"),
        (identity, {"defaults": {"x": "a"}}, "holds 'a'"),
        (identity, {"example": {"x": [[[1]]]}}, "example is not a valid request"),
        (lambda x, z: x, {"inputs": X | {"z": "int8[n]"}, "pad": {"x": 0}}, "'z' has a padded dimension"),
        (identity, {"per_row": True, "ragged": "n"}, "remove pad and ragged"),
        (reserved, {}, "'timeout' belongs to the protocol"),
        (nested, {}, "must be a bool, int, float, str or Literal"),
    ],
)
def test_a_wrong_definition_names_its_fault(function, arguments, message):
    with pytest.raises(unbatch.LoadError, match=message):
        unbatch.model(**{"inputs": X, "outputs": Y, **arguments})(function)


@unbatch.model(inputs={"ids": "uint8[seq]", "mask": "bool[seq]"}, outputs={"y": "float32"})
def masked(ids, mask, *, k: int = 1, mode: "Literal['a', 'b']" = "a", scale: float | None = None): ...


GOOD = {"ids": [[1, 2]], "mask": [[True, False]]}


@pytest.mark.parametrize(
    ("inputs", "parameters", "message"),
    [
        ({"ids": [[1]]}, {}, r"'mask' is missing. Model 'masked' takes ids \(uint8\[seq\]\)"),
        (GOOD | {"extra": 1}, {}, "no input 'extra'"),
        (GOOD | {"ids": [[1, 2, 3]]}, {}, "seq is 2, but elsewhere seq is 3"),
        (GOOD | {"ids": [[1, 2], [3, 4]]}, {}, "'ids' has 2 and 'mask' has 1"),
        (GOOD | {"ids": [1, 2]}, {}, "'ids' has no batch axis"),
        (GOOD | {"ids": 1}, {}, r"shape \[\], but must be \[rows, seq\]"),
        (GOOD | {"ids": [[1, 2], [3]]}, {}, "rows of different lengths"),
        (GOOD | {"ids": np.array([[1, 300]])}, {}, "holds 300, which doesn't fit uint8"),
        (GOOD | {"ids": np.array([[1, 1.5]])}, {}, "holds 1.5"),
        (GOOD | {"ids": np.array([[1, np.nan]])}, {}, "holds nan"),
        (GOOD | {"mask": [[0, 2]]}, {}, "holds 2, which doesn't fit bool"),
        (GOOD, {"k": 1.5}, "'k' is 1.5, but must be int"),
        (GOOD, {"k": True}, "'k' is True"),
        (GOOD, {"mode": "c"}, r"one of \['a', 'b'\]"),
        (GOOD, {"scale": "1"}, "must be float"),
        (GOOD, {"q": 1}, "no parameter 'q'. Model 'masked' takes k, mode, scale"),
    ],
)
def test_a_wrong_request_names_its_fault(inputs, parameters, message):
    with pytest.raises(unbatch.InvalidArgument, match=message):
        make_request(definition_of(masked).signature, inputs, parameters)


def test_requests_share_a_key_only_if_the_model_would_see_the_same_parameters():
    def key(**parameters):
        return make_request(definition_of(masked).signature, GOOD, parameters).layout.key

    assert key() == key(k=1, mode="a")
    assert key(scale=2) == key(scale=2.0)
    assert key(scale=float("nan")) == key(scale=float("nan"))
    assert key(scale=0.0) != key(scale=-0.0)


@unbatch.model(inputs=X, outputs=Y)
def listed(
    x, *, weights: list[float] = (1, 2), tags=("a",), modes: list[Literal["a", "b"]] | None = None
): ...


def test_a_parameter_may_be_a_list():
    def read(**parameters):
        return make_request(definition_of(listed).signature, {"x": [1]}, parameters)

    assert repr(read().parameters) == "{'weights': [1.0, 2.0], 'tags': ['a'], 'modes': None}"
    assert read(weights=[], tags='["b", "c"]', modes=("b",)).parameters == {
        "weights": [],
        "tags": ["b", "c"],
        "modes": ["b"],
    }
    assert read().layout.key == read(weights=[1, 2]).layout.key != read(weights=[2, 1]).layout.key
    with pytest.raises(unbatch.InvalidArgument, match="'tags' is 'b', but must be a list"):
        read(tags="b")
    with pytest.raises(unbatch.InvalidArgument, match="'modes' has an item that is 'c', but must be one of"):
        read(modes=["a", "c"])


def test_defining_a_model_loads_no_web_library():
    code = "import sys, unbatch, unbatch_client.wire.codec; unbatch.model; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"fastapi", "httpx", "uvicorn", "pydantic"} & set(loaded)
