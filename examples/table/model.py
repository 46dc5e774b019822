"""Estimates a flat's rent from text and number columns, with a scikit-learn pipeline."""

from pathlib import Path

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import unbatch


def as_table(*columns):
    return np.array(columns, object).T


@unbatch.model(
    inputs={"district": "str", "description": "str", "area": "float64", "floor": "float64"},
    outputs={"rent": "float32"},
    defaults={"floor": np.nan},  # so a row may leave it out, and the pipeline fills it in
    example={"district": "Harbour", "description": "Bright, with a balcony", "area": 54.5, "floor": 3},
)
class Rent:
    def __init__(self):
        # A real model would be loaded here, as with joblib.load.
        flats = np.genfromtxt(Path(__file__).with_name("flats.csv"), None, delimiter=",", names=True)
        features = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), [0]), (CountVectorizer(), 1), (SimpleImputer(), [2, 3])
        )
        table = as_table(flats["district"], flats["description"], flats["area"], flats["floor"])
        self.pipeline = make_pipeline(features, Ridge()).fit(table, flats["rent"])

    def __call__(self, district, description, area, floor):
        return self.pipeline.predict(as_table(district, description, area, floor))
