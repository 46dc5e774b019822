"""A model's file is imported in a fresh interpreter, since that changes sys.path and sys.modules."""

import subprocess
import sys

import pytest

DOUBLE = "def double(x): return 2 * x\n"
MODEL = """
import unbatch
print("ran")
@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
def m(x): return double(x)
"""
DOUBLER = "class Channel:\n    def apply(self, x): return 2 * x\n"
PICKLED_IN_A_SCRIPT = r"b'c__main__\nChannel\n)\x81.'"
UNPICKLE = f"import pickle\ndouble = pickle.loads({PICKLED_IN_A_SCRIPT}).apply"

LAYOUTS = {
    "a package whose __init__ imports the model": (
        "app/model.py",
        {
            "app/__init__.py": "from .model import m",
            "app/maths.py": DOUBLE,
            "app/model.py": "from .maths import double" + MODEL,
        },
    ),
    "a folder that is no package, and has no usable name": (
        "my-model/1/model.py",
        {"my-model/maths.py": DOUBLE, "my-model/1/model.py": "from ..maths import double" + MODEL},
    ),
    "a folder named after an installed package": (
        "httpx/model.py",
        {
            "httpx/maths.py": DOUBLE,
            "httpx/model.py": "from .maths import double\nfrom httpx import Client" + MODEL,
        },
    ),
    "a subpackage named like its file, with both kinds of import": (
        "app/rank/rank.py",
        {
            "app/__init__.py": DOUBLE,
            "app/rank/__init__.py": "",
            "app/rank/maths.py": "from app import double",
            "app/rank/rank.py": "from .maths import double" + MODEL,
        },
    ),
    "a pickle of the file's class": ("model.py", {"model.py": DOUBLER + UNPICKLE + MODEL}),
    "a pickle of a class that a module imports": (
        "model:m",
        {"train.py": DOUBLER, "model.py": "from train import Channel\n" + UNPICKLE + MODEL},
    ),
}


@pytest.mark.parametrize(("target", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_file_loads_and_runs_once(tmp_path, target, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    script = f"""
from unbatch.models.targets import load_target
print(load_target({target!r}, None, "")[0].implementation(21))
"""
    ran = subprocess.run([sys.executable, "-Pc", script], cwd=tmp_path, capture_output=True, text=True)

    assert ran.stdout.split() == ["ran", "42"], ran.stderr
