"""What is made of each kind of graph, with no server: its signature, and the answers that it gives."""

import numpy as np
import onnxruntime
import pytest

from tests.support.onnx_graphs import assert_same, run_session, save_graph
from unbatch import InvalidArgument, LoadError
from unbatch.models import onnx_signature
from unbatch.models.onnx_graph import blames_inputs, plain_message
from unbatch.models.onnx_model import define_onnx_model
from unbatch.models.onnx_pad import with_pad
from unbatch.models.samples import sample_example
from unbatch.models.settings import ModelSettings
from unbatch.models.validation import example_request, make_request

POOL = "{y = MaxPool <kernel_shape = [2], strides = [2]> (x)}"
HITS = "<float half = {0.5}> {over = Greater(x, half) at = NonZero(over) y = Transpose(at)}"
SCALED = "(float[N,2] x, float gain) => (float[N,2] y) {y = Mul(x, gain)}"
MASKED = "(float[batch,seq] x, float[batch,seq] mask) => (float[batch,seq] y) {y = Mul(x, mask)}"
MAXIMA = "{p = ReduceMax <axes = [1]> (a) q = ReduceMax <axes = [1]> (b) y = Add(p, q)}"

# Each has its text, its signature, and the shapes of a request. "whole" means that a row is a call.
GRAPHS = {
    "an output declared too small": (
        "(float[N,2] x) => (float[1,2] y) {y = Relu(x)}",
        "x[2] -> y[2]",
        {"x": (7, 2)},
    ),
    "an output declared with another rank": (
        "(float[N,2] x) => (float[N] y) {y = Relu(x)}",
        "x[2] -> y[y_1]",
        {"x": (7, 2)},
    ),
    "invented names": (
        "(float[unk__1,unk__2] x) => (float[unk__3,unk__4] y) {y = Relu(x)}",
        "x[unk__2] -> y[unk__2]",
        {"x": (7, 3)},
    ),
    "a name reused for a pooled length": (
        "(float[N,1,t] x) => (float[N,1,t] y)" + POOL,
        "x[1,t] -> y[1,y_2]",
        {"x": (7, 1, 6)},
    ),
    "names that are expressions": (
        "(float[N,1,twice_t] x) => (float[N,1,half_t] y)" + POOL,
        "x[1,x_2] -> y[1,y_2]",
        {"x": (7, 1, 6)},
    ),
    "a name reused within an input": (
        "(float[N,N,N] x) => (float[N,N,N] y) {y = Relu(x)}",
        "x[N,x_2] -> y[N,x_2]",
        {"x": (7, 3, 4)},
    ),
    "a name reused between inputs": (
        "(float[N,seq] a, float[N,seq] b) => (float[N,1] y)" + MAXIMA,
        "a[seq] b[b_1] -> y[1]",
        {"a": (7, 3), "b": (7, 5)},
    ),
    "a name that ties two inputs": (MASKED, "x[seq] mask[seq] -> y[seq]", {"x": (7, 3), "mask": (7, 3)}),
    "rows on axis 1": (
        "(float[t,batch_size,1] x) => (float[t,batch_size,1] y) {y = Relu(x)}",
        "x[t,batch,1] -> y[t,batch,1]",
        {"x": (3, 7, 1)},
    ),
    "an unused input": (
        "(float[?,2] x, float[?,1] id) => (float[?,2] y) {y = Relu(x)}",
        "x[2] id[1] -> y[2]",
        {"x": (7, 2), "id": (7, 1)},
    ),
    "inputs that never meet": (
        "(float[N,2] a, float[N,3] b) => (float[N,2] p, float[N,3] q) {p = Relu(a) q = Relu(b)}",
        "a[2] b[3] -> p[2] q[3]",
        {"a": (7, 2), "b": (7, 3)},
    ),
    "a scalar": (SCALED, "x[2] gain: shared -> y[2]", {"x": (7, 2), "gain": ()}),
    "a shared vector that comes first": (
        "(float[2] gain, float[N,2] x) => (float[N,2] y) {y = Mul(x, gain)}",
        "x[2] gain[2]: shared -> y[2]",
        {"x": (2, 2), "gain": (2,)},
    ),
    "a weight that may be overridden": (
        "(float[N,2] x, float[2] w) => (float[N,2] y) <float[2] w = {1, 1}> {y = Add(x, w)}",
        "x[2] w[2]: optional -> y[2]",
        {"x": (7, 2), "w": (2,)},
    ),
    "an input with no shape": ("(float[] x) => (float[] y) {y = Relu(x)}", "x[x_1] -> y[x_1]", {"x": (7, 3)}),
    "a ZipMap": (
        "(float[N,2] x) => (seq(map(int64, float)) y)"
        "{y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x)}",
        "x[2] -> y: json",
        {"x": (7, 2)},
    ),
    "a batch of one built in": (
        "(float[N,2] x) => (float[N,2] y) <int64[2] one_row = {1, 2}> {y = Reshape(x, one_row)}",
        "x[2] -> y[2], 1 at a time",
        {"x": (1, 2)},
    ),
    "a graph that refuses every probe": (
        "(float[N,n] x) => (float[N,1] y) <float[3,1] w = {1, 2, 3}> {y = MatMul(x, w)}",
        "x[n] -> y[1]",
        {"x": (7, 3)},
    ),
    "only scalars": ("(float x) => (float y) {y = Relu(x)}", "x -> y, whole", {"x": ()}),
    "a count of hits": (
        "(float[1,4] x) => (int64[found,2] y)" + HITS,
        "x[1,4] -> y[found,2], whole",
        {"x": (1, 4)},
    ),
    "hits among rows of one value": (
        "(float[N] x) => (int64[N,1] y)" + HITS,
        "x[N] -> y[y_0,1], whole",
        {"x": (9,)},
    ),
    "an image with no batch axis": (
        "(float[h,w,3] x) => (float[3] y) {y = ReduceMean <axes = [0, 1], keepdims = 0> (x)}",
        "x[h,w,3] -> y[3], whole",
        {"x": (3, 5, 3)},
    ),
    "a total beside the rows": (
        "(float[batch,2] x) => (float[batch,2] y, float total)"
        "{y = Relu(x) total = ReduceSum <keepdims = 0> (x)}",
        "x[x_0,2] -> y[x_0,2] total, whole",
        {"x": (7, 2)},
    ),
    "queries and documents under one name": (
        "(float[N,2] q, float[N,2] d) => (float[N,1] y) <int64[1] one = {1}>"
        "{t = Transpose(d) s = MatMul(q, t) y = ReduceSum(s, one)}",
        "q[N,2] d[d_0,2] -> y[N,1], whole",
        {"q": (3, 2), "d": (7, 2)},
    ),
    "a vector as long as a row": (
        "(float[N,n] x, float[n] gain) => (float[N,n] y) {y = Mul(x, gain)}",
        "x[N,n] gain[gain_0] -> y[N,n], whole",
        {"x": (7, 3), "gain": (3,)},
    ),
    "a sequence of tensors": (
        "(float[N,2] x) => (seq(float[N,2]) y) {y = SequenceConstruct(x, x)}",
        "x[N,2] -> y: json, whole",
        {"x": (7, 2)},
    ),
    "an optional input": (
        "(float[N] x, optional(float[N]) o) => (float[N] y, bool has)"
        "{y = Relu(x) has = OptionalHasElement(o)}",
        "x[N] o[o_0]: optional -> y[N] has, whole",
        {"x": (7,), "o": (7,)},
    ),
}


