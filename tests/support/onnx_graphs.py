"""Small ONNX files from text, and comparing answers with ONNX Runtime's own."""

import numpy as np
import onnx
import onnx.parser

# Older versions of the parser take only plain names for dimensions.
_EXPRESSIONS = {"twice_t": "2*t", "half_t": "(t//2)"}


def save_graph(path, text):
    """`text` is "(INPUTS) => (OUTPUTS) <WEIGHTS> {NODES}", in ONNX's own syntax."""
    header = '<ir_version: 10, opset_import: ["": 17, "ai.onnx.ml": 3]> graph '
    model = onnx.parser.parse_model(header + text)
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in _EXPRESSIONS:
                dim.dim_param = _EXPRESSIONS[dim.dim_param]
    onnx.save(model, path)
    return path


def run_session(session, feeds):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_same(got, expected, tolerance=1e-4):
    """Shapes too. JSON has lists for arrays, and only text for keys."""
    if isinstance(expected, dict):
        assert list(got) == list(map(str, expected))
        for key, value in expected.items():
            assert_same(got[str(key)], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(got, list) and not np.size(expected):  # nested lists can't show an empty array's shape
        assert got == expected.tolist()
    else:
        got, expected = np.asarray(got), np.asarray(expected)
        assert got.shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        else:
            assert got.tolist() == expected.tolist()
