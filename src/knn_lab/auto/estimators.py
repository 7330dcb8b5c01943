"""Estimators that run the whole search in `fit`."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from knn_lab.auto.base import ClassifierMethodsMixin, ModelMixin, RegressorMethodsMixin
from knn_lab.config.composition import compose_settings
from knn_lab.config.schema import Settings
from knn_lab.estimators.base import set_public_module
from knn_lab.experiment.in_memory import search_in_memory

_DOCSTRING = """{summary}

    `fit` runs the search of `tune` on all rows, holds none out for a test, and writes no file.

    Parameters
    ----------
    n_trials : int or None, default=None
        The number of feature transforms to try. None is the default of `study.n_trials`.
    scoring : str, callable or None, default=None
        A scikit-learn scorer name, a `make_scorer` object or a function `f(y_true, y_pred)`.
        None is {scorer}.
    cv : int, splitter, iterable or None, default=None
        The folds of the search. None is five, which respect copied rows, repeating identifiers
        and serially correlated dates.
    overrides : list of str, dict or None, default=None
        Settings as the command takes them, such as `{{"search_space": "classic"}}`.
    n_jobs : int or None, default=None
        The number of threads. None is all cores. It changes no result.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the search.

    Attributes
    ----------{attributes}
    best_params_ : dict
        The best single candidate.
    best_score_ : float
        Its mean cross-validation score, in the scorer's natural sign. It is optimistic.
    members_ : list of MemberMetrics
        The `weight` and the `params` of each member of the ensemble.
    notes_ : list of str
        Decisions about the data, such as a column that was left out.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Defined if `X` is a DataFrame whose column names are strings.
    model_ : Model
        The fitted members, calibration and training rows.

    Examples
    --------
    >>> from sklearn.datasets import {loader}
    >>> from knn_lab import {name}
    >>> X, y = {loader}(return_X_y=True)
    >>> model = {name}(n_trials=2).fit(X, y)
    >>> model.predict(X[:3]).shape
    (3,)
    """


class _AutoKNN(ModelMixin, TransformerMixin, BaseEstimator):
    transform = ModelMixin.transform  # `set_output` wraps only a class's own methods

    def __init__(
        self,
        n_trials: int | None = None,
        scoring: Any = None,
        cv: Any = None,
        overrides: Sequence[str] | Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_trials = n_trials
        self.scoring = scoring
        self.cv = cv
        self.overrides = overrides
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search, then fit and calibrate the chosen model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            A DataFrame may hold categories, dates, text, vectors and missing values. An array
            holds numbers, and NaN for a missing one.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
            Weighs the rows in fitting and in scoring.
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold.
        """
        settings = self._compose_settings()
        X = self._validate_features(X, reset=True)
        load = self._make_loader(settings, X, y, weights=sample_weight, groups=groups)
        labels = getattr(self, "classes_", None)
        result = search_in_memory(settings, load, scoring=self.scoring, cv=self.cv, labels=labels)
        self.model_ = result.model
        # A fold of an outer cross-validation may differ in scale for an honest reason, such as a
        # trend, so that gives a warning here and no error.
        self.model_.allow_scale_change = True
        self.best_params_ = result.best_params
        self.best_score_ = result.best_score
        self.members_ = result.members
        self.notes_ = result.notes
        return self

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`."""
        check_is_fitted(self, "model_")
        dimension_count = self.model_.members[0].points.shape[1]
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(dimension_count)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _compose_settings(self) -> Settings:
        settings = compose_settings(self.overrides or (), use_local_conf=False)
        if self.n_trials is not None:
            settings.study.n_trials = self.n_trials
        if self.n_jobs is not None:
            settings.n_jobs = self.n_jobs
        if not isinstance(self.random_state, Integral):
            settings.seed = int(check_random_state(self.random_state).randint(2**31))
        elif self.random_state:  # the default leaves `seed` to `overrides`
            settings.seed = int(self.random_state)
        settings.check()
        return settings

    def _check_queries(self, X: Any) -> Any:
        check_is_fitted(self, "model_")
        return self._validate_features(X, reset=False)

    def _validate_features(self, X: Any, *, reset: bool) -> Any:
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if reset else 1,
        )


@set_public_module
class AutoKNNClassifier(ClassifierMethodsMixin, ClassifierMixin, _AutoKNN):
    __doc__ = _DOCSTRING.format(
        summary="A kNN classifier that tunes its own feature space, k and ensemble.",
        scorer="balanced accuracy",
        attributes="\n    classes_ : ndarray of shape (n_classes,)",
        name="AutoKNNClassifier",
        loader="load_iris",
    )


@set_public_module
class AutoKNNRegressor(RegressorMethodsMixin, RegressorMixin, _AutoKNN):
    __doc__ = _DOCSTRING.format(
        summary="A kNN regressor that tunes its own feature space, k and ensemble.",
        scorer="R²",
        attributes="",
        name="AutoKNNRegressor",
        loader="load_diabetes",
    )
