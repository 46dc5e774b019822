"""Whatever the bytes, a decoder gives a request or a 4xx."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.serving import tensor
from tests.support.wire import body_of
from tests.system.bodies import damaged_bodies
from tests.system.decoding import SAMPLES, count_acceptances


@pytest.mark.parametrize(("body", "json_length"), SAMPLES, ids=range(len(SAMPLES)))
def test_the_samples_are_valid_before_they_are_damaged(body, json_length):
    assert count_acceptances(body, json_length)


@settings(max_examples=100)
@given(st.binary(), st.none() | st.integers(0, 20))
def test_any_bytes(body, json_length):
    count_acceptances(body, json_length)


@settings(max_examples=600)
@given(damaged_bodies(SAMPLES))
def test_valid_requests_with_any_part_changed(sample):
    count_acceptances(*sample)


@pytest.mark.parametrize("fields", [{"id": "\ud800"}, {"parameters": {"note": "\ud800"}}])
def test_half_a_surrogate_pair_is_refused(fields):
    assert count_acceptances(body_of([[1, 2]]), None)
    assert not count_acceptances(body_of([[1, 2]], **fields), None)


def test_no_rows_of_a_width_whose_empty_answer_numpy_could_not_describe_are_refused():
    assert not count_acceptances(
        json.dumps({"inputs": [tensor("x", "INT8", [0, 2**31 - 1], [])]}).encode(), None
    )
