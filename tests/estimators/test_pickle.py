"""A pickle holds the parameters and the training data, under public names."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from knn_lab import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNNSearchCV,
    NearestNeighbors,
    RadiusNeighborsClassifier,
)
from tests import reference

X, LABELS, TARGETS, _ = reference.make_tied_data(0)
FRAME = pd.DataFrame({"size": X[:, 0], "color": np.where(X[:, 1] > 0.2, "red", "blue")})


class PublicNameUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith(("knn_lab.", "numba"))
        return super().find_class(module, name)


def round_trip(model):
    return PublicNameUnpickler(io.BytesIO(pickle.dumps(model))).load()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (KNeighborsClassifier(metric="gower"), (FRAME, LABELS.astype(str))),
        (KNeighborsClassifier(metric="cosine"), (sparse.csr_array(X), np.c_[LABELS, LABELS % 2])),
        (RadiusNeighborsClassifier(0.05, outlier_label=-1), (X, LABELS, np.arange(60) % 3)),
        (KNeighborsRegressor(metric="mahalanobis", aggregation="local_linear"), (X, TARGETS)),
        (KNeighborsRegressor(metric="precomputed"), (reference.compute_distances(X, X), TARGETS)),
        (KNNSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 4]}), (X, TARGETS)),
    ],
)
def test_pickle_uses_public_names_and_preserves_predictions(model, data):
    restored = round_trip(round_trip(model).fit(*data))
    assert_array_equal(restored.predict(data[0]), model.fit(*data).predict(data[0]))
    assert vars(restored).keys() == vars(model).keys()


def test_pickle_stores_training_data_once():
    rows = np.random.default_rng(0).normal(size=(2000, 8))
    model = NearestNeighbors(algorithm="kd_tree").fit(rows)
    assert len(pickle.dumps(model)) < rows.nbytes + 2000


def test_pickle_ignores_changes_to_input_and_metric_after_fit():
    rows = X.copy()
    model = NearestNeighbors(p=1).fit(rows).set_params(p=2)
    rows[:] = 0
    assert_array_equal(round_trip(model).kneighbors(X), model.kneighbors(X))
