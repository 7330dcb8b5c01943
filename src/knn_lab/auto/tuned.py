"""A tuned model as a fitted scikit-learn estimator."""

from typing import Any, Self

import numpy as np
lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.metrics import accuracy_score, r2_score
lazy from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from knn_lab.auto.base import ClassifierMethodsMixin, ModelMixin, RegressorMethodsMixin
from knn_lab.data.schema import Schema
from knn_lab.model.configuration import TunedConfiguration
from knn_lab.model.model import Model
lazy from knn_lab.config.composition.conversion import convert_value
lazy from knn_lab.config.schema import Settings
lazy from knn_lab.experiment.in_memory import refit_in_memory


class TunedModel(ModelMixin):
    """A model with tuned hyperparameters, as `tune` and `load_model` return it.

    It follows scikit-learn's estimator protocol without inheriting from `BaseEstimator`, whose
    import would take longer than loading the model and predicting. `fit` learns the transforms and
    the calibration again, with no search.

    Parameters
    ----------
    configuration : TunedConfiguration
        The members' hyperparameters and weights, and the settings of the run that chose them.
    schema : Schema
        The feature columns and their types.
    scoring : str, callable or None, default=None
        The scorer for which `fit` tunes the decision rule. None is that of `configuration`.
    trust : bool, default=False
        Allow `fit` to import the functions that `configuration` names.
    n_jobs : int or None, default=None
        The number of threads of `fit`. None is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels of a classifier, sorted.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The training table's columns without the target, including those that the model ignores.
    n_features_in_ : int
    model_ : Model
        The fitted members, calibration and training rows.
    """

    def __init__(
        self,
        configuration: TunedConfiguration,
        schema: Schema,
        scoring: Any = None,
        trust: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.configuration = configuration
        self.schema = schema
        self.scoring = scoring
        self.trust = trust
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the tuned configuration to new rows, and calibrate it on their folds.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features_in_)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold.
        """
        settings = convert_value(self.configuration.settings, Settings)
        settings.n_jobs = self.n_jobs or -1
        load = self._make_loader(
            settings, X, y, weights=sample_weight, groups=groups, template=self.schema
        )
        output = refit_in_memory(
            settings,
            load,
            self.configuration,
            trust=self.trust,
            scoring=self.scoring,
            labels=getattr(self, "classes_", None),
        )
        return self._set_model(output.model)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters."""
        names = ("configuration", "schema", "scoring", "trust", "n_jobs")
        return {name: getattr(self, name) for name in names}

    def set_params(self, **params: Any) -> Self:
        """Set constructor parameters, for the next `fit`."""
        if unknown := params.keys() - self.get_params():
            raise ValueError(f"Invalid parameter {min(unknown)!r} for {type(self).__name__}.")
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        is_regressor = self._task == "regression"
        return Tags(
            estimator_type="regressor" if is_regressor else "classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=None if is_regressor else ClassifierTags(),
            regressor_tags=RegressorTags() if is_regressor else None,
            input_tags=InputTags(allow_nan=True),
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(target={self.schema.target!r}, "
            f"n_features={len(self.schema.columns)}, "
            f"n_members={len(self.configuration.member_params)})"
        )

    def _set_model(self, model: Model) -> Self:
        self.model_ = model
        self.feature_names_in_ = np.array(model.schema.input_names, dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    def _check_queries(self, X: Any) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is a clone. Call `fit` first.")
        return X


class TunedClassifier(ClassifierMethodsMixin, TunedModel):
    """A `TunedModel` that predicts classes."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, as scikit-learn's classifiers do."""
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)


class TunedRegressor(RegressorMethodsMixin, TunedModel):
    """A `TunedModel` that predicts numbers."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², as scikit-learn's regressors do."""
        return r2_score(y, self.predict(X), sample_weight=sample_weight)


def wrap_model(model: Model, *, scoring: Any = None, trust: bool = False) -> TunedModel:
    """Return a fitted `TunedClassifier` or `TunedRegressor` that holds `model`."""
    is_regression = model.schema.task == "regression"
    estimator_class = TunedRegressor if is_regression else TunedClassifier
    estimator = estimator_class(model.configuration, model.schema, scoring, trust)
    if not is_regression:
        estimator.classes_ = np.sort(model.classes_)
    return estimator._set_model(model)
