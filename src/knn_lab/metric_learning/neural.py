"""The neural embedding: its input encodings and the training schedule of each `network` value."""

from dataclasses import dataclass, replace

import numpy as np

from knn_lab.metric_learning.network import NetworkWeights, TrainingOptions, train_networks
from knn_lab.metric_learning.projections import fit_whitening
from knn_lab.preprocessing.features import Features, Projection, concatenate_transforms
from knn_lab.preprocessing.scaling import compute_quantile_knots
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.preprocessing.transform import INTERPOLATE, AffineTransform, ColumnMap

MAX_RAMPS = 384  # columns beyond these, the least relevant ones, enter only linearly
MAX_WHITENED_COMPONENTS = 24
# A preset's options apply unchanged between these row counts.
MIN_REFERENCE_ROWS, MAX_REFERENCE_ROWS = 600, 1000
MAX_BATCH_SIZE, BATCH_ROWS_PER_CLASS = 1024, 24


@dataclass(frozen=True)
class NetworkPreset:
    """How numeric columns are encoded beside their standard scores, and how training runs."""

    bin_count: int  # quantile bins of the piecewise-linear encoding (Gorishniy et al. 2022)
    ramp_scale: float
    whitened_scale: float  # whitened principal components expose small differences of columns
    options: TrainingOptions


_SHORT_OPTIONS = TrainingOptions(
    step_count=100,
    batch_size=128,
    network_count=4,
    hidden_size=32,
    output_size=4,
    dropout=0.3,
    sparsity=0,
)
NETWORK_PRESETS = {
    "piecewise": NetworkPreset(12, 0.4, 0.0, TrainingOptions(dropout=0.25)),
    "smooth": NetworkPreset(0, 0.0, 0.5, TrainingOptions()),
    "short": NetworkPreset(0, 0.0, 0.0, _SHORT_OPTIONS),
    "fine": NetworkPreset(32, 0.6, 0.0, TrainingOptions(step_count=450, batch_size=144)),
}


def fit_neural_embedding(
    values: np.ndarray,
    features: Features,
    numeric_columns: np.ndarray,
    supervision: Supervision,
    preset: NetworkPreset,
    seed: int,
) -> tuple[AffineTransform, NetworkWeights]:
    """Return the transform that computes the networks' inputs, and the trained networks.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        The encoded training rows.
    features : Features
        Their standardized and one-hot features.
    numeric_columns : ndarray
        The columns that get the preset's numeric encodings, the most relevant first.
    """
    numbers = features.apply_weights(np.isin(features.columns, numeric_columns).astype(float))
    if (
        preset.whitened_scale
        and len(numbers) > 1
        and (X := numbers.transform_centered(values)).any()
    ):
        whitening = fit_whitening(X)[:, :MAX_WHITENED_COMPONENTS] * preset.whitened_scale
        projection = Projection(numbers.center_on(values), whitening)
    else:
        projection = Projection(Features.from_parts([]), np.empty((0, 0)))
    direct = (features + _fit_ramps(values, numeric_columns, preset)).center_on(values)
    inputs = concatenate_transforms(direct, projection)
    component_groups = values.shape[1] + np.arange(projection.matrix.shape[1])
    networks = train_networks(
        inputs.transform_matrix(values),
        np.append(direct.columns, component_groups),
        supervision,
        _scale_options(preset.options, supervision),
        np.random.default_rng(seed),
    )
    return inputs, networks


def _fit_ramps(values: np.ndarray, columns: np.ndarray, preset: NetworkPreset) -> Features:
    """Return one feature per quantile bin, which rises from 0 to 1 across the bin."""
    parts: list[tuple[ColumnMap, float, float]] = []
    levels = np.array([0.0, 1.0])
    for column in columns if preset.bin_count else ():
        observed = np.sort(values[~np.isnan(values[:, column]), column])
        knots = compute_quantile_knots(observed, preset.bin_count) if len(observed) else observed
        if len(parts) + len(knots) > MAX_RAMPS:
            break
        for start in range(len(knots) - 1 if len(knots) > 2 else 0):
            edges = knots[start : start + 2]
            missing = np.interp(observed[len(observed) // 2], edges, levels)
            ramp = ColumnMap(column, INTERPOLATE, missing, edges, levels)
            parts.append((ramp, 0.0, preset.ramp_scale))
    return Features.from_parts(parts)


def _scale_options(options: TrainingOptions, supervision: Supervision) -> TrainingOptions:
    """Train wider networks for longer, on larger batches, where there are more rows."""
    growth = max(1.0, len(supervision.y) / MAX_REFERENCE_ROWS)
    reduction = np.clip(len(supervision.y) / MIN_REFERENCE_ROWS, 0.25, 1) ** 0.5
    class_count = supervision.groups.max() + 1 if supervision.is_classification else 0
    batch_size = max(
        options.batch_size * reduction * growth**0.25, BATCH_ROWS_PER_CLASS * class_count
    )
    return replace(
        options,
        step_count=round(options.step_count * reduction * growth**0.5),
        hidden_size=8 * round(options.hidden_size * growth**0.25 / 8),
        output_size=round(options.output_size * growth**0.2),
        batch_size=min(round(batch_size), MAX_BATCH_SIZE),
    )
