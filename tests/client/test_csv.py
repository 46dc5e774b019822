"""CSV text as a model's inputs."""

import contextlib
import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from unbatch_client import InvalidArgument
from unbatch_client.wire.csv_table import read_csv
from unbatch_client.wire.shape_groups import RowSpec
from unbatch_client.wire.spec import read_spec

FLATS = {"city": "str", "floor_area": "float32"}
VECTOR = {"x": "float32[3]"}


def read(text, inputs, optional=()):
    specs = {name: read_spec(spec) for name, spec in inputs.items()}
    specs = {name: RowSpec(datatype, dims[1:], 0) for name, (datatype, dims) in specs.items()}
    groups, columns = read_csv(text, specs, optional), {}
    for positions, arrays in groups:
        for name, array in arrays.items():
            column = columns.setdefault(name, [None] * sum(len(group.positions) for group in groups))
            for position, row in zip(positions, array.tolist(), strict=True):
                column[position] = row
    return columns


@pytest.mark.parametrize(
    "text",
    [
        'city,floor_area\nOslo,1250.5\n"Lima, PE",3\n',
        '\ufeffcity,floor_area\r\nOslo,1250.5\r\n"Lima, PE",3',
        'city,floor_area\rOslo,1.2505E+3\r"Lima, PE",3.0\r',
        "city;floor_area\nOslo;1250,5\nLima, PE;3\n",
        "sep=;\ncity;floor_area\nOslo;1.250,5\nLima, PE;3\n",
        "city\tfloor_area\nOslo\t1\u00a0250,5\nLima, PE\t3\n",
        '"city","floor_area"\n"Oslo","1,250.5"\n"Lima, PE","3"\n',
        'Floor Area ,id,CITY\n1250.5,1,Oslo\n3,2,"Lima, PE"\n',
        'City,\nExported by: me\n\ncity,floor_area\nOslo,1250.5\n,\n  \n"Lima, PE",3\n,\n',
        ',city,,floor_area,\n0,Oslo,,1250.5,\n1,"Lima, PE",,3,\n',
        'floor_area, city\n1250.5, Oslo\n3, "Lima, PE"\n',
        'Oslo,1250.5\n"Lima, PE",3\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    assert read(text, FLATS) == {"city": ["Oslo", "Lima, PE"], "floor_area": [1250.5, 3]}


@pytest.mark.parametrize(
    "text",
    [
        "1,2.5,3\n4,5,6\n",
        "1;2,5;3\n4;5;6\n",
        "a,b,c\n1,2.5,3\n4,5,6\n",
        "My table,,,\n,a,b,c\n0,1,2.5,3\n1,4,5,6\n",
        "name,a,b,c\nx1,1,2.5,3\nBo,4,5,6\n",
        "id,pixel2,label,pixel0,pixel1\n1,3,7,1,2.5\n2,6,7,4,5\n",
        "id,x_10,X_2,x_9\na,3,1,2.5\nb,6,4,5\n",
        'id,x\na,"[1, 2.5, 3]"\nb,"[4, 5, 6]"\n',
        "x\n[1, 2.5, 3]\n[4, 5, 6]\n",
    ],
)
def test_a_vector_takes_many_columns_or_a_list_in_one(text):
    assert read(text, VECTOR) == {"x": [[1, 2.5, 3], [4, 5, 6]]}


@pytest.mark.parametrize(
    ("text", "spec", "values"),
    [
        ('x\n007\n a, b; c \n""\n"two\nlines"\n', "str", ["007", " a, b; c ", "", "two\nlines"]),
        ("x\nwhy, x\nyes, y\n", "str", ["why, x", "yes, y"]),
        ("x\n1,5\n2\n", "float32[1]", [[1.5], [2]]),
        ("x,y\n9007199254740993,\n3.0,\n\u22121e2,\n", "int64", [9007199254740993, 3, -100]),
        ("x\nTRUE\nfalse\n1\n", "bool", [True, False, True]),
        ("x\n-inf\n", "float32", [-math.inf]),
        ("x;y\n1,125;\n", "float32", [1.125]),
        ("x;y\n1.125;\n0,5;\n", "float32", [1125, 0.5]),
        ("x;y\n1.125;\n0.5;\n", "float32", [1.125, 0.5]),
        ("x\n[1]\n[2, 3]\n", "int32[n]", [[1], [2, 3]]),
        ('x\n{"a": [1, null]}\n', "json", [b'{"a":[1,null]}']),
    ],
)
def test_cells_keep_their_meaning(text, spec, values):
    assert read(text, {"x": spec}) == {"x": values}


def test_an_empty_cell_asks_for_an_optional_inputs_default():
    assert read("city,floor_area\n,1\nOslo,2\n", FLATS, ["city"]) == {
        "city": [None, "Oslo"],
        "floor_area": [1, 2],
    }
    assert read("Oslo,1\nLima,\nRome,\n", FLATS, ["floor_area"])["floor_area"] == [1, None, None]
    assert read("city,floor_area\n,1\n", FLATS, ["city"]) == {"floor_area": [1]}


@pytest.mark.parametrize(
    ("text", "inputs", "cause"),
    [
        ("", FLATS, "empty"),
        ("city,floor_area\n", FLATS, "only a header"),
        ("town,area\nOslo,1\n", FLATS, "No column is named 'city'"),
        ("review\nfine\n", {"text": "str"}, "No column is named 'text'"),
        ("id,name\n1,Ada\n", {"x": "float32"}, "No column is named 'x'"),
        ("City,CITY,floor_area\na,b,1\n", FLATS, "Columns 1 and 2 are both 'city'"),
        ("id,a,b,c\n1,2,3,4\n", VECTOR, "takes 3 columns, but the table has 4"),
        ("1,2,3,4\n", VECTOR, "no header and 4 columns"),
        ("1,2\n", VECTOR, "no header and 2 columns"),
        ("x_0,x_1\n1,2\n", VECTOR, "Line 2: Input 'x' has 2 of the table's columns"),
        ("1,oops,3\n4,5,6\n", VECTOR, "Line 1: Input 'x' holds 'oops'"),
        ('city,floor_area\n"a\nb",1\nOslo,1,5\n', FLATS, "Line 4: It has 3 cells"),
        ('city,floor_area\n"Oslo,1\nLima,2\n', FLATS, "Line 2: Its quotes"),
        ("city,floor_area\nOslo,\n", FLATS, "Line 2: .* empty cell"),
        ("city,floor_area\nOslo,1_0\n", FLATS, "not a number"),
        ("city,floor_area\nOslo,1e999\n", FLATS, "doesn't fit float32"),
        ('city,floor_area\nOslo,"1,250"\n', FLATS, "thousands or a decimal"),
        ("city;floor_area\nOslo;1.250\n", FLATS, "thousands or a decimal"),
        ("x\n1.5\n", {"x": "int8"}, "1.5, which doesn't fit int8"),
        ("x\n300\n", {"x": "int8"}, "300, which doesn't fit int8"),
    ],
)
def test_a_table_with_no_clear_meaning_is_refused_with_the_cause(text, inputs, cause):
    with pytest.raises(InvalidArgument, match=cause):
        read(text, inputs)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*'",;\t\n\r []x1.-', "x_0", "x_1", "city", "1,250", "\0"]), max_size=14),
    st.sampled_from([FLATS, VECTOR, {"x": "int8[n]"}, {"x": "json"}, {"x": "str[2]"}]),
    st.booleans(),
)
@example(['",b'], VECTOR, True)
def test_any_text_is_read_or_refused_as_the_callers_fault(pieces, inputs, are_optional):
    with contextlib.suppress(InvalidArgument):
        columns = read("".join(pieces), inputs, inputs if are_optional else ())

        assert are_optional or columns.keys() == inputs.keys()
        assert len(set(map(len, columns.values()))) <= 1
