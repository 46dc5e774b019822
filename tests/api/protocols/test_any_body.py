"""Whatever JSON arrives, a protocol gives a request or a 400, never an exception of its own."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.api.protocols import models
from tests.support.wire import http_request
from unbatch.api.protocols.openai import Embeddings
from unbatch.api.protocols.tf import Predict
from unbatch.models.definition import definition_of
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Decoder

SIGNATURES = [each.signature for each in map(definition_of, vars(models).values()) if each]
NAMES = st.sampled_from(["b64", "scale", "priority", *(name for each in SIGNATURES for name in each.inputs)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "NaN", "aGk=", "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=6,
)
FORMS = [
    (Predict, lambda value: {"instances": value}),
    (Predict, lambda value: {"instances": [value, value]}),
    (Predict, lambda value: {"inputs": value}),
    (Predict, lambda value: {"instances": [[1, 2]], "parameters": value}),
    (Embeddings, lambda value: {"input": value}),
    (Embeddings, lambda value: {"input": "a", "dimensions": value}),
    (Embeddings, lambda value: {"input": "a", "encoding_format": value}),
]


@settings(max_examples=150, deadline=None)
@given(VALUES)
def test_any_value_in_any_place_is_read_or_refused(value):
    for protocol, form in FORMS:
        body = json.dumps(form(value)).encode()
        for signature in SIGNATURES:
            with contextlib.suppress(InvalidArgument):
                request, _ = protocol(signature, Decoder()).decode(http_request(body))
                for name, spec in signature.inputs.items():
                    array = request.array(signature, name)
                    assert array.dtype == spec.datatype.dtype
                    assert array.shape == spec.shape(request.layout.rows, request.layout.sizes)
