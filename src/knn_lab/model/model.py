"""A tuned model: raw columns in, predictions out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from knn_lab.aggregation.params import AggregationParams
from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.data.validation.statistics import FeatureStatistics
from knn_lab.exceptions import UserError
from knn_lab.model import checks
from knn_lab.model.configuration import TunedConfiguration
from knn_lab.model.conformal import DEFAULT_LEVEL, check_level
from knn_lab.model.explanation import NeighborTable, compute_contributions, tabulate_neighbors
from knn_lab.model.member import Member
from knn_lab.model.postprocessing import (
    REFIT_HINT,
    ClassPostprocessor,
    EnsemblePredictions,
    Postprocessor,
    RegressionPostprocessor,
)
from knn_lab.utils.text import pluralize
lazy from knn_lab.data.dataset import Dataset

DEFAULT_NEIGHBOR_COUNT = 5  # listed for a model that has no k
MAX_CHUNK_PROBABILITIES = 1 << 22


class TrainingRows(NamedTuple):
    """The training rows, which all members share. Each field has one entry per row.

    Attributes
    ----------
    y : ndarray
        Class indices or targets.
    rows : ndarray
        Row numbers, as a spreadsheet shows them; from 0 for Parquet files and DataFrames.
    features : ColumnBlocks or None
        None for format 1, which stores transformed rows only.
    positions : ndarray or None
        Positions among the source's data rows, from 0. None for format 1.
    ids, weights : ndarray or None
        The values of `dataset.id` and `dataset.weight`.
    """

    y: np.ndarray
    rows: np.ndarray
    features: ColumnBlocks | None = None
    positions: np.ndarray | None = None
    ids: np.ndarray | None = None
    weights: np.ndarray | None = None


class ModelOutput(NamedTuple):
    """Everything that a model returns for some rows.

    Attributes
    ----------
    values : ndarray of shape (n_queries,)
        Class indices or targets.
    probabilities : ndarray of shape (n_queries, n_classes) or None
    interval : tuple of two ndarrays of shape (n_queries,), or None
    sets : ndarray of bool of shape (n_queries, n_classes), or None
    has_no_neighbors : ndarray of bool of shape (n_queries,)
    flags : dict
        The text of each flag that occurs, and the mask of its rows.
    neighbors : NeighborTable or None
    """

    values: np.ndarray
    probabilities: np.ndarray | None
    interval: tuple[np.ndarray, np.ndarray] | None
    sets: np.ndarray | None
    has_no_neighbors: np.ndarray
    flags: checks.Flags
    neighbors: NeighborTable | None

    def format_flags(self) -> list[str | None]:
        """Return each row's flags as one text, or None if it has none."""
        texts: list[str | None] = [None] * len(self.values)
        for text, mask in self.flags.items():
            for row in np.flatnonzero(mask).tolist():
                texts[row] = f"{texts[row]}; {text}" if texts[row] else text
        return texts


