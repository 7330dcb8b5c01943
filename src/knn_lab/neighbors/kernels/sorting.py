"""Orders candidates canonically, and truncates them at the k-th neighbor or the radius."""

from typing import Any

import numpy as np

from knn_lab.neighbors.graph import TIE_TOLERANCE, NeighborGraph, is_within
from knn_lab.neighbors.kernels.simd import (
    I64,
    IRBuilder,
    IRValue,
    count_trailing_zeros,
    simd_intrinsic,
)
from knn_lab.utils.jit import jit_inline, jit_kernel

RUN_LENGTH = 32  # entries per rank sort; a longer list is first partitioned into such runs
MAX_RUN_LENGTH = 128
LANES = 32
NO_COUNTS = np.empty(0, np.int64)
MAX_KEY_RANGE = 8 << 52  # 8 binary orders of magnitude, in the bits of a float64


def sort_and_truncate(
    candidates: NeighborGraph,
    counts: np.ndarray,
    k: int,
    radius: float,
    remainder_distance: float = np.nan,
) -> NeighborGraph:
    """Sort each query's candidates in place, and keep those within its k-th distance and `radius`.

    Point j counts as `counts[j]` neighbors, or as one if `counts` is empty. No distance may be NaN
    or negative. A query whose k-th distance is not below `remainder_distance` keeps all candidates.
    """
    offsets, points, distances = candidates
    capacity = len(points) + 2 * MAX_RUN_LENGTH
    scratch = np.empty(capacity), *np.empty((3, capacity), np.int64)
    max_cutoff = remainder_distance * (1 - TIE_TOLERANCE) if remainder_distance < np.inf else np.inf
    _sort_and_truncate(
        *candidates, distances.view(np.int64), counts, k, radius, max_cutoff, *scratch
    )
    return NeighborGraph(offsets, points[: offsets[-1]], distances[: offsets[-1]])


@jit_kernel
def _sort_and_truncate(
    offsets: Any, points: Any, distances: Any, distance_bits: Any, counts: Any, k: int,
    radius: float, max_cutoff: float, sorted_distances: Any, sorted_points: Any, keys: Any,
    run_ends: Any,
) -> None:  # fmt: skip
    offset = end = 0
    for query in range(len(offsets) - 1):
        size = offsets[query + 1] - offset
        query_points, query_distances = points[offset:], distances[offset:]
        start, run_ends[0], n_runs = np.int64(0), size, 1  # a stack; the next run is on top
        while n_runs:
            stop = run_ends[n_runs - 1]
            if stop - start > MAX_RUN_LENGTH:
                n_runs += _partition_into_buckets(
                    query_points[start:stop], query_distances[start:],
                    distance_bits[offset + start :], sorted_points[start:],
                    sorted_distances[start:], keys, run_ends[n_runs:], start,
                )  # fmt: skip
            else:
                _rank_sort(
                    query_points, query_distances, start, stop, keys, sorted_points,
                    sorted_distances,
                )  # fmt: skip
                _insertion_sort(sorted_points, sorted_distances, start, stop)
                start, n_runs = stop, n_runs - 1
        cutoff, n_neighbors = radius, 0
        for i in range(size):
            distance, point = sorted_distances[i], sorted_points[i]
            if not is_within(distance, cutoff):
                break
            points[np.uint64(end)], distances[np.uint64(end)] = point, distance
            end += 1
            n_neighbors += counts[np.uint64(point)] if len(counts) else 1
            if n_neighbors >= k and distance < cutoff and distance < max_cutoff:
                cutoff = distance
        offset += size
        offsets[query + 1] = end


@simd_intrinsic()
def _rank_sort(
    builder: IRBuilder, points: IRValue, distances: IRValue, start: IRValue, stop: IRValue,
    keys: IRValue, sorted_points: IRValue, sorted_distances: IRValue,
) -> None:  # fmt: skip
    """Sort by the upper 32 bits of the distance, then the point, by counting the smaller keys."""
    size = stop - start
    with builder.loop(size) as i:
        keys.store((distances.load(start + i).view(I64) & -(1 << 32)) | points.load(start + i), i)
    with builder.loop((size + (LANES - 1)) >> (LANES.bit_length() - 1)) as block:
        block_keys = keys.load(block * LANES, LANES)
        ranks = builder.variable(block_keys.broadcast_like(start))
        with builder.loop(size) as i:
            ranks.store(ranks.load() + (block_keys > keys.load(i)).astype(I64))
        keys.store(ranks.load(), block * LANES + MAX_RUN_LENGTH)
    with builder.loop(size) as i:
        rank = keys.load(i + MAX_RUN_LENGTH)
        sorted_points.store(points.load(start + i), rank)
        sorted_distances.store(distances.load(start + i), rank)