@pytest.fixture
def define(tmp_path):
    return lambda text: define_onnx_model(save_graph(tmp_path / "g.onnx", text))


def summary(definition):
    signature = definition.signature

    def listed(specs):
        for name, spec in specs.items():
            shared = signature.shared_inputs.get(name)
            kind = (
                "json" if spec.datatype.is_json else shared and ("shared" if shared.required else "optional")
            )
            yield name + str(spec).removeprefix(spec.datatype.name) + (f": {kind}" if kind else "")

    sizes = definition.settings.get("allowed_batch_sizes")
    ending = ", whole" if signature.row_is_a_call else f", {sizes[0]} at a time" if sizes else ""
    return " ".join([*listed(signature.request_inputs), "->", *listed(signature.reply_outputs)]) + ending


def answer(definition, inputs):
    request = make_request(definition.signature, inputs)
    model = definition.instantiate({}, np, worker_index=0)
    outputs = model(**request.arrays(definition.signature), **request.parameters)
    return {name: rows[0] if request.layout.is_single else rows for name, rows in outputs.items()}


@pytest.mark.parametrize(("text", "expected", "shapes"), GRAPHS.values(), ids=GRAPHS)
def test_a_graph_takes_and_gives_what_it_does_in_onnx_runtime(define, tmp_path, text, expected, shapes):
    definition, random = define(text), np.random.default_rng(0)
    feeds = {name: np.asarray(random.random(shape), np.float32) for name, shape in shapes.items()}
    session = onnxruntime.InferenceSession(tmp_path / "g.onnx")

    assert summary(definition) == expected
    np.testing.assert_equal(answer(definition, feeds), run_session(session, feeds))


@pytest.mark.parametrize("kind", ["a scalar", "a shared vector that comes first", "a count of hits"])
def test_the_example_for_the_docs_page_is_a_valid_request(define, kind):
    signature = define(GRAPHS[kind][0]).signature

    assert example_request(signature, sample_example(signature)).layout.rows == 1


