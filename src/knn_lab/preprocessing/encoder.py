"""Encodes typed column blocks as one numeric matrix, which the scalers and learners read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

from knn_lab.data.blocks import ColumnBlocks
from knn_lab.data.schema import Schema
from knn_lab.data.validation.missing_codes import find_missing_codes
from knn_lab.preprocessing import dates
from knn_lab.preprocessing.base import Arrays, add_prefix, select_prefix
from knn_lab.preprocessing.text import TextEncoder
from knn_lab.preprocessing.transform import multiply_reproducibly

MAX_VECTOR_COMPONENTS = 256
MIN_CODE_GAP = 0.3  # as a fraction of a column's range; columns without such a gap are skipped
_PAIR_DTYPES = {"missing_codes": np.float64, "calendar": np.int64, "last_dates": np.float64}


@dataclass(frozen=True, eq=False)
class BlockEncoder:
    """Its output columns are the scalars, the calendar features, the texts and the vectors.

    Parameters
    ----------
    categorical : ndarray of shape (n_scalar_columns,)
        Whether each scalar column holds category codes.
    missing_codes : ndarray of shape (n_codes, 2)
        Pairs of a scalar column and an isolated extreme value, such as -999, that becomes NaN.
    calendar : ndarray of shape (n_calendar_features, 2)
        Pairs of a date column and a feature of `knn_lab.preprocessing.dates`.
    last_dates : ndarray of shape (n_dates, 2)
        Pairs of a date column and its latest training value, after which the trend is constant.
    texts : tuple of TextEncoder
    vectors : tuple of ndarray of shape (dimension, n_components)
        Each vector column's principal axes. With 0 components, the vector is used unchanged.
    """

    categorical: np.ndarray
    missing_codes: np.ndarray
    calendar: np.ndarray
    last_dates: np.ndarray
    texts: tuple[TextEncoder, ...] = ()
    vectors: tuple[np.ndarray, ...] = ()

    @classmethod
    def fit(cls, schema: Schema, scalars: np.ndarray, sample: ColumnBlocks, seed: int) -> Self:
        """Fit to the `scalars` of all training rows, and to the texts and vectors of a `sample`."""
        calendar, last_dates = [], []
        for index, column in enumerate(schema.scalar_columns):
            if column.type == "date":
                features = dates.select_calendar_features(scalars[:, index], column.resolution)
                calendar += [(index, feature) for feature in features]
                last_dates.append((index, np.fmax.reduce(scalars[:, index])))
        is_number = np.array([column.type == "number" for column in schema.scalar_columns], bool)
        return cls(
            schema.categorical,
            np.array(list(_iterate_missing_codes(scalars, is_number)), float).reshape(-1, 2),
            np.array(calendar, np.int64).reshape(-1, 2),
            np.array(last_dates, float).reshape(-1, 2),
            tuple(TextEncoder.fit(texts, seed) for texts in sample.texts),
            tuple(_fit_principal_axes(vectors, seed) for vectors in sample.vectors),
        )

    def copy_without_rescaling(self) -> Self:
        """Return the encoder that leaves missing-value codes and vectors unchanged."""
        vectors = tuple(axes[:, :0] for axes in self.vectors)
        return replace(self, missing_codes=self.missing_codes[:0], vectors=vectors)

    @property
    def scalar_count(self) -> int:
        """The number of leading output columns that belong to no text or vector."""
        return len(self.categorical) + len(self.calendar)

    @property
    def column_count(self) -> int:
        """The number of schema columns."""
        return len(self.categorical) + len(self.texts) + len(self.vectors)

    @cached_property
    def source_columns(self) -> np.ndarray:
        """The schema column of each output column."""
        widths = [text.components.shape[1] for text in self.texts]
        widths += [axes.shape[1] or len(axes) for axes in self.vectors]
        blocks = np.repeat(np.arange(len(self.categorical), self.column_count), widths)
        return np.concatenate([np.arange(len(self.categorical)), self.calendar[:, 0], blocks])

    @cached_property
    def is_categorical(self) -> np.ndarray:
        """Whether each output column holds category codes."""
        mask = np.append(self.categorical, np.isin(self.calendar[:, 1], dates.CATEGORICAL_FEATURES))
        return np.pad(mask, (0, len(self.source_columns) - len(mask)))

    def encode_scalars(self, scalars: np.ndarray) -> np.ndarray:
        """Return the first `scalar_count` output columns."""
        if not len(self.last_dates) and not len(self.missing_codes):
            return scalars
        features = [dates.compute_calendar_feature(scalars[:, i], f) for i, f in self.calendar]
        encoded = np.column_stack([scalars, *features])
        columns = self.last_dates[:, 0].astype(np.int64)
        encoded[:, columns] = np.minimum(scalars[:, columns], self.last_dates[:, 1])
        columns = self.missing_codes[:, 0].astype(np.int64)
        rows, codes = np.nonzero(scalars[:, columns] == self.missing_codes[:, 1])
        encoded[rows, columns[codes]] = np.nan
        return encoded

    def encode_chunks(self, blocks: ColumnBlocks, chunk_size: int) -> Iterator[np.ndarray]:
        """Yield the float64 output for `chunk_size` rows at a time; at least one chunk."""
        widths = [blocks.scalars.shape[1], len(blocks.texts), *(v.shape[1] for v in blocks.vectors)]
        expected = [len(self.categorical), len(self.texts), *map(len, self.vectors)]
        if widths != expected:
            raise ValueError(
                f"Expected {expected} as the numbers of scalars and texts and the vector "
                f"dimensions, got {widths}."
            )
        texts = [text.encode(values) for text, values in zip(self.texts, blocks.texts, strict=True)]
        for start in range(0, max(1, len(blocks)), chunk_size):
            rows = slice(start, start + chunk_size)
            parts = [self.encode_scalars(blocks.scalars[rows]), *(text[rows] for text in texts)]
            for axes, vectors in zip(self.vectors, blocks.vectors, strict=True):
                chunk = vectors[rows]
                parts.append(multiply_reproducibly(chunk, axes) if axes.size else chunk)
            yield np.hstack(parts) if len(parts) > 1 else parts[0]

    def encode(self, blocks: ColumnBlocks) -> np.ndarray:
        """Return the float64 output for all rows."""
        return next(self.encode_chunks(blocks, max(1, len(blocks))))

    def to_arrays(self) -> Arrays:
        """Return the arrays that `from_arrays` takes."""
        arrays = {name: getattr(self, name) for name in ("categorical", *_PAIR_DTYPES)}
        for index, text in enumerate(self.texts):
            arrays |= add_prefix(f"text{index}", text.to_arrays())
        return arrays | {f"vector{index}": axes for index, axes in enumerate(self.vectors)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Load and validate an encoder."""
        text_count = sum(name.endswith(".terms") for name in arrays)
        vector_count = sum(name.startswith("vector") for name in arrays)
        pairs = [arrays[name].astype(dtype).reshape(-1, 2) for name, dtype in _PAIR_DTYPES.items()]
        missing_codes, calendar, last_dates = pairs
        encoder = cls(
            arrays["categorical"].astype(bool),
            missing_codes,
            calendar,
            last_dates,
            tuple(
                TextEncoder.from_arrays(select_prefix(f"text{index}", arrays))
                for index in range(text_count)
            ),
            tuple(np.array(arrays[f"vector{index}"], np.float32) for index in range(vector_count)),
        )
        columns = np.concatenate(pairs)[:, 0]
        if not np.isin(columns, np.arange(len(encoder.categorical))).all():
            raise ValueError(f"Encoder columns must be in [0, {len(encoder.categorical)}).")
        if any(axes.ndim != 2 for axes in encoder.vectors):
            raise ValueError("The principal axes of a vector column must be a matrix.")
        return encoder


def _iterate_missing_codes(scalars: np.ndarray, is_number: np.ndarray) -> Iterator[tuple]:
    columns = np.flatnonzero(is_number)
    for chunk in np.array_split(columns, 1 + len(columns) * len(scalars) // 2**20):
        values = np.sort(scalars[:, chunk].T)
        gaps = np.fmax.reduce(np.diff(values), axis=1, initial=0)
        ranges = np.fmax.reduce(values, axis=1) - values[:, 0]
        for index in np.flatnonzero((gaps > MIN_CODE_GAP * ranges) | (values[:, 0] <= -99)):
            levels = np.unique(values[index][~np.isnan(values[index])])
            yield from ((chunk[index], code) for code in find_missing_codes(levels))


def _fit_principal_axes(vectors: np.ndarray, seed: int) -> np.ndarray:
    observed = vectors[~np.isnan(vectors[:, 0])]
    if vectors.shape[1] <= MAX_VECTOR_COMPONENTS or not len(observed):
        return np.empty((vectors.shape[1], 0), np.float32)
    centered = observed - observed.mean(axis=0)
    axes = randomized_svd(centered, MAX_VECTOR_COMPONENTS, n_iter=2, random_state=seed)[2]
    return np.ascontiguousarray(axes.T)
