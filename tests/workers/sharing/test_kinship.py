"""Which targets are taken to need the same libraries."""

import pickle

import pytest
from psutil import Process

from unbatch.workers.sharing.kinship import named_libraries


@pytest.mark.parametrize(
    ("text", "libraries"),
    [
        ("import os, numpy, unbatch", set()),
        ("import pickle", {"pickle"}),
        ("from sklearn.svm import SVC\ndef load():\n    import torch.nn as nn", {"sklearn", "torch"}),
        ("import helper", {"joblib"}),
        ("from .helper import load", {"joblib"}),
        ("import (", set()),
    ],
)
def test_a_file_or_module_names_what_it_and_its_helpers_import(tmp_path, monkeypatch, text, libraries):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "helper.py").write_text("import joblib, scorer")
    (tmp_path / "scorer.py").write_text(text)

    assert named_libraries("scorer.py", text.encode()) == libraries
    assert named_libraries("scorer:Model", None) == libraries


def test_other_targets_name_what_they_are_made_with():
    assert named_libraries("model.onnx", None) == {"onnxruntime"}
    assert named_libraries(pickle.dumps(Process), None) == {"psutil"}