@jit_inline
def _insertion_sort(points: Any, distances: Any, start: int, stop: int) -> None:
    """Order the few distances that differ only in their lower 32 bits."""
    for i in range(start + 1, stop):
        distance, point, j = distances[i], points[i], i
        while j > start and distances[j - 1] > distance:
            distances[j], points[j] = distances[j - 1], points[j - 1]
            j -= 1
        distances[j], points[j] = distance, point


@jit_inline
def _partition_into_buckets(
    points: Any, distances: Any, distance_bits: Any, scratch_points: Any, scratch_distances: Any,
    bucket_offsets: Any, run_ends: Any, offset: int,
) -> int:  # fmt: skip
    """Bucket-sort by distance or, if all are equal, by point, and merge the buckets into runs.

    Write the end of each run but the last to `run_ends`, in descending order. Return their count.
    """
    size, keys = len(points), distance_bits
    low, high = find_min_max(keys, size)
    if low == high:
        keys = points
        low, high = find_min_max(keys, size)
    low, shift = max(low, high - MAX_KEY_RANGE), 0
    while (high - low) >> shift >= size // 2:
        shift += 1
    n_buckets = ((high - low) >> shift) + 1
    for bucket in range(n_buckets):
        bucket_offsets[bucket] = 0
    for i in range(size):
        bucket_offsets[max(keys[i] - low, 0) >> shift] += 1
    n_runs, start, run_end = 0, size, size
    for bucket in range(n_buckets - 1, -1, -1):
        count = bucket_offsets[bucket]
        if count and start < run_end and run_end - start + count > RUN_LENGTH:
            run_ends[n_runs], n_runs, run_end = offset + start, n_runs + 1, start
        start -= count
        bucket_offsets[bucket] = start
    for i in range(size):
        bucket = max(keys[i] - low, 0) >> shift
        j = np.uint64(bucket_offsets[bucket])
        scratch_points[j], scratch_distances[j] = points[i], distances[i]
        bucket_offsets[bucket] += 1
    for i in range(size):
        points[i], distances[i] = scratch_points[i], scratch_distances[i]
    return n_runs


@jit_inline
def find_min_max(keys: Any, size: int) -> tuple[int, int]:
    low = high = keys[0]
    for i in range(size):
        low, high = min(low, keys[i]), max(high, keys[i])
    return low, high


def filter_in_point_order(candidates: NeighborGraph, n_points: int, radius: float) -> NeighborGraph:
    """Keep each query's candidates within `radius`, in place and in ascending order of point."""
    bitmaps = (np.zeros((n_points >> shift) + 1, np.int64) for shift in (6, 12))
    _filter_in_point_order(*candidates, radius, np.empty(n_points), *bitmaps)
    offsets, points, distances = candidates
    return NeighborGraph(offsets, points[: offsets[-1]], distances[: offsets[-1]])


@jit_kernel
def _filter_in_point_order(
    offsets: Any, points: Any, distances: Any, radius: float, distance_of_point: Any,
    point_bitmap: Any, word_bitmap: Any,
) -> None:  # fmt: skip
    """Scatter into a bitmap of points, whose nonzero words are marked in a second bitmap."""
    start = end = 0
    for query in range(len(offsets) - 1):
        for i in range(np.uint64(start), np.uint64(offsets[query + 1])):
            if is_within(distances[i], radius):
                point = points[i]
                distance_of_point[np.uint64(point)] = distances[i]
                point_bitmap[np.uint64(point >> 6)] |= 1 << (point & 63)
                word_bitmap[np.uint64(point >> 12)] |= 1 << (point >> 6 & 63)
        for group in range(len(word_bitmap)):
            while word_bitmap[group]:
                word = group << 6 | count_trailing_zeros(word_bitmap[group])
                bits, point_bitmap[word] = point_bitmap[word], 0
                word_bitmap[group] &= word_bitmap[group] - 1
                while bits:
                    point = word << 6 | count_trailing_zeros(bits)
                    points[np.uint64(end)] = point
                    distances[np.uint64(end)] = distance_of_point[np.uint64(point)]
                    bits, end = bits & (bits - 1), end + 1
        start, offsets[query + 1] = offsets[query + 1], end
