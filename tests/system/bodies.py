"""Request bodies that are nearly right, which reach deeper than random bytes do."""

import json
import math

from hypothesis import strategies as st

from unbatch_client.wire.datatypes import WIRE_DATATYPES

AWKWARD = [
    *(None, True, 0, 1, -1, 0.5, 300, 2**31 - 1, 2**63, 2**64, 10**400, 1e39, math.nan, -math.inf),
    *("", "x", "NaN", "\ud800", "\0", *WIRE_DATATYPES),
]
_values = st.recursive(
    st.sampled_from(AWKWARD),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["x", "b64", "timeout_micros", "note", "\ud800"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def places(value):
    """Every list or object in `value`, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@st.composite
def damaged_bodies(draw, samples):
    """One of `samples`, as a body and its JSON's length, with up to two values or a few bytes changed."""
    body, json_length = draw(st.sampled_from(samples))
    if json_length == 0 or draw(st.integers(0, 4)) == 4:
        at = draw(st.integers(0, len(body)))
        return body[:at] + draw(st.binary(max_size=3)) + body[at + draw(st.integers(0, 3)) :], json_length
    message = json.loads(body[:json_length])
    for _ in range(draw(st.integers(0, 2))):
        parent, key = draw(st.sampled_from(places(message)))
        parent[key] = draw(_values)
    text = json.dumps(message).encode()
    return (text, None) if json_length is None else (text + body[json_length:], len(text))
