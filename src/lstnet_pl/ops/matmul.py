"""A float32 matrix product on tiles. It reads strided and overlapping rows in place, which BLAS cannot."""

import functools
from typing import Any

import numpy as np

from lstnet_pl.ops.buffers import empty, zeros
from lstnet_pl.ops.threads import inlined, kernel, over_ranges
from lstnet_pl.ops.tiles import LANES, ROWS, at_least, full, load, spread, store, store_transposed

Array = np.ndarray

_WIDTH = 3 * LANES
_DEPTH = 128  # A panel of this many rows stays in the first-level cache,
_HEIGHT = 512  # and this many rows of the left factor in the second.


@inlined
def three_products(a: Array, a_at: int, a_rows: Any, a_step: int, b: Array, b_at: int, depth: int) -> Any:
    """(ROWS, depth) times (depth, 3, LANES), with every sum in a register. An unused result is never computed."""
    first = second = third = full(0.0)
    for k in range(depth):
        column, at = spread(a, a_at + k * a_step, a_rows), b_at + k * _WIDTH
        first += column * load(b, at, 0, LANES)
        second += column * load(b, at + LANES, 0, LANES)
        third += column * load(b, at + 2 * LANES, 0, LANES)
    return first, second, third


@inlined
def pack(panel: Array, to: int, b: Array, at: int, strides: tuple[int, int], depth: int, width: int) -> None:
    """Copy a (depth, width) matrix into rows of 3 * LANES, as `three_products` reads them."""
    deep = wide = 0  # The corner that whole tiles cover.
    if strides[1] == 1:
        deep, wide = depth // ROWS * ROWS, width
        for k in range(0, deep, ROWS):
            for j in range(0, wide, LANES):
                store(
                    panel, to + k * _WIDTH + j, _WIDTH, LANES, load(b, at + k * strides[0] + j, strides[0], width - j)
                )
    elif strides[0] == 1:
        deep, wide = depth // LANES * LANES, width // ROWS * ROWS
        for j in range(0, wide, ROWS):
            for k in range(0, deep, LANES):
                store_transposed(
                    panel, to + k * _WIDTH + j, _WIDTH, load(b, at + k + j * strides[1], strides[1], LANES)
                )
    for j in range(width):
        for k in range(deep if j < wide else 0, depth):
            panel.flat[np.uintp(to + k * _WIDTH + j)] = b[np.uintp(at + k * strides[0] + j * strides[1])]


@inlined
def _emit(out: Array, i: int, j: int, sums: Any, bias: Array, opening: bool, rectify: bool) -> None:
    columns = out.shape[1]
    sums += load(bias, j, 0, columns - j) if opening else load(out, i * columns + j, columns, columns - j)
    store(out, i * columns + j, columns, columns - j, at_least(sums, 0.0) if rectify else sums)


@kernel
def _product(
    rows: tuple[int, int],
    columns: tuple[int, int],
    depths: tuple[int, int],
    a: Array,
    a_strides: tuple[int, int],
    b: Array,
    b_strides: tuple[int, int],
    bias: Array,
    relu: bool,
    out: Array,
    panel: Array,
    offsets: Array,
) -> None:
    for top in range(rows[0], rows[1], _HEIGHT):
        for k in range(depths[0], depths[1], _DEPTH):
            depth, at = min(_DEPTH, depths[1] - k), k * a_strides[1]
            opening, rectify = k == depths[0], relu and k + depth == depths[1]
            for j in range(columns[0], columns[1], _WIDTH):
                width = min(_WIDTH, columns[1] - j)
                pack(panel, 0, b, k * b_strides[0] + j * b_strides[1], b_strides, depth, width)
                for i in range(top, min(top + _HEIGHT, rows[1]), ROWS):
                    for row in range(ROWS):  # Past the end, repeat the last row.
                        offsets[row] = min(i + row, rows[1] - 1) * a_strides[0]
                    if width > 2 * LANES:
                        first, second, third = three_products(a, at, offsets, a_strides[1], panel, 0, depth)
                        _emit(out, i, j + 2 * LANES, third, bias, opening, rectify)
                        _emit(out, i, j + LANES, second, bias, opening, rectify)
                    elif width > LANES:
                        first, second, _ = three_products(a, at, offsets, a_strides[1], panel, 0, depth)
                        _emit(out, i, j + LANES, second, bias, opening, rectify)
                    else:
                        first, _, _ = three_products(a, at, offsets, a_strides[1], panel, 0, depth)
                    _emit(out, i, j, first, bias, opening, rectify)


def _scratch() -> tuple[Array, Array]:
    return zeros(_DEPTH * _WIDTH), np.empty(ROWS, np.int64)


def _flat(matrix: Array) -> tuple[Array, tuple[int, int]]:
    """The memory that a matrix spans, and its strides in elements."""
    down, across = (stride // 4 for stride in matrix.strides)
    span = (matrix.shape[0] - 1) * down + (matrix.shape[1] - 1) * across + 1
    return np.lib.stride_tricks.as_strided(matrix, (span,), (4,)), (down, across)


def matmul(a: Array, b: Array, bias: Array | None = None, relu: bool = False) -> Array:
    """`a @ b + bias`, rectified if `relu`, for non-empty float32 matrices with any non-negative strides."""
    (m, depth), n = a.shape, b.shape[1]
    if b.shape[0] != depth or (bias is not None and bias.shape != (n,)):
        raise ValueError(f"cannot multiply {a.shape} by {b.shape} and add {None if bias is None else bias.shape}")
    factors, cost, height = (*_flat(a), *_flat(b)), m * n * depth, m + -m % ROWS
    added = np.zeros(n, np.float32) if bias is None else bias

    if bias is None and not relu and depth > 8 * max(m, n):  # A weight gradient: each thread takes a part of the sum.

        def partial(first: int, last: int) -> Array:
            sums = empty(height, n)
            _product((0, m), (0, n), (first, last), *factors, added, False, sums, *_scratch())
            return sums[:m]

        return functools.reduce(np.add, over_ranges(partial, depth, cost))

    out, tall = empty(height, n), m >= n

    def part(first: int, last: int) -> None:
        rows = (first * ROWS, min(last * ROWS, m)) if tall else (0, m)
        columns = (0, n) if tall else (first * _WIDTH, min(last * _WIDTH, n))
        _product(rows, columns, (0, depth), *factors, added, relu, out, *_scratch())

    over_ranges(part, height // ROWS if tall else -(-n // _WIDTH), cost)
    return out[:m]
