"""A feature transform stored as arrays: per-column maps, then one affine map."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.preprocessing.base import Arrays
from knn_lab.utils.jit import jit_inline, jit_kernel

# Column map types. Saved models store these values.
IDENTITY, INTERPOLATE, LOOKUP = 0, 1, 2
_NO_TABLE = np.empty(0)
_INTEGER_FIELDS = ("columns", "kinds", "offsets")


class ColumnMap(NamedTuple):
    """Turns one column into one feature.

    INTERPOLATE joins the points (knot, level) by lines and is flat beyond them. LOOKUP gives the
    level of the knot that equals the value, or else `unseen`. NaN always becomes `missing`.
    """

    column: int
    kind: int
    missing: float
    knots: np.ndarray = _NO_TABLE
    levels: np.ndarray = _NO_TABLE
    unseen: float = 0.0


@dataclass(frozen=True)
class AffineTransform:
    """A `FeatureTransform` of the scalar columns.

    With f = mapped columns - center, a row becomes [f * scale where scale is not 0, f @ matrix].
    The field names are array names in saved models.

    Examples
    --------
    >>> maps = [ColumnMap(column=1, kind=IDENTITY, missing=5.0)]
    >>> AffineTransform.from_maps(maps).transform_matrix(np.array([[0, 2], [0, np.nan]]))
    array([[2.],
           [5.]])
    """

    type_tag: ClassVar[str] = "affine"

    columns: np.ndarray  # (n_maps,)
    kinds: np.ndarray
    missing: np.ndarray
    unseen: np.ndarray
    offsets: np.ndarray  # (n_maps + 1,): where each map's table lies in knots and levels
    knots: np.ndarray
    levels: np.ndarray
    center: np.ndarray  # (n_maps,)
    scale: np.ndarray
    matrix: np.ndarray  # (n_maps, n_projected)

    @classmethod
    def from_maps(
        cls,
        maps: Sequence[ColumnMap],
        center: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        matrix: np.ndarray | None = None,
    ) -> Self:
        """Pack column maps. By default they are neither centered, scaled nor projected."""
        n_maps = len(maps)
        return cls(
            columns=np.array([column_map.column for column_map in maps], dtype=np.int64),
            kinds=np.array([column_map.kind for column_map in maps], dtype=np.int64),
            missing=np.array([column_map.missing for column_map in maps], dtype=np.float64),
            unseen=np.array([column_map.unseen for column_map in maps], dtype=np.float64),
            offsets=np.cumsum([0, *(len(column_map.knots) for column_map in maps)], dtype=np.int64),
            knots=np.concatenate([_NO_TABLE, *(column_map.knots for column_map in maps)]),
            levels=np.concatenate([_NO_TABLE, *(column_map.levels for column_map in maps)]),
            center=np.zeros(n_maps) if center is None else center,
            scale=np.ones(n_maps) if scale is None else scale,
            matrix=np.zeros((n_maps, 0)) if matrix is None else np.ascontiguousarray(matrix),
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Load and validate the arrays; the compiled kernel does not check bounds."""
        dtypes = {field.name: np.float64 for field in fields(cls)}
        dtypes |= dict.fromkeys(_INTEGER_FIELDS, np.int64)  # type: ignore[arg-type]
        loaded = cls(**{name: np.array(arrays[name], dtypes[name], order="C") for name in dtypes})
        shapes = {name: array.shape for name, array in loaded.to_arrays().items()}
        map_count, knot_count = loaded.columns.size, loaded.knots.size
        expected = dict.fromkeys(shapes, (map_count,)) | {
            "offsets": (map_count + 1,),
            "knots": (knot_count,),
            "levels": (knot_count,),
            "matrix": (map_count, *shapes["matrix"][-1:]),
        }
        if shapes != expected:
            raise ValueError(f"The transform's array shapes do not fit together: {shapes}.")
        has_valid_tables = np.all(
            np.diff(loaded.offsets) >= ~np.isin(loaded.kinds, (IDENTITY, LOOKUP))
        )
        if not has_valid_tables or loaded.offsets[[0, -1]].tolist() != [0, knot_count]:
            raise ValueError(f"The transform's offsets must ascend from 0 to {knot_count}.")
        if np.any(loaded.columns < 0):
            raise ValueError(f"The transform's columns must be >= 0, got {loaded.columns.min()}.")
        return loaded

    def to_arrays(self) -> Arrays:
        """Return the arrays that `from_arrays` takes."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def direct_columns(self) -> np.ndarray:
        """The input column of each output dimension that is not projected."""
        return self.columns[self.scale != 0]

    @cached_property
    def dimension(self) -> int:
        """The number of output dimensions. An index needs one, even if no feature is left."""
        return max(1, len(self.direct_columns) + self.matrix.shape[1])

    @cached_property
    def _kernel_arguments(self) -> tuple:
        return len(self.direct_columns), *self.to_arrays().values()

    def transform(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return the points of the scalar columns."""
        return self.transform_matrix(blocks.scalars)

    def transform_matrix(self, values: np.ndarray) -> np.ndarray:
        """Transform a matrix of shape (n_rows, n_columns). A row has the same bits in any batch."""
        values = np.require(values, np.float64, ["C_CONTIGUOUS", "WRITEABLE"])
        if (last := self.columns.max(initial=-1)) >= values.shape[1]:
            raise ValueError(f"Expected at least {last + 1} columns, got {values.shape[1]}.")
        points = np.zeros((len(values), self.dimension))
        _transform_rows(values, points, *self._kernel_arguments)
        return points

    def compute_column_importances(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return each schema column's fraction of the variance of these rows' points."""
        values = blocks.scalars
        column_count = values.shape[1] + len(blocks.texts) + len(blocks.vectors)
        return self.compute_importances(values, np.arange(column_count), column_count)

    def compute_importances(
        self, values: np.ndarray, groups: np.ndarray, group_count: int
    ) -> np.ndarray:
        """Return each group's fraction of the output variance. Column j is in `groups[j]`."""
        unmixed = replace(self, scale=np.ones_like(self.scale), matrix=self.matrix[:, :0].copy())
        features = unmixed.transform_matrix(values)[:, : len(self.columns)]
        features = np.nan_to_num(features - np.nanmean(features, axis=0))
        map_groups = groups[self.columns]
        direct = np.sum((features * self.scale) ** 2, axis=0)
        variances = np.bincount(map_groups, direct, minlength=group_count).astype(np.float64)
        for group in np.unique(map_groups[self.matrix.any(axis=1)]):
            is_member = map_groups == group
            variances[group] += np.sum((features[:, is_member] @ self.matrix[is_member]) ** 2)
        return variances / (variances.sum() or 1.0)


def multiply_reproducibly(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return float32 `inputs @ weights`, summed in a fixed order; BLAS's depends on the batch."""
    outputs = np.zeros((len(inputs), weights.shape[1]), np.float32)
    _accumulate_products(np.require(inputs, np.float32, ["C", "W"]), weights, outputs)
    return outputs


@jit_kernel
def _accumulate_products(inputs: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> None:
    unrolled_end = len(weights) - len(weights) % 4
    for row in range(len(inputs)):
        values, out = inputs[row], outputs[row]
        for i in range(0, unrolled_end, 4):
            a, b, c, d = values[i], values[i + 1], values[i + 2], values[i + 3]
            w = weights[i : i + 4]
            for j in range(len(out)):
                out[j] += (a * w[0, j] + b * w[1, j]) + (c * w[2, j] + d * w[3, j])
        for i in range(unrolled_end, len(weights)):
            for j in range(len(out)):
                out[j] += values[i] * weights[i, j]


@jit_inline
def _evaluate_table(
    value: float, kind: int, knots: np.ndarray, levels: np.ndarray, unseen: float
) -> float:
    upper, end = 0, len(knots)
    while upper < end:
        middle = (upper + end) // 2
        if knots[middle] <= value:
            upper = middle + 1
        else:
            end = middle
    if kind == LOOKUP:
        return levels[upper - 1] if upper > 0 and knots[upper - 1] == value else unseen
    if upper == 0:
        return levels[0]
    lower = upper - 1
    if upper == len(knots):
        return levels[lower]
    fraction = (value - knots[lower]) / (knots[upper] - knots[lower])
    return levels[lower] + fraction * (levels[upper] - levels[lower])


@jit_kernel
def _transform_rows(
    values: np.ndarray,
    points: np.ndarray,
    n_direct: int,
    columns: np.ndarray,
    kinds: np.ndarray,
    missing: np.ndarray,
    unseen: np.ndarray,
    offsets: np.ndarray,
    knots: np.ndarray,
    levels: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    matrix: np.ndarray,
) -> None:
    for row in range(len(values)):
        projected = points[row, n_direct:]
        output_index = 0
        for i in range(len(columns)):
            feature = values[row, columns[i]]
            if feature != feature:
                feature = missing[i]
            elif kinds[i] != IDENTITY:
                start, stop = offsets[i], offsets[i + 1]
                feature = _evaluate_table(
                    feature, kinds[i], knots[start:stop], levels[start:stop], unseen[i]
                )
            feature -= center[i]
            if scale[i] != 0:
                points[row, output_index] = feature * scale[i]
                output_index += 1
            for component in range(matrix.shape[1]):
                projected[component] += feature * matrix[i, component]
