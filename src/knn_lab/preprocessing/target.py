"""Monotonic transforms that reduce the skewness of a regression target before aggregation."""

from dataclasses import dataclass

import numpy as np

POWERS = {"none": 1.0, "power": 0.5, "log": 0.0}


@dataclass(frozen=True)
class TargetTransformer:
    """(y + shift) ** power, where a power of 0 stands for the logarithm."""

    power: float = 1.0
    shift: float = 0.0

    def transform(self, y: np.ndarray) -> np.ndarray:
        """Map targets to the scale on which they are aggregated."""
        if self.power == 1:
            return y
        return np.log(y + self.shift) if self.power == 0 else (y + self.shift) ** self.power

    def inverse_transform(self, transformed: np.ndarray) -> np.ndarray:
        """Invert `transform`."""
        if self.power == 1:
            return transformed
        if self.power == 0:
            return np.exp(transformed) - self.shift
        return np.maximum(transformed, 0) ** (1 / self.power) - self.shift


def fit_target_transformer(name: str, y: np.ndarray) -> TargetTransformer:
    """Return the transform `name` of POWERS, shifted so that it is defined for all of `y`."""
    if name == "none" or y.min() == y.max():
        return TargetTransformer()
    minimum = y.min()
    if minimum > 0:
        return TargetTransformer(POWERS[name])
    # Shift the minimum to a small typical value, so that its logarithm is not an outlier.
    return TargetTransformer(
        POWERS[name], float(np.quantile(y[y > minimum] - minimum, 0.1) - minimum)
    )


def compute_skewness(y: np.ndarray) -> float:
    """Return the standardized third moment, or 0 for a constant."""
    std = y.std()
    return float(np.mean(((y - y.mean()) / std) ** 3)) if std else 0.0
