"""KNNSearchCV."""

import inspect
import time
import traceback
import warnings
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.exceptions import EfficiencyWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import (
    GridSearchCV,
    LeaveOneOut,
    ParameterGrid,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import assert_all_finite, indexable

from knn_lab.estimators.base import set_public_module
from knn_lab.estimators.labels import encode_labels
from knn_lab.estimators.validation import check_targets
from knn_lab.model_selection.candidate_groups import (
    UnsupportedSearchError,
    describe_error,
    get_model_prefix,
    group_candidates,
)
from knn_lab.model_selection.cv_results import CVResultsBuilder
from knn_lab.model_selection.fold_data import FoldData
from knn_lab.model_selection.folds import FoldEvaluator
from knn_lab.model_selection.scorer_adapter import (
    ScorerAdapter,
    get_scorer_parts,
    is_sklearn_metric,
)
from knn_lab.utils.sklearn_compat import has_callbacks, validate_params


@set_public_module
class KNNSearchCV(GridSearchCV):
    """A `GridSearchCV` that searches for neighbors once per fold and metric.

    Candidates that differ only in `n_neighbors`, `radius`, `weights`, `class_weight`,
    `aggregation`, `ridge`, `algorithm` or `leaf_size` share one search. Each score equals that of a
    separate fit. Candidates that cannot share a search are fitted separately, with an
    `EfficiencyWarning` that names the cause.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor of this package, alone or as the last step of a `Pipeline`.
    param_grid : dict or list of dict
    scoring : str, callable, list, tuple or dict, optional
    n_jobs : int, optional
        The number of threads. None and -1 use all cores.
    refit : bool, str or callable, default=True
    cv : int, splitter or iterable, optional
        `LeaveOneOut` needs one search for all splits.
    verbose : int, default=0
    pre_dispatch : int or str, default="2*n_jobs"
        Applies to separate fits.
    error_score : "raise" or float, default=nan
    return_train_score : bool, default=False

    Attributes
    ----------
    swept_ : bool ndarray of shape (n_candidates,)
        False for the candidates that were fitted separately.
    cv_results_, best_estimator_, best_score_, best_params_, best_index_
    scorer_, n_splits_, refit_time_, multimetric_
        As in `GridSearchCV`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from knn_lab import KNeighborsClassifier
    >>> search = KNNSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 51), "p": [1, 2]})
    >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.95)
    True
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every split, and refit the best one.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        **params
            `groups` for the splitter, and the arguments of the estimator's `fit`.

        Returns
        -------
        self
        """
        validate_params(self)
        candidates = list(ParameterGrid(self.param_grid))
        X, y = indexable(X, y)
        fit_params = {name: value for name, value in params.items() if name != "groups"}
        self.swept_: Any = np.zeros(len(candidates), dtype=bool)
        try:
            self._check_fit_params(fit_params)
            classes, targets = self._encode_targets(y)
            groups, causes = group_candidates(self.estimator, candidates, classes)
            scorers, adapters = (
                self._adapt_scorers(y, params.get("sample_weight")) if groups else ({}, [])
            )
        except UnsupportedSearchError as error:
            groups, causes = [], [str(error)]
        if not groups:
            self._warn_separate_fits(causes or ["param_grid is empty."])
            return super().fit(X, y, **params)

        cv = check_cv(self.cv, targets, classifier=classes is not None)
        # Class indices give the same folds as the labels, and sort faster.
        split_arguments = X, targets if type(cv) is StratifiedKFold else y
        split_params = {"groups": params["groups"]} if "groups" in params else {}
        self.n_splits_ = cv.get_n_splits(*split_arguments, **split_params)
        if self.verbose:
            print(f"Sweeping {len(candidates)} candidates over {self.n_splits_} folds")
        partitions = ["test", "train"] if self.return_train_score else ["test"]
        results = CVResultsBuilder(partitions, list(scorers), len(candidates), self.n_splits_)
        data = FoldData(X, y, fit_params, get_model_prefix(self.estimator))
        evaluator = FoldEvaluator(
            data, targets, classes, adapters, results, self.swept_, self.error_score, self.n_jobs
        )
        if type(cv) is LeaveOneOut:
            groups = [group for group in groups if not evaluator.evaluate_leave_one_out(group)]
        if not self.swept_.all():
            splits = list(cv.split(*split_arguments, **split_params))
            if not splits or len(splits) != self.n_splits_:
                raise ValueError(f"Expected {self.n_splits_} splits from cv, got {len(splits)}.")
            evaluator.evaluate_splits(groups, splits)
        if evaluator.scoring_errors:
            warnings.warn(
                f"Scoring failed for some candidates and splits, whose score is set to "
                f"{self.error_score}. The first failure:\n"
                f"{''.join(traceback.format_exception(evaluator.scoring_errors[0]))}",
                stacklevel=2,
            )
        if not self.swept_.all():
            self._warn_separate_fits(causes + evaluator.causes)
            self._fit_separately(results, candidates, splits, X, y, fit_params)

        self.cv_results_: dict[str, Any] = results.build(candidates)
        self.multimetric_: bool = self._is_multimetric()
        self.scorer_ = scorers if self.multimetric_ else scorers["score"]
        if self.refit or not self.multimetric_:
            self._select_best_candidate()
        if self.refit:
            self._refit_best_candidate(X, y, fit_params)
        return self

    def _check_fit_params(self, fit_params: dict[str, Any]) -> None:
        if has_callbacks(self):
            raise UnsupportedSearchError("Callbacks expect a fit for each candidate.")
        if fit_params and get_config()["enable_metadata_routing"]:
            raise UnsupportedSearchError(f"{list(fit_params)} are subject to metadata routing.")
        prefix = get_model_prefix(self.estimator)
        for name in fit_params.keys() - {f"{prefix}sample_weight"}:
            if "__" not in name or name.startswith(prefix):
                raise UnsupportedSearchError(f"The model does not take the fit parameter {name}.")

    def _encode_targets(self, y: Any) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the classes and the class indices, or None and the float64 targets."""
        try:
            y = check_targets(y, self)
            if y.shape[1:] not in ((), (1,)):
                raise UnsupportedSearchError(f"y has {y.shape[1]} outputs.")
            if is_classifier(self.estimator):
                return encode_labels(y.ravel())
            assert_all_finite(targets := y.ravel().astype(np.float64), input_name="y")
        except (TypeError, ValueError) as error:
            raise UnsupportedSearchError(describe_error(error)) from error
        return None, targets

    def _is_multimetric(self) -> bool:
        return isinstance(self.scoring, list | tuple | set | dict)

    def _adapt_scorers(
        self, y: Any, sample_weight: Any
    ) -> tuple[dict[str, Any], list[ScorerAdapter]]:
        """Return scikit-learn's scorers by name, and an adapter for each."""
        scoring = {"score": self.scoring}
        if self._is_multimetric():
            check_scoring(self.estimator, self.scoring)
            is_mapping = isinstance(self.scoring, Mapping)
            scoring = self.scoring if is_mapping else {name: name for name in self.scoring}
            if not (self.refit is False or callable(self.refit) or self.refit in scoring):
                raise ValueError(
                    f"For multi-metric scoring, the parameter refit must be set to a scorer key "
                    f"({list(scoring)}), a callable or False, not {self.refit!r}."
                )
        scorers = {name: check_scoring(self.estimator, each) for name, each in scoring.items()}
        error_score = np.nan if self.error_score == "raise" else self.error_score
        adapters = []
        for name, scorer in scorers.items():
            parts = get_scorer_parts(scoring[name] and scorer, is_classifier(self.estimator))
            if parts is None:
                raise UnsupportedSearchError(f"The scorer {scorer!r} needs a fitted estimator.")
            if np.ndim(y) > 1 and not is_sklearn_metric(parts):
                raise UnsupportedSearchError(f"The scorer {scorer!r} gets a two-dimensional y.")
            adapters.append(ScorerAdapter(parts, y, sample_weight, error_score))
        return scorers, adapters

    def _warn_separate_fits(self, causes: list[str]) -> None:
        warnings.warn(
            f"KNNSearchCV fits {np.sum(~self.swept_)} of {len(self.swept_)} candidates separately, "
            f"as GridSearchCV does. Cause: {causes[0]}",
            EfficiencyWarning,
            stacklevel=3,
        )

    def _fit_separately(
        self,
        results: CVResultsBuilder,
        candidates: list[dict[str, Any]],
        splits: list[Any],
        X: Any,
        y: Any,
        fit_params: dict[str, Any],
    ) -> None:
        remaining = np.flatnonzero(~self.swept_)
        # GridSearchCV raises if all its fits fail, so it also gets one candidate that succeeded.
        indices = [*remaining, *np.flatnonzero(self.swept_)[:1]]
        grids = [{name: [value] for name, value in candidates[i].items()} for i in indices]
        params = self.get_params(deep=False) | {"param_grid": grids, "cv": splits, "refit": False}
        search = GridSearchCV(
            **{name: params[name] for name in inspect.signature(GridSearchCV).parameters}
        )
        results.copy_results(remaining, search.fit(X, y, **fit_params).cv_results_)

    def _select_best_candidate(self) -> None:
        results = self.cv_results_
        if callable(self.refit):
            index = self.refit(results)
            if not isinstance(index, Integral):
                raise TypeError(f"refit must return an integer, not {index!r}.")
            if not 0 <= int(index) < len(results["params"]):
                raise IndexError(f"refit returned {index} for {len(results['params'])} candidates.")
        else:
            name = self.refit if self.multimetric_ else "score"
            index = results[f"rank_test_{name}"].argmin()
            self.best_score_ = results[f"mean_test_{name}"][index]
        self.best_index_, self.best_params_ = index, results["params"][index]

    def _refit_best_candidate(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        started = time.perf_counter()
        best.fit(X, y, **fit_params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
