"""Models of scikit-learn, XGBoost and LightGBM, exported with their converters' defaults unless named."""

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_extraction,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

from tests.slow.onnx.exports import Export

X, CLASSES = load_iris(return_X_y=True)
X = X.astype(np.float32)
NAMES = np.array(["setosa", "versicolor", "virginica"])[CLASSES]
AMOUNTS = X @ np.float32([1, -2, 0.5, 3])
TABLE = pd.DataFrame(
    {"length": X[:, 0], "count": (X[:, 1] * 10).astype(np.int64), "kind": NAMES, "id": X[:, 2]}
)
TEXTS = np.array(
    [f"The {name} is {round(row[0])} cm Long" for name, row in zip(NAMES, X, strict=True)], object
)
WORD_COUNTS = [{str(name): 1.0, "length": float(row[0])} for name, row in zip(NAMES, X, strict=True)]


def _rows_of(values, name="X"):
    return lambda random, rows: {name: values[random.integers(len(values), size=rows)]}


def _sklearn(estimator, targets=CLASSES, x=X, is_batched=True, **options):
    def save(path):
        onnx.save(skl2onnx.to_onnx(estimator.fit(x, targets), x[:1], options=options or None), path)

    return Export(save, _rows_of(x), is_batched)


def _typed(estimator, x, declared, draw, **more):
    def save(path):
        onnx.save(skl2onnx.convert_sklearn(estimator.fit(x, CLASSES), initial_types=[("X", declared)]), path)

    return Export(save, draw, **more)


def _columns(encoder):
    steps = [(preprocessing.StandardScaler(), ["length"]), (encoder, ["kind"]), ("passthrough", ["count"])]
    pipeline = make_pipeline(
        compose.make_column_transformer(*steps), linear_model.LogisticRegression(max_iter=500)
    )

    def draw(random, rows):
        chosen = TABLE.iloc[random.integers(len(TABLE), size=rows)]
        return {name: chosen[[name]].to_numpy() for name in TABLE}

    return Export(
        lambda path: onnx.save(skl2onnx.to_onnx(pipeline.fit(TABLE, CLASSES), TABLE[:1]), path), draw
    )


def _booster(estimator, targets, rows=None, **options):
    is_xgboost = isinstance(estimator, xgboost.XGBModel)
    convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm

    def save(path):
        types = [("input", FloatTensorType([rows, 4]))]
        onnx.save(convert(estimator.fit(X, targets), initial_types=types, **options), path)

    return Export(save, _rows_of(X, "input"), is_batched=not rows, rows=rows)


def _logistic():
    return linear_model.LogisticRegression(max_iter=500)


def _text(vectorizer):
    pipeline = make_pipeline(vectorizer, naive_bayes.MultinomialNB())
    return _typed(pipeline, TEXTS, data_types.StringTensorType([None, 1]), _rows_of(TEXTS[:, None]))


FEW = {"n_estimators": 10}
QUIET = {**FEW, "verbose": -1}
TWO_TARGETS = np.stack([CLASSES, CLASSES == 1], axis=1)

