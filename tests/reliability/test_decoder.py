"""Whatever the bytes, a decoder gives a request or a 4xx."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.reliability.bodies import damaged_bodies
from tests.reliability.decoding import SAMPLES, count_acceptances
from tests.serving import tensor

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(("body", "json_length"), SAMPLES, ids=range(len(SAMPLES)))
def test_the_samples_are_valid_before_they_are_damaged(body, json_length):
    assert count_acceptances(body, json_length)


@settings(seeded, max_examples=100)
@given(st.binary(), st.none() | st.integers(0, 20))
def test_any_bytes(body, json_length):
    count_acceptances(body, json_length)


@settings(seeded, max_examples=600)
@given(damaged_bodies(SAMPLES))
def test_valid_requests_with_any_part_changed(sample):
    count_acceptances(*sample)


@pytest.mark.parametrize(
    "message",
    [
        {"inputs": [tensor("x", "FP32", [1, 2], [1, 2])], "id": "\ud800"},
        {"inputs": [tensor("x", "FP32", [1, 2], [1, 2])], "parameters": {"note": "\ud800"}},
        {"inputs": [tensor("x", "INT8", [0, 2**31 - 1], [])]},
    ],
    ids=["half a surrogate pair in the id", "and in a parameter", "no rows of an impossible size"],
)
def test_what_once_got_past_the_decoder(message):
    assert not count_acceptances(json.dumps(message).encode(), None)