def test_a_squeezed_output_keeps_its_batch_axis_for_one_row(define):
    definition = define("(float[N,1] x) => (float[N] y) {y = Squeeze(x)}")

    assert_same(answer(definition, {"x": [[5]]}), {"y": np.float32([5])})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[N,4] x) => (float[5,7] y) <int64[2] to = {5, 7}> {y = Reshape(x, to)}",
            "whatever its inputs",
        ),
        ("(float[N] x) => (bfloat16[N] y) {y = Cast <to = 16> (x)}", r"'y' is tensor\(bfloat16\)"),
        ("(float[N] x) => (float[N] y) {y = NoSuchOperator(x)}", "can't load .* NoSuchOperator"),
        ("() => (float y) {y = Constant <value_float = 1.0> ()}", "needs no input"),
    ],
)
def test_a_graph_that_cannot_work_fails_to_load(define, text, message):
    with pytest.raises(LoadError, match=message):
        define(text)


def test_a_graph_that_works_for_just_one_count_of_rows_loads(define):
    definition = define("(float[N,4] x) => (float[8,4] y) <int64[2] to = {8, 4}> {y = Reshape(x, to)}")

    assert answer(definition, {"x": np.ones((8, 4))})["y"].shape == (8, 4)
    with pytest.raises(InvalidArgument, match=r"refuses these inputs.* cannot be reshaped"):
        answer(definition, {"x": np.ones((7, 4))})


def test_a_signal_too_long_for_any_probe_loads(define):
    definition = define("(float[t] x) => (float[3,1999] y) <int64[2] to = {3, 1999}> {y = Reshape(x, to)}")

    assert answer(definition, {"x": np.ones(5997)})["y"].shape == (3, 1999)


def test_only_an_error_about_inputs_is_the_callers():
    start = "Non-zero status code returned while running Reshape node. Name:'/shape' Status Message: "

    assert blames_inputs(plain_message(Exception(start + "The input tensor cannot be reshaped")))
    assert not blames_inputs(plain_message(Exception(start + "An internal fault")))
    assert not blames_inputs(plain_message(Exception(start + "Failed to allocate memory for that shape")))


def test_probing_ends_though_the_graph_would_not(define, monkeypatch):
    monkeypatch.setattr(onnx_signature, "_MAX_PROBING_S", 0.05)
    forever = """(float[N] x) => (float[N] y) <bool yes = {1}> {y = Loop ("", yes, x) <body = step
        (int64 i, bool go, float[N] v) => (bool on, float[N] w) {on = Identity(go) w = Neg(v)}>}"""

    assert summary(define(forever)) == "x -> y"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [[1, 2]]}, r"'gain' \(float32\) is missing"),
        ({"x": [[1, 2]], "gain": [[1, 2]]}, r"'gain' has shape \[1, 2\], but must be \[\]"),
        ({"x": [[1, 2], [3, 4]], "gain": [1, 2]}, "'gain' differs between rows"),
    ],
)
def test_a_bad_shared_input_is_explained(define, inputs, message):
    with pytest.raises(InvalidArgument, match=message):
        answer(define(SCALED), inputs)


def test_shared_inputs_keep_requests_apart_unless_every_value_is_equal(define):
    signature = define("(float[N,2000] x, float[2000] w) => (float[N,2000] y) {y = Mul(x, w)}").signature
    ones, other = np.ones((2, 2000), np.float32)
    other[1000] = np.nextafter(other[0], 2)

    first, same, different = (make_request(signature, {"x": ones, "w": w}) for w in (ones, [ones], other))

    assert first.layout.key == same.layout.key != different.layout.key


@pytest.mark.parametrize(
    "given",
    ["0", "x=0,mask=0", ["x=0", "mask=0"], '{"x": 0, "mask": 0}', "{x = 0, mask = 0}", {"x": 0, "mask": 0}],
)
def test_pad_is_written_in_any_of_its_forms(define, given):
    pad = ModelSettings.check({"pad": given}, "Settings").pad

    assert with_pad(define(MASKED).signature, pad).pad == {"x": 0, "mask": 0}


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        (MASKED, "x", "Write NAME=VALUE"),
        (MASKED, "x=0", "'mask' has a padded dimension"),
        (MASKED, "x=0,msak=0", r"takes x \(float32\[seq\]\), mask .* lists 'msak'"),
        (MASKED, "x=none,mask=0", r"pad\['x'\] holds 'none'"),
        (SCALED, "0", "nothing for pad to fill"),
    ],
)
def test_a_bad_pad_is_explained(define, text, given, message):
    with pytest.raises(LoadError, match=message):
        with_pad(define(text).signature, ModelSettings.check({"pad": given}, "Settings").pad)
