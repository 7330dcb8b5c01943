"""Expands a graph of unique points to training rows, ordered by distance, then by row."""

from typing import Any

import numpy as np

from knn_lab.neighbors.deduplication import UniqueRows
from knn_lab.neighbors.graph import REMAINDER, NeighborGraph
from knn_lab.neighbors.kernels.sorting import NO_COUNTS, sort_and_truncate
from knn_lab.utils.jit import jit_inline, jit_kernel
from knn_lab.utils.threads import map_in_threads


@jit_kernel
def write_nearest_rows(
    graph: NeighborGraph, query_ids: Any, unique: UniqueRows, exclude_self: bool, distances: Any,
    rows: Any,
) -> None:  # fmt: skip
    """Fill `distances[query_ids]` and `rows[query_ids]`. Undefined distances come last, as NaN."""
    for i in range(len(query_ids)):
        query, start, stop = query_ids[i], graph.offsets[i], graph.offsets[i + 1]
        out, excluded = (distances[query], rows[query]), query if exclude_self else -1
        size = np.int64(0)  # a literal would compile `_insert_rows` a second time
        for entry in range(start, stop + 1):
            point, distance = REMAINDER, np.nan
            if entry < stop:
                point, distance = graph.points[np.uint64(entry)], graph.distances[np.uint64(entry)]
            if point != REMAINDER:
                size = _insert_rows(point, distance, unique, excluded, out, size)
                continue
            row = 0
            while size < rows.shape[1] and row < len(unique.rows):
                is_listed = row == excluded
                for other in range(np.uint64(start), np.uint64(stop)):
                    is_listed |= graph.points[other] == unique.point_of_row[row]
                distances[query, size], rows[query, size] = distance, row
                size, row = size + (not is_listed), row + 1


@jit_inline
def _insert_rows(
    point: int, distance: float, unique: UniqueRows, excluded: int, out: Any, size: int
) -> int:
    """Insert a point's rows into the `size` sorted neighbors in `out`. Return the new size."""
    (distances, rows), k = out, len(out[1])
    has_duplicates, start, stop = len(unique.counts) < len(unique.rows), point, point + 1
    if has_duplicates:
        start, stop = unique.row_offsets[point], unique.row_offsets[point + 1]
    for i in range(start, stop):
        row = unique.rows[i] if has_duplicates else i
        if row == excluded:
            continue
        rank = size
        while rank and (distances[rank - 1] == distance) & (rows[rank - 1] > row):
            if rank < k:
                distances[rank], rows[rank] = distance, rows[rank - 1]
            rank -= 1
        if rank == k:
            break
        distances[rank], rows[rank] = distance, row
        size = min(size + 1, k)
    return size


def expand_duplicates(graph: NeighborGraph, unique: UniqueRows) -> NeighborGraph:
    """Return the graph with one entry for each row of each point."""
    if len(unique.counts) == len(unique.rows):
        return graph
    counts = unique.counts[graph.points]
    starts = np.cumulative_sum(counts, include_initial=True)
    shifts = np.repeat(unique.row_offsets[graph.points] - starts[:-1], counts)
    rows = unique.rows[shifts + np.arange(starts[-1])]
    graph = NeighborGraph(starts[graph.offsets], rows, np.repeat(graph.distances, counts))
    return sort_and_truncate(graph, NO_COUNTS, len(unique.rows), np.inf)


def concatenate_chunks(
    chunks: list[tuple[np.ndarray, NeighborGraph]], n_jobs: int | None
) -> NeighborGraph:
    """Merge (query_ids, graph) pairs into one graph in query order."""
    sizes = np.zeros(sum(len(query_ids) for query_ids, _ in chunks), np.int64)
    for query_ids, graph in chunks:
        sizes[query_ids] = np.diff(graph.offsets)
    offsets = np.cumulative_sum(sizes, include_initial=True)
    result = NeighborGraph(offsets, np.empty(offsets[-1], np.int64), np.empty(offsets[-1]))
    map_in_threads(lambda chunk: _copy_chunk(*chunk, result), chunks, n_jobs)
    return result


@jit_kernel
def _copy_chunk(query_ids: Any, chunk: NeighborGraph, out: NeighborGraph) -> None:
    for i in range(len(query_ids)):
        shift = np.uint64(out.offsets[query_ids[i]] - chunk.offsets[i])
        for entry in range(np.uint64(chunk.offsets[i]), np.uint64(chunk.offsets[i + 1])):
            out.points[entry + shift] = chunk.points[entry]
            out.distances[entry + shift] = chunk.distances[entry]
