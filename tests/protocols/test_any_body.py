"""Whatever JSON arrives, a dialect gives a request or a 400, never an exception of its own."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.protocols import models
from unbatch.api import openai, tf
from unbatch.models.definition import definition_of
from unbatch_client.codec import Decoder
from unbatch_client.errors import InvalidArgument

SIGNATURES = [each.signature for each in map(definition_of, vars(models).values()) if each]
NAMES = st.sampled_from(["b64", "scale", "priority", *(name for each in SIGNATURES for name in each.inputs)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "NaN", "aGk=", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=6,
)
FORMS = [
    (tf, lambda value: {"instances": value}),
    (tf, lambda value: {"instances": [value, value]}),
    (tf, lambda value: {"inputs": value}),
    (tf, lambda value: {"instances": [[1, 2]], "parameters": value}),
    (openai, lambda value: {"input": value}),
    (openai, lambda value: {"input": "a", "dimensions": value}),
    (openai, lambda value: {"input": "a", "encoding_format": value}),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(VALUES)
def test_any_value_in_any_place_is_read_or_refused(value):
    for dialect, form in FORMS:
        body = json.dumps(form(value)).encode()
        for signature in SIGNATURES:
            with contextlib.suppress(InvalidArgument):
                request, _ = dialect.decode(signature, body, None, Decoder())
                for name, spec in signature.inputs.items():
                    array = request.inputs[name]
                    assert array.dtype == spec.datatype.dtype
                    assert array.shape == spec.shape(request.rows, request.sizes)
