"""The tables of the accuracy benchmark, and their train/test splits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks.datasets import load

# The defaults were chosen on these tables.
DEVELOPMENT_REGRESSION = (
    *("boston", "concrete", "meats", "Sacramento", "Hitters", "car_prices", "laser"),
    *("qsar_aquatic_toxicity", "wizmir"),
)
DEVELOPMENT_CLASSIFICATION = (
    *("ionosphere", "vehicle", "segment", "Chile", "credit_data", "mlc_churn", "spambase"),
    *("phoneme", "magic"),
)
# Never choose a default on these tables: their results estimate the accuracy on unseen data.
HELD_OUT_REGRESSION = (
    *("real_estate_valuation", "College", "qsar_fish_toxicity", "airfoil", "winequality_red"),
    *("SaratogaHouses", "Computers", "compactiv", "hotel_rates", "CPS1988"),
)
HELD_OUT_CLASSIFICATION = (
    *("sonar", "movement_libras", "german", "OJ", "contraceptive", "cells", "hpc_data", "satimage"),
)
DEVELOPMENT_TABLES = DEVELOPMENT_REGRESSION + DEVELOPMENT_CLASSIFICATION
HELD_OUT_TABLES = HELD_OUT_REGRESSION + HELD_OUT_CLASSIFICATION
TEST_FRACTION = 0.25


@dataclass(frozen=True)
class TableSplit:
    """Training and test rows. The targets are floats for regression, else class indices."""

    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: np.ndarray
    y_test: np.ndarray

    @property
    def is_regression(self) -> bool:
        return self.y_train.dtype.kind == "f"

    def score_predictions(self, values, probabilities=None) -> dict[str, float]:
        """Return the test `error` (RMSE or error rate) and, for classification, `log_loss`."""
        if self.is_regression:
            return {"error": root_mean_squared_error(self.y_test, values)}
        labels = np.arange(probabilities.shape[1])
        return {
            # Zero errors count as half of one, so that every ratio is defined.
            "error": max(float(np.mean(values != self.y_test)), 0.5 / len(self.y_test)),
            "log_loss": log_loss(self.y_test, probabilities, labels=labels),
        }


def split_table(name: str, seed: int) -> TableSplit:
    """Split a table at random. Duplicate rows are dropped: they would favor nearest neighbors."""
    X, target = load(name)
    is_unique = ~pd.concat([X, target], axis=1).duplicated()
    X, target = X[is_unique], target[is_unique]
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number").columns, "category"))
    is_regression = name in DEVELOPMENT_REGRESSION + HELD_OUT_REGRESSION
    y = target.to_numpy(float) if is_regression else pd.factorize(target, sort=True)[0]
    stratify = None if is_regression else y
    return TableSplit(
        *train_test_split(X, y, test_size=TEST_FRACTION, random_state=seed, stratify=stratify)
    )
