"""What checking a request leaves behind."""

import gc
import pickle
import weakref

import numpy as np

from unbatch.api.protocols.v2 import V2
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import DATATYPES

TENSORS = {"x": TensorSpec(DATATYPES["float32"], ())}


def test_a_signature_is_not_kept_alive_by_the_requests_that_it_checked():
    signature = Signature("m", TENSORS, TENSORS)
    make_request(signature, {"x": [1]})
    reference = weakref.ref(signature)

    del signature
    gc.collect()

    assert reference() is None


def test_a_codec_travels_without_the_example_or_the_known_layouts():
    signature = Signature("m", TENSORS, TENSORS, example={"x": np.ones(10**5, np.float32)})
    for rows in range(500):
        make_request(signature, {"x": np.ones(rows)})

    assert len(pickle.dumps(V2(signature, Decoder()))) < 2000
