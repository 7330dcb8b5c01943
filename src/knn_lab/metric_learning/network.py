"""Small multilayer perceptrons whose concatenated outputs form an embedding.

Each network has two hidden layers and a linear skip connection, and is trained on the soft
nearest-neighbor loss, after ModernNCA (Ye et al. 2024). The networks share their batches and differ
in initial weights and dropout masks; concatenating them averages out that randomness.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from knn_lab.metric_learning.soft_neighbors import SoftNeighborLoss
from knn_lab.preprocessing.base import Arrays
from knn_lab.preprocessing.supervision import Supervision
from knn_lab.preprocessing.transform import multiply_reproducibly
from knn_lab.utils.jit import jit_kernel

WARMUP_STEPS = 10
SCALE_LEARNING_RATE_FACTOR = 6
BETA_1, BETA_2 = 0.9, 0.95
CLASS_SMOOTHING = 0.01
INPUT_BOUND = 3.0  # saved models depend on it


@dataclass(frozen=True)
class TrainingOptions:
    """The architecture and optimizer settings of one training run."""

    step_count: int = 350
    batch_size: int = 256
    anchor_count: int = 96
    network_count: int = 2
    hidden_size: int = 48
    output_size: int = 8
    learning_rate: float = 0.015
    dropout: float = 0.1
    weight_decay: float = 0.02
    sparsity: float = 0.1  # the L1 penalty on the input scales, relative to an Adam step


class NetworkWeights(NamedTuple):
    """The float32 weights of all networks. The last input is the constant 1."""

    first: np.ndarray  # (n_networks, n_inputs, n_hidden + n_outputs): the last are the skip weights
    second: np.ndarray  # (n_networks, n_hidden, n_hidden)
    third: np.ndarray  # (n_networks, n_hidden, n_outputs)

    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        """Load and validate the weights; the compiled kernels do not check bounds."""
        weights = cls(*(np.array(arrays[name], np.float32, order="C") for name in cls._fields))
        count, hidden_size, output_size = weights.third.shape
        shapes = [array.shape for array in weights]
        expected = _list_shapes(count, feature_count + 1, hidden_size, output_size)
        if shapes != expected or not weights.third.size:
            raise ValueError(f"Expected network weights of shapes {expected}, got {shapes}.")
        return weights

    @property
    def dimension(self) -> int:
        """The number of outputs of all networks."""
        return self.third.shape[0] * self.third.shape[2]

    def embed_features(self, features: np.ndarray) -> np.ndarray:
        """Return shape (n_rows, dimension). A row has the same bits in any batch."""
        inputs, hidden_size = _prepare_inputs(features), self.second.shape[1]
        hidden, slopes = np.empty((2, 1, len(inputs), hidden_size), np.float32)
        no_dropout = np.ones(hidden.size, np.float32)
        outputs = []
        for first, second, third in zip(*self, strict=True):
            units = multiply_reproducibly(inputs, first)
            _activate_units(units[None], no_dropout, hidden, slopes)
            _activate_units(
                multiply_reproducibly(hidden[0], second)[None], no_dropout, hidden, slopes
            )
            outputs.append(multiply_reproducibly(hidden[0], third) + units[:, hidden_size:])
        return np.hstack(outputs)


def train_networks(
    features: np.ndarray,
    feature_groups: np.ndarray,
    supervision: Supervision,
    options: TrainingOptions,
    rng: np.random.Generator,
) -> NetworkWeights:
    """Train with AdamW and a linearly decaying learning rate.

    `features` is centered, of shape (n_rows, n_features). Features with the same value in
    `feature_groups` share a learned scale, which lets a network switch off a column in few steps.
    """
    inputs, input_groups = _prepare_inputs(features), np.append(feature_groups, -1)
    count, hidden_size, output_size = (
        options.network_count,
        options.hidden_size,
        options.output_size,
    )
    batch_size = min(options.batch_size, len(inputs))
    membership = (input_groups[:, None] == np.unique(input_groups)).astype(np.float32)
    shapes = _list_shapes(count, inputs.shape[1], hidden_size, output_size)
    shapes.append((count, membership.shape[1]))
    # Rows: the parameters, their gradients, and Adam's two moments.
    state = np.zeros((4, sum(map(math.prod, shapes))), np.float32)
    first, second, third, scales = _split_parameters(state[0], shapes)
    first_gradient, second_gradient, third_gradient, scale_gradient = _split_parameters(
        state[1], shapes
    )
    state[0] = rng.standard_normal(state.shape[1], np.float32)
    first /= math.sqrt(inputs.var(axis=0).sum()) or 1.0
    first[:, -1] = 0.3 * rng.standard_normal(first[:, -1].shape)
    first[..., hidden_size:] /= math.sqrt(output_size)
    second *= math.sqrt(2 / hidden_size)
    third /= math.sqrt(hidden_size * output_size)
    scales[:] = 1

    loss = SoftNeighborLoss(
        supervision,
        (count, batch_size, output_size),
        options.anchor_count,
        is_squared=False,
        smoothing=CLASS_SMOOTHING,
    )
    hidden, slopes = np.empty((2, 2, count, batch_size, hidden_size), np.float32)
    unit_gradients = np.empty((count, batch_size, hidden_size + output_size), np.float32)
    # Dropout masks are windows into one random array: drawing each anew would double a step's cost.
    masks = rng.random(2 * hidden[0].size, np.float32) >= options.dropout
    masks = masks / np.float32(1 - options.dropout)
    offsets = rng.integers(hidden[0].size, size=(options.step_count, 2))
    for step, (first_offset, second_offset) in enumerate(offsets, 1):
        rows = rng.choice(len(inputs), batch_size, replace=False)
        batch = inputs.take(rows, axis=0)
        input_scales = (scales @ membership.T)[..., None]
        units = batch @ (first * input_scales)
        _activate_units(units, masks[first_offset:], hidden[0], slopes[0])
        _activate_units(hidden[0] @ second, masks[second_offset:], hidden[1], slopes[1])
        points = hidden[1] @ third + units[..., hidden_size:]

        gradient = loss.compute_gradient(points, rows)
        unit_gradients[..., hidden_size:] = gradient
        np.matmul(hidden[1].mT, gradient, out=third_gradient)
        gradient = gradient @ third.mT
        gradient *= slopes[1]
        np.matmul(hidden[0].mT, gradient, out=second_gradient)
        np.multiply(gradient @ second.mT, slopes[0], out=unit_gradients[..., :hidden_size])
        np.matmul(batch.T, unit_gradients, out=first_gradient)
        np.matmul(np.einsum("nij,nij->ni", first_gradient, first), membership, out=scale_gradient)
        first_gradient *= input_scales

        rate = options.learning_rate * min(1, step / WARMUP_STEPS) * (1 - step / options.step_count)
        scale_rate = rate * SCALE_LEARNING_RATE_FACTOR
        weight_count = state.shape[1] - scales.size
        _apply_adamw(state, 0, weight_count, step, rate, options.weight_decay)
        _apply_adamw(state, weight_count, state.shape[1], step, scale_rate, options.weight_decay)
        np.maximum(scales - scale_rate * options.sparsity, 0, out=scales)
    return NetworkWeights(first * (scales @ membership.T)[..., None], second.copy(), third.copy())


def _split_parameters(flat: np.ndarray, shapes: list[tuple[int, ...]]) -> list[np.ndarray]:
    parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes[:-1]]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _list_shapes(
    count: int, input_size: int, hidden_size: int, output_size: int
) -> list[tuple[int, ...]]:
    return [
        (count, input_size, hidden_size + output_size),
        (count, hidden_size, hidden_size),
        (count, hidden_size, output_size),
    ]


def _prepare_inputs(features: np.ndarray) -> np.ndarray:
    """Clip smoothly to ±INPUT_BOUND, which bounds the output for any row, and append a 1."""
    inputs = np.ones((len(features), features.shape[1] + 1), np.float32)
    values = np.clip(np.nan_to_num(features), -1e6, 1e6).astype(np.float32)
    np.divide(values, np.sqrt(1 + (values / INPUT_BOUND) ** 2), out=inputs[:, :-1])
    return inputs


@jit_kernel
def _activate_units(
    units: np.ndarray, masks: np.ndarray, outputs: np.ndarray, slopes: np.ndarray
) -> None:
    """Write squareplus (a smooth ReLU) of the leading units times `masks`, and its derivative."""
    network_count, row_count, size = outputs.shape
    for network in range(network_count):
        for row in range(row_count):
            values, mask = units[network, row], masks[(network * row_count + row) * size :]
            out, slope = outputs[network, row], slopes[network, row]
            for j in range(size):
                root = np.sqrt(values[j] * values[j] + np.float32(0.5))
                value = (values[j] + root) * np.float32(0.5)
                out[j] = (value - np.float32(0.35)) * mask[j]
                slope[j] = value / root * mask[j]


@jit_kernel
def _apply_adamw(
    state: np.ndarray, start: int, stop: int, step: int, learning_rate: float, weight_decay: float
) -> None:
    values, gradients = state[0, start:stop], state[1, start:stop]
    first_moments, second_moments = state[2, start:stop], state[3, start:stop]
    rate = np.float32(learning_rate * np.sqrt(1 - BETA_2**step) / (1 - BETA_1**step))
    decay = np.float32(1 - learning_rate * weight_decay)
    for i in range(len(values)):
        # The offset keeps the moments of a switched-off input from decaying to subnormal numbers.
        gradient = gradients[i] + np.float32(1e-15)
        first = first_moments[i] + np.float32(1 - BETA_1) * (gradient - first_moments[i])
        second = second_moments[i] + np.float32(1 - BETA_2) * (gradient**2 - second_moments[i])
        first_moments[i], second_moments[i] = first, second
        values[i] = decay * values[i] - rate * first / (np.sqrt(second) + np.float32(1e-6))
