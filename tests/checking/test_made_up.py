import numpy as np
import pytest

import unbatch
from unbatch.checking.made_up import made_up_neighbours
from unbatch.checking.rows import single_rows
from unbatch.models.definition import definition_of
from unbatch.models.samples import sample_example
from unbatch.models.validation import example_request
from unbatch_client.wire.datatypes import DATATYPES


def extremes(datatype):
    if datatype.is_string:
        return ["", "text"]
    if datatype.is_float:
        return [0, np.nan, np.inf, -65504 if datatype.name == "float16" else -3e38]
    return (
        [0, 1]
        if datatype.name == "bool"
        else [0, 1, *(getattr(np.iinfo(datatype.dtype), end) for end in ("min", "max"))]
    )


@pytest.mark.parametrize("dims", ["", "[3]", "[2,batch,n]"])
@pytest.mark.parametrize("type_name", DATATYPES)
def test_any_example_gets_a_neighbour_that_differs(type_name, dims):
    spec = type_name + dims

    @unbatch.model(inputs={"x": spec}, outputs={"y": spec})
    def identity(x, *, optional: int | None = None):
        return x

    signature, datatype = definition_of(identity).signature, DATATYPES[type_name]
    for value in extremes(datatype):
        example = np.full(sample_example(signature)["x"].shape, value, datatype.dtype)
        (row,) = single_rows(signature, example_request(signature, {"x": example}))
        neighbours = list(made_up_neighbours(signature, row))

        assert {neighbour.layout.key for neighbour in neighbours} == {row.layout.key}
        assert any((neighbour.inputs["x"] != row.inputs["x"]).any() for neighbour in neighbours)
