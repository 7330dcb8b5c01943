"""From the members' predictions to the model's: calibration, decision, intervals and sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knn_lab.aggregation.predictions import Predictions
from knn_lab.exceptions import UserError
from knn_lab.model.calibration import ProbabilityCalibrator
from knn_lab.model.conformal import DEFAULT_LEVEL, compute_conformal_quantile
from knn_lab.model.ensemble import average_members
from knn_lab.model.error_scale import ErrorScaleModel
from knn_lab.preprocessing.target import TargetTransformer

REFIT_HINT = "Run `python -m knn_lab refit` on it to calibrate it."
UNBOUNDED = (-np.inf, np.inf)
TIE_MARGIN = 1e-9  # a probability equal to a calibration row's belongs in the set


class Estimates(NamedTuple):
    """What a postprocessor returns. The fields are described in `ModelOutput`."""

    values: np.ndarray
    probabilities: np.ndarray | None = None
    interval: tuple[np.ndarray, np.ndarray] | None = None
    sets: np.ndarray | None = None


class EnsemblePredictions(NamedTuple):
    """The predictions of each member for the same rows, and the members' weights."""

    members: Sequence[Predictions]
    weights: Sequence[float]

    def average_values(self) -> np.ndarray:
        """Return the weighted mean of the predicted targets."""
        return average_members([member.values for member in self.members], self.weights)

    def average_fractions(self) -> np.ndarray:
        """Return the weighted mean of the neighbors' class fractions."""
        fractions = [np.asarray(member.probabilities) for member in self.members]
        return average_members(fractions, self.weights)


@dataclass(frozen=True)
class ClassPostprocessor:
    """Calibrates the class fractions, decides the class and forms prediction sets.

    Parameters
    ----------
    calibrator : ProbabilityCalibrator, optional
        None returns the fractions as they are.
    class_offsets : ndarray of shape (n_classes,), optional
        The decision is the argmax of log probability plus offset. None takes the first member's
        majority vote.
    scores : ndarray, optional
        The negative log probabilities of the true classes out of fold, in ascending order. None
        gives no sets.
    """

    calibrator: ProbabilityCalibrator | None = None
    class_offsets: np.ndarray | None = None
    scores: np.ndarray | None = None

    def apply(
        self, predictions: EnsemblePredictions, scalars: np.ndarray, level: float | None
    ) -> Estimates:
        """Return classes and probabilities, and sets if `level` is given."""
        probabilities = predictions.average_fractions()
        if self.calibrator is not None:
            probabilities = self.calibrator.calibrate(probabilities)
        values = predictions.members[0].values
        if self.class_offsets is not None:
            values = np.argmax(np.log(probabilities) + self.class_offsets, axis=1)
        if level is None or self.scores is None:
            return Estimates(values, probabilities)
        threshold = np.exp(-compute_conformal_quantile(self.scores, level) - TIE_MARGIN)
        sets = probabilities >= np.minimum(threshold, probabilities.max(axis=1, keepdims=True))
        return Estimates(values, probabilities, sets=sets)


@dataclass(frozen=True)
class RegressionPostprocessor:
    """Clips the prediction, and forms conformal intervals whose width adapts to the row.

    Parameters
    ----------
    bounds : tuple of float
        The limits of predictions and intervals.
    error_scale : ErrorScaleModel, optional
        None gives no intervals.
    scores : ndarray, optional
        The absolute out-of-fold errors divided by their scales, in ascending order.
    is_integer : bool
        Whether the targets are integers. An interval then ends at integers or at the prediction.
    """

    bounds: tuple[float, float] = UNBOUNDED
    error_scale: ErrorScaleModel | None = None
    scores: np.ndarray | None = None
    is_integer: bool = False

    @classmethod
    def fit(
        cls,
        predictions: EnsemblePredictions,
        scalars: np.ndarray,
        is_categorical: np.ndarray,
        y: np.ndarray,
        bounds: tuple[float, float],
    ) -> Self:
        """Fit to out-of-fold `predictions` of distinct rows, their `scalars` and their `y`."""
        values = np.clip(predictions.average_values(), *bounds)
        inputs = _stack_scale_inputs(predictions, values, scalars)
        is_categorical = np.pad(is_categorical, (0, inputs.shape[1] - len(is_categorical)))
        errors = np.abs(y - values)
        error_scale, scales = ErrorScaleModel.fit(inputs, is_categorical, errors)
        return cls(bounds, error_scale, np.sort(errors / scales), bool(np.all(y % 1 == 0)))

    def apply(
        self, predictions: EnsemblePredictions, scalars: np.ndarray, level: float | None
    ) -> Estimates:
        """Return the predicted targets, and intervals if `level` is given."""
        values = predictions.average_values().clip(*self.bounds)
        if level is None or self.error_scale is None or self.scores is None:
            return Estimates(values)
        scales = self.error_scale.predict(_stack_scale_inputs(predictions, values, scalars))
        margins = scales * compute_conformal_quantile(self.scores, level)
        low, high = np.clip([values - margins, values + margins], *self.bounds)
        if self.is_integer:
            low, high = np.minimum(np.ceil(low), values) + 0.0, np.maximum(np.floor(high), values)
        return Estimates(values, interval=(low, high))


@dataclass(frozen=True)
class FixedIntervalPostprocessor:
    """The 90% interval of format 1: two residuals, added on the scale of the target transform."""

    residuals: tuple[float, float]
    target_transformer: TargetTransformer

    def apply(
        self, predictions: EnsemblePredictions, scalars: np.ndarray, level: float | None
    ) -> Estimates:
        """Return the predicted targets, and intervals if `level` is given."""
        values = predictions.average_values()
        if level is None:
            return Estimates(values)
        if level != DEFAULT_LEVEL:
            raise UserError(
                f"A model of format 1 has intervals only at level={DEFAULT_LEVEL}, not {level}. "
                f"{REFIT_HINT}"
            )
        transformer = self.target_transformer
        low, high = transformer.inverse_transform(
            np.add.outer(self.residuals, transformer.transform(values))
        )
        return Estimates(values, interval=(low, high))


type Postprocessor = ClassPostprocessor | RegressionPostprocessor | FixedIntervalPostprocessor


def _stack_scale_inputs(
    predictions: EnsemblePredictions, values: np.ndarray, scalars: np.ndarray
) -> np.ndarray:
    """The scalar columns, the prediction, the members' disagreement and the nearest distance."""
    deviations = [np.abs(member.values - values) for member in predictions.members]
    disagreement = average_members(deviations, predictions.weights)
    nearest = predictions.members[0].nearest_distances
    return np.column_stack(
        [scalars, values, disagreement, np.where(np.isfinite(nearest), nearest, np.nan)]
    )
