"""Neighbors estimators with the interface of scikit-learn's, on our exact search."""

from sklearn.neighbors import NearestCentroid

from knn_lab.estimators.classifiers import KNeighborsClassifier, RadiusNeighborsClassifier
from knn_lab.estimators.regressors import KNeighborsRegressor, RadiusNeighborsRegressor
from knn_lab.estimators.unsupervised import (
    NearestNeighbors,
    kneighbors_graph,
    radius_neighbors_graph,
)

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "NearestCentroid",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
