import json

import numpy as np
import pytest

from tests.support.serving import tensor
from tests.support.wire import http_request
from unbatch.api.protocols.v2 import V2
from unbatch.batching.uneven import UnevenRows
from unbatch.core.rows import index_rows
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Decoder


def classify(spec, scores, count, shape=(1,), row_counts=(1,)):
    """Each request's shape and data, for a batch whose output is `scores`."""
    codec = V2(Signature("m", {"x": TensorSpec.parse("int8")}, {"y": TensorSpec.parse(spec)}), Decoder())
    outputs = [{"name": "y", "parameters": {"classification": count}}]
    body = json.dumps({"inputs": [tensor("x", "INT8", shape, [0])], "outputs": outputs})
    _, options = codec.decode(http_request(body.encode()))
    answer = {"y": scores, "y_lengths": np.zeros(sum(row_counts), np.int64)}
    index = index_rows(range(len(row_counts)), row_counts)
    replies = codec.encode(answer, index, options, [None] * len(index))
    return [(y["shape"], y["data"]) for y in (json.loads(each)["outputs"][0] for each in replies.bodies)]


@pytest.mark.parametrize(
    ("spec", "scores", "count", "classes"),
    [
        ("float32[3]", np.float32([[1.1, 3.3, 0.5]]), 2, ["3.300000:1", "1.100000:0"]),
        ("float32[3]", np.float32([[np.nan, -1, -1]]), 9, ["-1.000000:1", "-1.000000:2", "nan:0"]),
        ("uint8[2,2]", np.uint8([[[0, 7], [255, 1]]]), 2, ["255:2", "7:1"]),
        ("int64[2]", np.int64([[-(2**63), 2**63 - 1]]), 1, [f"{2**63 - 1}:1"]),
        ("bool[2]", np.array([[False, True]]), 1, ["1:1"]),
        ("float16", np.float16([2]), 3, ["2.000000:0"]),
    ],
)
def test_classes_come_by_falling_value_over_the_whole_row(spec, scores, count, classes):
    assert classify(spec, scores, count) == [([1, len(classes)], classes)]


def test_each_request_gets_its_own_rows_wherever_the_batch_axis_is():
    assert classify("int8[2,batch]", np.int8([[1, 5, 3], [2, 4, 6]]), 1, row_counts=(1, 2)) == [
        ([1, 1], ["2:1"]),
        ([2, 1], ["5:0", "6:1"]),
    ]


def test_one_example_has_no_batch_axis():
    assert classify("int8[2]", np.int8([[1, 2]]), 1, shape=()) == [([1], ["2:1"])]


def test_padding_is_never_a_class():
    scores = UnevenRows.join([np.int8([-3]), np.int8([-2, -1])])

    assert classify("int8[found]", scores, 2, row_counts=(2,)) == [([2, 2], ["-3:0", "", "-1:1", "-2:0"])]


@pytest.mark.parametrize(
    ("spec", "count", "cause"),
    [
        ("str", 1, "holds no scores"),
        ("int8", -1, "is -1"),
        ("int8", "2", "is '2'"),
        ("int8", True, "is True"),
    ],
)
def test_what_cannot_be_classified_is_refused_before_it_runs(spec, count, cause):
    with pytest.raises(InvalidArgument, match=cause):
        classify(spec, None, count)