@dataclass(eq=False, repr=False)
class Model:
    """A weighted mean of kNN models, with calibration and a decision rule or intervals.

    The argument `X` of the methods is a DataFrame of raw columns in any order, a list of records,
    one record, or an array with the training table's feature columns in their order. A column on
    another scale than in training raises `UserError`, and rows that are unlike the training data
    give a `FlaggedRowsWarning`.

    Parameters
    ----------
    schema : Schema
    members : tuple of Member
        By descending weight.
    member_weights : tuple of float
        They sum to 1.
    training : TrainingRows
    statistics : FeatureStatistics
    postprocessor : Postprocessor
    configuration : TunedConfiguration
    allow_scale_change : bool
        Whether to accept a column that seems rescaled. It is not saved.

    Examples
    --------
    >>> model = knn_lab.load_model("results/homes")  # doctest: +SKIP
    >>> low, high = model.predict_interval(new_homes, level=0.8)  # doctest: +SKIP
    >>> comparables = model.explain(new_homes).groupby("query").head(5)  # doctest: +SKIP
    """

    schema: Schema
    members: tuple[Member, ...]
    member_weights: tuple[float, ...]
    training: TrainingRows
    statistics: FeatureStatistics
    postprocessor: Postprocessor
    configuration: TunedConfiguration
    allow_scale_change: bool = False

    @classmethod
    def assemble(
        cls,
        train: Dataset,
        members: Sequence[Member],
        postprocessor: Postprocessor,
        configuration: TunedConfiguration,
    ) -> Self:
        """Build the model of `members` that were fitted to `train`, and learn its input checks."""
        return cls(
            train.schema,
            tuple(
                replace(member, far_distance=checks.measure_far_distance(member))
                for member in members
            ),
            tuple(configuration.member_weights),
            TrainingRows(
                train.y, train.rows, train.features, train.positions, train.ids, train.weights
            ),
            FeatureStatistics.fit(train.schema, train.features.scalars),
            postprocessor,
            configuration,
        )

    def __repr__(self) -> str:
        sizes = (
            f"{pluralize(len(self.training.y), 'row')}, {pluralize(len(self.members), 'member')}"
        )
        return f"Model({self.schema.task} of {self.schema.target!r}, {sizes})"

    @property
    def classes_(self) -> np.ndarray:
        """The class labels, in the order of the columns of `predict_proba`."""
        if not self.schema.classes:
            raise AttributeError("A regression model has no classes_.")
        return self.schema.labels

    @property
    def n_neighbors(self) -> int:
        """The number of neighbors that covers every weighted row of every member, ties aside."""
        return min(sum(map(_count_neighbors, self.members)), len(self.training.y))

    def predict(self, X: Any) -> np.ndarray:
        """Return the labels that the decision rule chooses, or the targets; shape (n_queries,)."""
        features, check = self.schema.encode(X), self._start_check()
        chunk_size = MAX_CHUNK_PROBABILITIES // (1 + len(self.schema.classes) * len(self.members))
        values = []
        for start in range(0, max(len(features), 1), chunk_size):
            chunk = features[start : start + chunk_size]
            output = self.predict_encoded(chunk)
            check.add(chunk, output.flags)
            values.append(output.values)
        check.warn()
        return self.decode(np.concatenate(values))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities of shape (n_queries, n_classes), as in `classes_`."""
        probabilities = self.predict_all(X, level=None).probabilities
        if probabilities is None:
            raise UserError("A regression model has no probabilities. Use predict_interval.")
        return probabilities

    def predict_interval(
        self, X: Any, level: float = DEFAULT_LEVEL
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return conformal prediction intervals.

        Parameters
        ----------
        X : DataFrame, records or array
        level : float
            The fraction of targets that the intervals contain, above 0 and below 1.

        Returns
        -------
        low, high : ndarray of shape (n_queries,)
        """
        check_level(level)
        interval = self.predict_all(X, level).interval
        if interval is None:
            raise UserError("Only a regression model has prediction intervals. Use predict_set.")
        return interval

    def predict_set(self, X: Any, level: float = DEFAULT_LEVEL) -> np.ndarray:
        """Return conformal prediction sets. Each contains at least the most probable class.

        Parameters
        ----------
        X : DataFrame, records or array
        level : float
            The minimum fraction of true classes that the sets contain, above 0 and below 1.

        Returns
        -------
        ndarray of bool of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        check_level(level)
        if not self.schema.classes:
            raise UserError("A regression model has no prediction sets. Use predict_interval.")
        sets = self.predict_all(X, level).sets
        if sets is None:
            raise UserError(f"A model of format 1 has no prediction sets. {REFIT_HINT}")
        return sets

    def kneighbors(self, X: Any, n_neighbors: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest training rows in the space of `transform`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
        rows : ndarray of shape (n_queries, n_neighbors)
            Row numbers in the training file, as in the column `row` of `explain`.
        """
        if n_neighbors is None:
            n_neighbors = min(_count_neighbors(self.members[0]), len(self.training.y))
        self._check_neighbor_count(n_neighbors)
        distances, indices = self.members[0].kneighbors(self._encode_checked(X), n_neighbors)
        return distances, self.training.rows[indices]

    def transform(self, X: Any) -> np.ndarray:
        """Return `X` in the heaviest member's learned space; shape (n_queries, n_dimensions)."""
        return self.members[0].transform.transform(self._encode_checked(X))

    def explain(self, X: Any) -> pd.DataFrame:
        """List the training rows behind each prediction, by descending absolute weight.

        A query's weights sum to 1. `sum(weight * target)` is its prediction before clipping, and
        the weights of one class sum to its probability before calibration.

        Returns
        -------
        DataFrame
            One row per query and neighbor, with the columns:

            - `query`: the position in `X`, from 0.
            - `row`: the row number that a spreadsheet shows for the training file.
            - `id`: the value of `dataset.id`, or None.
            - `weight`: negative where a local linear fit extrapolates.
            - `distance`, `target`.
            - `position`: the position in the training table from 0, for `DataFrame.iloc`.
        """
        if self.members[0].centroids is not None:
            raise UserError(
                "A nearest-centroid model does not weight training rows. Use kneighbors."
            )
        features, training = self.schema.encode(X), self.training
        self._start_check().add(features, self.predict_encoded(features).flags).warn()
        queries, indices, weights, distances = compute_contributions(
            self.members, self.member_weights, features
        )
        return pd.DataFrame(
            {
                "query": queries,
                "row": training.rows[indices],
                "id": None if training.ids is None else training.ids[indices],
                "weight": weights,
                "distance": distances,
                "target": self.decode(training.y[indices]),
                "position": None if training.positions is None else training.positions[indices],
            }
        )

    def predict_all(
        self, X: Any, level: float | None = DEFAULT_LEVEL, n_neighbors: int = 0
    ) -> ModelOutput:
        """Encode and check `X`, and return what `predict_encoded` does."""
        features = self.schema.encode(X)
        output = self.predict_encoded(features, level, n_neighbors)
        self._start_check().add(features, output.flags).warn()
        return output

    def predict_encoded(
        self, features: ColumnBlocks, level: float | None = None, n_neighbors: int = 0
    ) -> ModelOutput:
        """Return every output for encoded rows. This method neither refuses nor warns of a row.

        Parameters
        ----------
        features : ColumnBlocks
        level : float, optional
            The level of the intervals or sets. None omits them.
        n_neighbors : int
            The number of neighbors to list for each row.
        """
        if level is not None:
            check_level(level)
        members, weights, neighbors = self.members, self.member_weights, None
        if n_neighbors:
            self._check_neighbor_count(n_neighbors)
            neighbors = tabulate_neighbors(members, weights, features, n_neighbors)
        predictions = [member.predict(features) for member in members]
        estimates = self.postprocessor.apply(
            EnsemblePredictions(predictions, weights), features.scalars, level
        )
        flags = checks.find_flags(self.statistics, features)
        flags |= checks.find_distance_flags(members, weights, predictions)
        return ModelOutput(*estimates, predictions[0].has_no_neighbors, flags, neighbors)

    def decode(self, values: np.ndarray) -> np.ndarray:
        """Return the labels of class indices, or regression targets as they are."""
        return self.schema.labels[values] if self.schema.classes else values

    def with_aggregation(self, aggregation: AggregationParams) -> Model:
        """Return the heaviest member alone, with another aggregation and no calibration."""
        return replace(
            self,
            members=(self.members[0].with_aggregation(aggregation),),
            member_weights=(1.0,),
            postprocessor=ClassPostprocessor()
            if self.schema.classes
            else RegressionPostprocessor(),
        )

    def _encode_checked(self, X: Any) -> ColumnBlocks:
        features = self.schema.encode(X)
        self._start_check().add(features, checks.find_flags(self.statistics, features)).warn()
        return features

    def _start_check(self) -> checks.InputCheck:
        option = "allow_scale_change=True (to load_model, or in a served model's params)"
        return checks.InputCheck(self.statistics, "the input", self.allow_scale_change, option)

    def _check_neighbor_count(self, n_neighbors: int) -> None:
        if not 1 <= n_neighbors <= (row_count := len(self.training.y)):
            raise UserError(
                f"The number of neighbors must be from 1 to {row_count}; got {n_neighbors}."
            )


def _count_neighbors(member: Member) -> int:
    n_neighbors = member.aggregation.n_neighbors if member.centroids is None else None
    return n_neighbors or DEFAULT_NEIGHBOR_COUNT
