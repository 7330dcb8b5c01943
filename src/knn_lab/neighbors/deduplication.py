"""Groups identical training rows into unique points, like `np.unique` but by hashing."""

from typing import Any, NamedTuple

import numpy as np

from knn_lab.utils.jit import jit_kernel
from knn_lab.utils.threads import map_in_slices


class UniqueRows(NamedTuple):
    """Point j has the rows `rows[row_offsets[j]:row_offsets[j + 1]]`, in ascending order."""

    point_of_row: np.ndarray  # int64 (n_rows,)
    counts: np.ndarray  # int64 (n_points,)
    row_offsets: np.ndarray  # int64 (n_points + 1,)
    rows: np.ndarray  # int64 (n_rows,)


def make_identity_mapping(n_rows: int) -> UniqueRows:
    """Return the mapping in which row i is point i."""
    indices = np.arange(n_rows + 1)
    return UniqueRows(indices[:-1], np.ones(n_rows, np.int64), indices, indices[:-1])


def find_unique_rows(X: Any, n_jobs: int | None) -> UniqueRows:
    """Number the unique rows of a float array or a canonical CSR array by first occurrence."""
    n_rows = X.shape[0]
    if isinstance(X, np.ndarray):
        values, offsets = X.ravel(), np.arange(0, X.size + 1, X.shape[1])
    else:
        values = np.column_stack([X.indices, X.data]).ravel()
        offsets = 2 * X.indptr.astype(np.int64)
    point_of_row, hashes = np.empty(n_rows, np.int64), np.empty(n_rows, np.uint32)

    def hash_range(rows: slice) -> None:
        _hash_rows(values, offsets[rows.start :], hashes[rows])

    map_in_slices(hash_range, n_rows, 3 + len(values) / n_rows / 2, n_jobs)
    hash_table = np.full(2 << n_rows.bit_length(), -1, np.int32)
    if _assign_points(values, offsets, hashes, hash_table, point_of_row) == n_rows:
        return make_identity_mapping(n_rows)
    counts = np.bincount(point_of_row)
    rows = np.sort(point_of_row << 32 | np.arange(n_rows)) & 0xFFFFFFFF
    return UniqueRows(point_of_row, counts, np.cumulative_sum(counts, include_initial=True), rows)


@jit_kernel
def _hash_rows(values: Any, offsets: Any, hashes: Any) -> None:
    multiplier, shift = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    for row in range(len(hashes)):
        total, salt = np.uint64(0), multiplier
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            bits = np.float64(values[i] + 0.0).view(np.uint64)  # adding zero turns -0.0 into 0.0
            bits = (bits ^ (bits >> shift) ^ salt) * multiplier
            total += bits ^ (bits >> shift)
            salt += multiplier
        hashes[row] = total * multiplier >> shift


@jit_kernel
def _assign_points(
    values: Any, offsets: Any, hashes: Any, hash_table: Any, point_of_row: Any
) -> int:
    """Fill `point_of_row` and return the point count. `hash_table` uses linear probing."""
    n_points, mask = 0, len(hash_table) - 1
    for row in range(len(hashes)):
        slot, size = np.int64(hashes[row]) & mask, offsets[row + 1] - offsets[row]
        while hash_table[slot] >= 0:
            other = hash_table[slot]
            if hashes[other] == hashes[row] and offsets[other + 1] - offsets[other] == size:
                n_equal = 0
                for j in range(size):
                    a, b = values[offsets[row] + j], values[offsets[other] + j]
                    n_equal += (a == b) | ((a != a) & (b != b))
                if n_equal == size:
                    break
            slot = (slot + 1) & mask
        if hash_table[slot] >= 0:
            point_of_row[row] = point_of_row[hash_table[slot]]
        else:
            hash_table[slot], point_of_row[row] = row, n_points
            n_points += 1
    return n_points
