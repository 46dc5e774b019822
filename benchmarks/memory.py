"""The memory of a server with one scikit-learn model, and with twenty, after each has answered requests."""

import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import httpx
import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.utils import all_estimators
from threadpoolctl import threadpool_limits

from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST, predict_post

_CLASSIFIERS = [
    "LogisticRegression",
    "RidgeClassifier",
    "SGDClassifier",
    "Perceptron",
    "LinearSVC",
    "SVC",
    "NuSVC",
    "GaussianNB",
    "BernoulliNB",
    "MultinomialNB",
    "KNeighborsClassifier",
    "NearestCentroid",
    "DecisionTreeClassifier",
    "RandomForestClassifier",
    "ExtraTreesClassifier",
    "AdaBoostClassifier",
    "BaggingClassifier",
    "HistGradientBoostingClassifier",
    "LinearDiscriminantAnalysis",
    "MLPClassifier",
]
_MODEL_FILE = """
import joblib
import unbatch

@unbatch.model(name="{name}", inputs={{"x": "float32[64]"}}, outputs={{"digit": "int64"}})
class Classifier:
    def __init__(self):
        self.estimator = joblib.load("{path}")

    def __call__(self, x):
        return self.estimator.predict(x)
"""
_TRAINING_ROWS = 300
_PIXELS, _DIGITS = load_digits(return_X_y=True)


def train(folder: Path) -> None:
    classes = dict(all_estimators("classifier"))
    for name in _CLASSIFIERS:
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            estimator = classes[name]().fit(_PIXELS[:_TRAINING_ROWS], _DIGITS[:_TRAINING_ROWS])
        joblib.dump(estimator, path := folder / f"{name}.joblib")
        (folder / f"{name}.py").write_text(_MODEL_FILE.format(name=name, path=path))


def measure(folder: Path, names: list[str], seconds: float) -> Figures:
    port, random = free_port(), np.random.default_rng(0)
    files = [str(folder / f"{name}.py") for name in names]
    command = [sys.executable, "-m", "unbatch", "serve", *files, "--port", str(port)]

    started_at = time.monotonic()
    with ServerProcess(command, os.environ, port, predict_post(names[0], _PIXELS[:1])) as server:
        _wait_until_ready(port)
        ready_at = time.monotonic()
        while time.monotonic() < ready_at + seconds:
            for name in names:
                predict_post(name, random.choice(_PIXELS, random.integers(1, 33))).send(port)
        return {"mib": server.pss_mb() * 1e6 / 2**20, "start_s": ready_at - started_at}


def _wait_until_ready(port: int) -> None:
    while httpx.get(f"http://{HOST}:{port}/v2/health/ready", trust_env=False).is_error:
        time.sleep(0.05)


def main() -> None:
    report = Report("memory", argument_parser(__doc__, ["1", "20"], seconds=10))
    report.describe([])
    with tempfile.TemporaryDirectory() as folder:
        train(Path(folder))
        results = in_rounds(
            report,
            "memory",
            report.arguments.cases,
            lambda count, seconds: measure(Path(folder), _CLASSIFIERS[: int(count)], seconds),
        )
    rows = [
        {"Models": count, "Memory, MiB": number(each["mib"]), "Start-up, s": number(each["start_s"])}
        for count, each in results.items()
    ]
    report.table("All of the server's processes, with shared pages counted once (PSS)", rows)


if __name__ == "__main__":
    main()