EXPORTS = {
    "logistic": _sklearn(_logistic()),
    "logistic_binary": _sklearn(_logistic(), CLASSES % 2),
    "logistic_names": _sklearn(_logistic(), NAMES),
    "logistic_doubles": _sklearn(_logistic(), x=X.astype(np.float64), zipmap=False),
    "logistic_columns": _sklearn(_logistic(), zipmap="columns"),
    "logistic_with_labels": _sklearn(_logistic(), is_batched=False, zipmap=False, output_class_labels=True),
    "ridge_classifier": _sklearn(linear_model.RidgeClassifier()),
    "tree": _sklearn(tree.DecisionTreeClassifier()),
    "tree_with_paths": _sklearn(tree.DecisionTreeClassifier(), decision_path=True, zipmap=False),
    "forest": _sklearn(ensemble.RandomForestClassifier(**FEW), NAMES),
    "boosting": _sklearn(ensemble.GradientBoostingClassifier(**FEW)),
    "ada_boost": _sklearn(ensemble.AdaBoostClassifier(**FEW)),
    "bagging": _sklearn(ensemble.BaggingClassifier(**FEW)),
    "svc": _sklearn(svm.SVC()),
    "linear_svc": _sklearn(svm.LinearSVC()),
    "calibrated": _sklearn(calibration.CalibratedClassifierCV(svm.LinearSVC())),
    "neighbours": _sklearn(neighbors.KNeighborsClassifier()),
    "bayes": _sklearn(naive_bayes.GaussianNB()),
    "discriminant": _sklearn(discriminant_analysis.LinearDiscriminantAnalysis()),
    "perceptrons": _sklearn(neural_network.MLPClassifier(max_iter=50)),
    "one_vs_rest": _sklearn(multiclass.OneVsRestClassifier(_logistic())),
    "two_labels": _sklearn(multioutput.MultiOutputClassifier(_logistic()), TWO_TARGETS, is_batched=False),
    "linear": _sklearn(linear_model.LinearRegression(), AMOUNTS),
    "linear_two_targets": _sklearn(linear_model.LinearRegression(), X[:, :2]),
    "forest_regressor": _sklearn(ensemble.RandomForestRegressor(**FEW), AMOUNTS),
    "forest_two_targets": _sklearn(ensemble.RandomForestRegressor(**FEW), X[:, :2]),
    "perceptrons_two_targets": _sklearn(neural_network.MLPRegressor(max_iter=50), X[:, :2], is_batched=False),
    "svr": _sklearn(svm.SVR(), AMOUNTS),
    "neighbours_regressor": _sklearn(neighbors.KNeighborsRegressor(), AMOUNTS),
    "gaussian_process": _sklearn(
        gaussian_process.GaussianProcessRegressor(alpha=1), AMOUNTS, X.astype(float)
    ),
    "k_means": _sklearn(cluster.KMeans(3)),
    "mixture": _sklearn(mixture.GaussianMixture(3)),
    "isolation": Export(
        lambda path: onnx.save(
            skl2onnx.to_onnx(
                ensemble.IsolationForest(**FEW).fit(X), X[:1], target_opset={"ai.onnx.ml": 3, "": 18}
            ),
            path,
        ),
        _rows_of(X),
    ),
    "one_class": _sklearn(svm.OneClassSVM()),
    "components": _sklearn(make_pipeline(impute.SimpleImputer(), decomposition.PCA(2))),
    "polynomial": _sklearn(preprocessing.PolynomialFeatures()),
    "columns": _columns(preprocessing.OneHotEncoder(handle_unknown="ignore")),
    "columns_strict": _columns(preprocessing.OneHotEncoder()),
    "tf_idf": _text(feature_extraction.text.TfidfVectorizer()),
    "word_pairs": _text(feature_extraction.text.CountVectorizer(ngram_range=(1, 2), lowercase=False)),
    "dicts": _typed(
        make_pipeline(feature_extraction.DictVectorizer(), _logistic()),
        WORD_COUNTS,
        data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1])),
        lambda random, rows: {"X": WORD_COUNTS[random.integers(len(WORD_COUNTS))]},
        is_batched=False,
        rows=1,
    ),
    "xgboost_classes": _booster(xgboost.XGBClassifier(**FEW), CLASSES),
    "xgboost_binary": _booster(xgboost.XGBClassifier(**FEW), CLASSES % 2),
    "xgboost_regressor": _booster(xgboost.XGBRegressor(**FEW), AMOUNTS),
    "xgboost_one_row": _booster(xgboost.XGBClassifier(**FEW), CLASSES, rows=1),
    "lightgbm_classes": _booster(lightgbm.LGBMClassifier(**QUIET), CLASSES),
    "lightgbm_binary": _booster(lightgbm.LGBMClassifier(**QUIET), CLASSES % 2),
    "lightgbm_names": _booster(lightgbm.LGBMClassifier(**QUIET), NAMES),
    "lightgbm_tensors": _booster(lightgbm.LGBMClassifier(**QUIET), CLASSES, zipmap=False),
    "lightgbm_regressor": _booster(lightgbm.LGBMRegressor(**QUIET), AMOUNTS),
}
