"""Tune, track and ship a k-nearest-neighbors model."""

# Lazy, so that importing an estimator loads no Hydra, Optuna or MLflow.
lazy from knn_lab.api import load_model, tune
lazy from knn_lab.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
lazy from knn_lab.estimators import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestCentroid,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    kneighbors_graph,
    radius_neighbors_graph,
)
lazy from knn_lab.exceptions import UserError
lazy from knn_lab.model_selection import KNNSearchCV

__all__ = [
    "AutoKNNClassifier",
    "AutoKNNRegressor",
    "KNNSearchCV",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "NearestCentroid",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "UserError",
    "kneighbors_graph",
    "load_model",
    "radius_neighbors_graph",
    "tune",
]
