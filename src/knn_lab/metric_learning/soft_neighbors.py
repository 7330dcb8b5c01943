"""The soft nearest-neighbor loss, which NCA and the neural embedding minimize.

The first rows of a batch are anchors. Each is predicted by all other rows of the batch, weighted
by a softmax over negative distances. The loss is the squared error of that prediction, or
-log(probability of the true class + `smoothing`), which mislabeled rows cannot dominate.
"""

import numpy as np

from knn_lab.preprocessing.supervision import Supervision
from knn_lab.utils.jit import jit_kernel

# The softmax uses (1 - x/32)^32, which is close to exp(-x) and much faster.
_MIN_BASE = np.float32(0.5)  # smaller bases would give subnormal numbers, which are slow
_DISTANCE_EPSILON = 1e-3  # bounds the gradient of the square root for coincident points


class SoftNeighborLoss:
    """The loss on batches of a fixed size, with its buffers.

    Parameters
    ----------
    supervision : Supervision
        The targets and weights of all rows.
    shape : tuple of int
        The shape of a batch of points: (n_embeddings, n_points, n_dimensions).
    anchor_count : int
        The number of leading rows that are predicted.
    is_squared : bool
        Whether the softmax is over squared Euclidean distances, or Euclidean ones.
    smoothing : float
        The constant added to the probability of the true class.
    """

    def __init__(
        self,
        supervision: Supervision,
        shape: tuple[int, int, int],
        anchor_count: int,
        *,
        is_squared: bool,
        smoothing: float,
    ) -> None:
        embedding_count, point_count, dimension = shape
        anchor_count = min(anchor_count, point_count)
        y = supervision.y if supervision.is_classification else supervision.responses[:, 0]
        self._y, self._weights = y.astype(np.float32), supervision.weights.astype(np.float32)
        self._options = (supervision.is_classification, is_squared, np.float32(smoothing))
        # Points are extended to [x, 1, |x|²] and anchors to [-2x, |x|², 1], so that one matrix
        # product gives squared distances.
        self._points = np.ones((embedding_count, point_count, dimension + 2), np.float32)
        self._anchors = np.ones((embedding_count, dimension + 2, anchor_count), np.float32)
        self._distances = np.empty((embedding_count, point_count, anchor_count), np.float32)
        self._pair_gradients = np.empty_like(self._distances)
        self._scratch = np.empty((4, anchor_count), np.float32)

    def compute_gradient(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the gradient with respect to the float32 `points` of `rows`, up to a factor."""
        y, weights = self._y[rows], self._weights[rows]
        extended, pairs = self._points, self._pair_gradients
        anchor_count = pairs.shape[2]
        anchors = points[:, :anchor_count]
        extended[..., :-2] = points
        extended[..., -1] = np.einsum("eij,eij->ei", points, points)
        np.multiply(anchors.mT, -2, out=self._anchors[:, :-2])
        self._anchors[:, -2] = extended[:, :anchor_count, -1] + _DISTANCE_EPSILON
        np.matmul(extended, self._anchors, out=self._distances)
        _compute_pair_gradients(self._distances, y, weights, *self._options, self._scratch, pairs)
        # The column of ones gives the sums of the pair gradients in the same product.
        sums = pairs @ extended[:, :anchor_count, :-1]
        gradient = sums[..., :-1] - sums[..., -1:] * points
        sums = pairs.mT @ extended[..., :-1]
        gradient[:, :anchor_count] += sums[..., :-1] - sums[..., -1:] * anchors
        return gradient


@jit_kernel
def _compute_pair_gradients(
    all_distances: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    is_classification: bool,
    is_squared: bool,
    smoothing: float,
    scratch: np.ndarray,
    all_gradients: np.ndarray,
) -> None:
    """Write the loss gradient with respect to each negative squared distance, up to a factor."""
    embedding_count, point_count, anchor_count = all_distances.shape
    nearest, total, mean, factor = scratch[0], scratch[1], scratch[2], scratch[3]
    for embedding in range(embedding_count):
        distances, gradients = all_distances[embedding], all_gradients[embedding]
        for anchor in range(anchor_count):
            distances[anchor, anchor] = nearest[anchor] = 1e30
            total[anchor] = mean[anchor] = 0
        for point in range(point_count):
            row = distances[point]
            for anchor in range(anchor_count):
                distance = row[anchor] if row[anchor] > 1e-4 else np.float32(1e-4)
                row[anchor] = distance = distance if is_squared else np.sqrt(distance)
                nearest[anchor] = distance if distance < nearest[anchor] else nearest[anchor]
        for point in range(point_count):
            row, out = distances[point], gradients[point]
            label, row_weight = y[point], weights[point]
            for anchor in range(anchor_count):
                weight = np.float32(1) + (nearest[anchor] - row[anchor]) * np.float32(1 / 32)
                weight = weight if weight > _MIN_BASE else _MIN_BASE
                for _ in range(5):
                    weight *= weight
                out[anchor] = weight * row_weight
            for anchor in range(anchor_count):
                target = np.float32(label == y[anchor]) if is_classification else label
                total[anchor] += out[anchor]
                mean[anchor] += out[anchor] * target
        for anchor in range(anchor_count):
            mean[anchor] /= total[anchor]
            residual = mean[anchor] - y[anchor]
            slope = -np.float32(1) / (mean[anchor] + smoothing) if is_classification else residual
            factor[anchor] = slope * weights[anchor] / total[anchor]
        for point in range(point_count):
            row, out, label = distances[point], gradients[point], y[point]
            for anchor in range(anchor_count):
                target = np.float32(label == y[anchor]) if is_classification else label
                gradient = out[anchor] * (target - mean[anchor]) * factor[anchor]
                out[anchor] = gradient if is_squared else gradient / row[anchor]
