"""Calibration of class probabilities, fitted to out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import minimize

MIN_PROBABILITY = 1e-12
MAX_FIT_VALUES = 1_000_000
# Of (log smoothing, log_coefficient, linear_coefficient, coefficient of the log class frequency).
PRIOR_MEANS = np.array([-3.0, 1.0, 0.0, 0.0])
PRIOR_PRECISIONS = np.array([0.25, 1.0, 0.25, 0.25])
PARAMETER_BOUNDS = [(-12.0, 3.0), (0.01, 10.0), (0.0, 30.0), (-10.0, 10.0)]
CLASS_BIAS_PRECISION = 4.0


@dataclass(frozen=True)
class ProbabilityCalibrator:
    """Maps the neighbors' class fractions p to probabilities.

    The result is the softmax of
    ``log_coefficient * log(p + pseudocounts) + linear_coefficient * p + biases``. The pseudocounts
    give a class without any neighbor the rate at which such classes turned out to be right.

    Parameters
    ----------
    pseudocounts, biases : ndarray of shape (n_classes,)
    log_coefficient, linear_coefficient : float

    Examples
    --------
    >>> y = np.array([0] * 90 + [1] * 10)
    >>> calibrator = ProbabilityCalibrator.fit(np.full((100, 2), 0.5), y)
    >>> calibrator.calibrate(np.array([[0.5, 0.5]])).round(1)
    array([[0.9, 0.1]])
    """

    pseudocounts: np.ndarray
    biases: np.ndarray
    log_coefficient: float
    linear_coefficient: float

    @classmethod
    def fit(
        cls, fractions: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None
    ) -> ProbabilityCalibrator:
        """Minimize the log loss of out-of-fold `fractions`, under a Gaussian prior.

        Parameters
        ----------
        fractions : ndarray of shape (n_rows, n_classes)
        y : ndarray of shape (n_rows,)
            Class indices.
        sample_weight : ndarray of shape (n_rows,), optional
            On the scale of counts: their sum is the evidence against the prior.
        """
        class_count = fractions.shape[1]
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        step = 1 + fractions.size // MAX_FIT_VALUES
        fractions, y, weights = fractions[::step], y[::step], weights[::step]
        frequencies = (np.bincount(y, weights, class_count) + 0.5) / (
            weights.sum() + 0.5 * class_count
        )
        log_frequencies = np.log(frequencies)
        # One extra observation spread over all rows keeps separable data from diverging.
        targets = weights[:, None] * (y[:, None] == np.arange(class_count)) + frequencies / len(y)
        row_totals = targets.sum(axis=1, keepdims=True)
        means = np.concatenate([PRIOR_MEANS, np.zeros(class_count)])
        precisions = np.concatenate([PRIOR_PRECISIONS, np.full(class_count, CLASS_BIAS_PRECISION)])

        def build_calibrator(parameters: np.ndarray) -> ProbabilityCalibrator:
            log_smoothing, log_coefficient, linear_coefficient, prior_coefficient = parameters[:4]
            return cls(
                np.exp(log_smoothing) * frequencies,
                (1 - log_coefficient + prior_coefficient) * log_frequencies + parameters[4:],
                float(log_coefficient),
                float(linear_coefficient),
            )

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            calibrator = build_calibrator(parameters)
            log_probabilities = calibrator._compute_log_probabilities(fractions)
            errors = row_totals * np.exp(log_probabilities) - targets
            smoothed, class_errors = fractions + calibrator.pseudocounts, errors.sum(axis=0)
            gradient = [
                calibrator.log_coefficient * np.sum(errors * calibrator.pseudocounts / smoothed),
                np.sum(errors * np.log(smoothed)) - class_errors @ log_frequencies,
                np.sum(errors * fractions),
                class_errors @ log_frequencies,
                *class_errors,
            ]
            penalty_gradient = precisions * (parameters - means)
            loss = penalty_gradient @ (parameters - means) / 2 - np.sum(targets * log_probabilities)
            return loss, gradient + penalty_gradient

        bounds = PARAMETER_BOUNDS + [(-np.inf, np.inf)] * class_count
        options = {"maxiter": 100, "ftol": 1e-7}
        result = minimize(
            compute_loss_and_gradient, means, jac=True, bounds=bounds, options=options
        )
        return build_calibrator(result.x)

    def calibrate(self, fractions: np.ndarray) -> np.ndarray:
        """Return positive probabilities for `fractions` of shape (n_rows, n_classes)."""
        probabilities = np.exp(self._compute_log_probabilities(fractions)) + MIN_PROBABILITY
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _compute_log_probabilities(self, fractions: np.ndarray) -> np.ndarray:
        logits = self.log_coefficient * np.log(fractions + self.pseudocounts)
        logits += self.linear_coefficient * fractions + self.biases
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
