"""The color and marker of each class, for any number of classes."""

import numpy as np
import pandas as pd

from knn_lab.reporting.plots.chart import COLORS, GRAY, MARKERS, Style
from knn_lab.results.experiment_result import ExperimentResult

MAX_CLASSES = len(COLORS) * len(MARKERS)


class ClassPalette:
    """The classes that plots name. Above `MAX_CLASSES`, the rarest are pooled in the last entry."""

    def __init__(self, result: ExperimentResult) -> None:
        names = result.train.schema.classes
        self.codes = np.arange(len(names))
        if len(names) > MAX_CLASSES:
            counts = np.bincount(result.train.y, minlength=len(names))
            self.codes = np.sort(np.argsort(-counts, kind="stable")[: MAX_CLASSES - 1])
        self.names = [names[code] for code in self.codes]
        self.entry_of_code = np.full(len(names), len(self.codes))
        self.entry_of_code[self.codes] = np.arange(len(self.codes))
        self.colors = [COLORS[entry % len(COLORS)] for entry in range(len(self.codes))]
        self.note = ""
        if pooled_count := len(names) - len(self.codes):
            self.names.append(f"{pooled_count} others")
            self.colors.append(GRAY)
            self.note = f" The {pooled_count} rarest classes count as one here."

    def get_point_style(self, entry: int) -> Style:
        """No two entries share both color and marker, since the two cycle lengths are coprime."""
        return {"color": self.colors[entry], "marker": MARKERS[entry % len(MARKERS)]}


def get_predicted_codes(result: ExperimentResult) -> np.ndarray:
    return pd.Index(result.test.schema.labels).get_indexer(result.test_predictions["y_pred"])


def get_test_probabilities(result: ExperimentResult) -> np.ndarray:
    """Return shape (n_test, n_classes)."""
    columns = [f"proba_{name}" for name in result.test.schema.classes]
    return result.test_predictions[columns].to_numpy(float)
