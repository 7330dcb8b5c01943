"""SIMD routines for the small dense systems of a local linear fit.

Matrices are row-major float64 arrays whose rows are `stride` elements apart. `stride` and the row
capacity are multiples of `TILE_COLUMNS`, because the routines process whole tiles, padding
included. Every sum runs in index order without fused multiply-adds, so the result depends neither
on the CPU nor on the lane.
"""

from knn_lab.neighbors.kernels.simd import F64, IRBuilder, IRValue, simd_intrinsic

LANES = 4  # systems that are solved at once; they differ in their diagonal
TILE_ROWS, TILE_COLUMNS = 4, 8


def _count_tiles(length: IRValue, tile_size: int) -> IRValue:
    return (length + (tile_size - 1)) >> (tile_size.bit_length() - 1)


@simd_intrinsic()
def scale_vector(
    builder: IRBuilder, vector: IRValue, scale: IRValue, size: IRValue, out: IRValue
) -> None:
    """Set `out[:size] = scale * vector[:size]`."""
    with builder.loop(_count_tiles(size, TILE_COLUMNS)) as tile:
        start = tile * TILE_COLUMNS
        out.store(vector.load(start, TILE_COLUMNS) * scale, start)


@simd_intrinsic()
def sum_outer_products(
    builder: IRBuilder, vectors: IRValue, vector_count: IRValue, first_row: IRValue,
    stop_row: IRValue, stride: IRValue, out: IRValue,
) -> None:  # fmt: skip
    """Set the lower triangle of `out[first_row:stop_row]` to that of `vectors.T @ vectors`."""
    first_row = first_row & -TILE_ROWS
    zero = builder.constant(0.0, F64, TILE_COLUMNS)
    with builder.loop(_count_tiles(stop_row - first_row, TILE_ROWS)) as row_tile:
        row = first_row + row_tile * TILE_ROWS
        with builder.loop(_count_tiles(row + TILE_ROWS, TILE_COLUMNS)) as column_tile:
            column = column_tile * TILE_COLUMNS
            sums = [builder.variable(zero) for _ in range(TILE_ROWS)]
            with builder.loop(vector_count) as v:
                right = vectors.load(v * stride + column, TILE_COLUMNS)
                for i, total in enumerate(sums):
                    total.store(total.load() + right * vectors.load(v * stride + row + i))
            for i, total in enumerate(sums):
                out.store(total.load(), (row + i) * stride + column)


@simd_intrinsic()
def solve_shifted(
    builder: IRBuilder, matrix: IRValue, shifts: IRValue, right_side: IRValue, size: IRValue,
    stride: IRValue, factor: IRValue, solution: IRValue,
) -> None:  # fmt: skip
    """Solve `(matrix + diag(shifts[:, lane])) @ solution[:, lane] = right_side` by Cholesky.

    `matrix` is a lower triangle, and `shifts` and `solution` have shape (size, LANES). A shift may
    be infinite. `factor` is scratch space of shape (size + TILE_ROWS, size, LANES).
    """

    def locate(row: IRValue, column: IRValue) -> IRValue:
        return (row * size + column) * LANES

    # The right side is row `size` of the factor, which makes the forward substitution implicit.
    with builder.loop(size) as row:
        with builder.loop(row) as column:
            factor.store(matrix.load(row * stride + column).broadcast(LANES), locate(row, column))
        diagonal = shifts.load(row * LANES, LANES) + matrix.load(row * stride + row)
        factor.store(diagonal, locate(row, row))
        factor.store(right_side.load(row).broadcast(LANES), locate(size, row))

    one = builder.constant(1.0, F64, LANES)
    inverse_pivot = builder.variable(one)
    with builder.loop(size) as column:
        with builder.loop(_count_tiles(size + 1 - column, TILE_ROWS)) as tile:
            rows = [column + tile * TILE_ROWS + i for i in range(TILE_ROWS)]
            sums = [builder.variable(factor.load(locate(row, column), LANES)) for row in rows]
            with builder.loop(column) as inner:
                pivot_row = factor.load(locate(column, inner), LANES)
                for row, total in zip(rows, sums, strict=True):
                    total.store(total.load() - pivot_row * factor.load(locate(row, inner), LANES))
            with builder.if_then(tile.equals(0)):
                inverse_pivot.store(one / sums[0].load().call("sqrt"))
            for row, total in zip(rows, sums, strict=True):
                factor.store(total.load() * inverse_pivot.load(), locate(row, column))
        factor.store(inverse_pivot.load(), locate(column, column))

    with builder.loop(size) as step:
        row = size - step - 1
        value = factor.load(locate(size, row), LANES) * factor.load(locate(row, row), LANES)
        solution.store(value, row * LANES)
        with builder.loop(row) as column:
            product = value * factor.load(locate(row, column), LANES)
            factor.store(factor.load(locate(size, column), LANES) - product, locate(size, column))


@simd_intrinsic()
def compute_residuals(
    builder: IRBuilder, matrix: IRValue, row_count: IRValue, size: IRValue, stride: IRValue,
    solution: IRValue, out: IRValue,
) -> None:  # fmt: skip
    """Set `out = 1 - matrix[:row_count, :size] @ solution`, of shape (row_count, LANES)."""
    with builder.loop(_count_tiles(row_count, TILE_ROWS)) as tile:
        rows = [tile * TILE_ROWS + i for i in range(TILE_ROWS)]
        sums = [builder.variable(builder.constant(1.0, F64, LANES)) for _ in rows]
        with builder.loop(size) as column:
            value = solution.load(column * LANES, LANES)
            for row, total in zip(rows, sums, strict=True):
                total.store(total.load() - value * matrix.load(row * stride + column))
        for row, total in zip(rows, sums, strict=True):
            out.store(total.load(), row * LANES)
