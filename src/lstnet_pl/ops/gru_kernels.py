"""The GRU's recurrence over blocks of ROWS sequences, forward and backward.

The hidden size H is padded with zeros to P, a multiple of LANES. Gates come in torch's order: reset, update, candidate.
"""

from typing import Any

import numpy as np

from lstnet_pl.ops.matmul import pack, three_products
from lstnet_pl.ops.threads import inlined, kernel
from lstnet_pl.ops.tiles import (
    LANES,
    ROWS,
    accumulate,
    at_least,
    at_most,
    full,
    load,
    spread,
    store,
    two_rows,
    where_positive,
)

Array = np.ndarray

# Steps whose gate gradients are kept, so that they are still in cache for the weight gradient.
CHUNK = 16
# A gradient that has shrunk by the square of float32's precision on its way back can change no sum that it joins.
# Following it further only makes denormals, which some CPUs compute a hundred times more slowly.
_VANISHED = 2.0**-48


@inlined
def _tanh(x: Any) -> Any:
    """A rational minimax fit on [0, 9], with a relative error of 2e-8."""
    x = at_least(at_most(x, 9.0), -9.0)
    u = x * x
    above = (((1.33543738e-8 * u + 2.06088748e-5) * u + 3.49557549e-3) * u + 0.13381015) * u + 1.0
    below = (((7.77644063e-7 * u + 3.28561417e-4) * u + 2.5876934e-2) * u + 0.467143306) * u + 1.0
    return x * above / below


@inlined
def _sigmoid(x: Any) -> Any:
    return 0.5 * _tanh(0.5 * x) + 0.5


@inlined
def _peak(values: Array) -> Any:
    """The largest magnitude, with NaN counted as infinite."""
    peak = np.float32(0.0)
    for row in values:
        for value in row:
            peak = max(peak, abs(value)) if value == value else np.float32(np.inf)
    return peak


@kernel
def fill_panels(weight: Array, hidden: int, strides: tuple[int, int], panels: Array) -> None:
    """Copy each gate's (H, H) matrix, with `strides` down and across, into (P / LANES, depth, 3, LANES)."""
    for panel in range(len(panels)):
        for gate in range(3):
            j, to = panel * LANES, (panel * panels.shape[1] * 3 + gate) * LANES
            pack(panels, to, weight, gate * hidden**2 + j * strides[1], strides, hidden, min(LANES, hidden - j))


@inlined
def _rows(block: int, last: int, size: int, offsets: Array) -> Array:
    """Where a block's rows lie in an array with `size` elements per sequence. Those past `last` fall on it."""
    for row in range(ROWS):
        offsets[row] = min(block * ROWS + row, last) * size
    return offsets


@kernel
def forward(
    first: int,
    last: int,
    inputs: Array,  # (F, 3H), already projected
    offsets: Array,  # (blocks, ROWS): the element of `inputs` at which each sequence starts
    stride: int,  # frames per step
    steps: int,
    weight: Array,  # (P / LANES, H, 3, LANES)
    bias: Array,  # (3H,)
    relu: bool,
    states: Array,  # (blocks, S, ROWS, P): state t goes to slot t % S
    gates: Array,  # (blocks, steps, P / LANES, 4, ROWS, LANES), kept for the backward pass; or empty
    initial: Array,  # (B, H)
    out: Array,  # (B + 1, K, H): the last K states. Rows that fill up a block go to the spare sequence.
    table: Array,  # (ROWS,), scratch
) -> None:
    (panels, hidden), batch, kept = weight.shape[:2], len(initial), out.shape[1]
    slots, padded, tile = states.shape[1], panels * LANES, ROWS * LANES
    for block in range(first, last):
        rows, own = offsets[block], _rows(block, batch - 1, hidden, table)
        for j in range(0, padded, LANES):
            store(states, block * slots * ROWS * padded + j, padded, LANES, load(initial, j, own, hidden - j))
        own = _rows(block, batch, kept * hidden, table)
        for t in range(steps):
            old, new = (block * slots + t % slots) * ROWS * padded, (block * slots + (t + 1) % slots) * ROWS * padded
            for panel in range(panels):
                j = panel * LANES
                x, live = t * stride * 3 * hidden + j, hidden - j
                if batch > 2:
                    r, z, recalled = three_products(states, old, padded, 1, weight, j * hidden * 3, hidden)
                else:
                    r, z, recalled = three_products(states, old, padded, 1, weight, j * hidden * 3, hidden)
                    r, z, recalled = two_rows(r), two_rows(z), two_rows(recalled)
                r = _sigmoid(r + load(bias, j, 0, live) + load(inputs, x, rows, live))
                z = _sigmoid(z + load(bias, hidden + j, 0, live) + load(inputs, x + hidden, rows, live))
                recalled += load(bias, 2 * hidden + j, 0, live)
                n = r * recalled + load(inputs, x + 2 * hidden, rows, live)
                n = at_least(n, 0.0) if relu else _tanh(n)
                state = n + z * (load(states, old + j, padded, LANES) - n)
                store(states, new + j, padded, LANES, state)
                if t >= steps - kept:
                    store(out, (t - steps + kept) * hidden + j, own, live, state)
                if gates.size:
                    at = ((block * steps + t) * panels + panel) * 4 * tile
                    store(gates, at, LANES, LANES, r)
                    store(gates, at + tile, LANES, LANES, z)
                    store(gates, at + 2 * tile, LANES, LANES, n)
                    store(gates, at + 3 * tile, LANES, LANES, recalled)


@kernel
def backward(
    first: int,
    last: int,
    offsets: Array,
    stride: int,
    weight: Array,  # (P / LANES, P, 3, LANES): the outputs of `forward`'s weight run down, and its inputs across
    relu: bool,
    states: Array,
    gates: Array,
    d_out: Array,  # (B, K, H): the gradient of the last K states
    d_initial: Array,  # (B + 1, H), written
    d_inputs: Array,  # (F, 3H), added to
    d_weight: Array,  # (P / LANES, P, 3, LANES), added to
    d_bias: Array,  # (ROWS, P), for the candidate, added to
    d_gates: Array,  # (P / LANES, CHUNK, ROWS, 3, LANES), scratch
    d_state: Array,  # (ROWS, P), scratch
    real: Array,  # (ROWS,), scratch
    table: Array,  # (ROWS,), scratch
) -> None:
    (steps, panels), (batch, kept, hidden) = gates.shape[1:3], d_out.shape
    padded, tile = panels * LANES, ROWS * LANES
    for block in range(first, last):
        rows, own = offsets[block], _rows(block, batch - 1, kept * hidden, table)
        for row in range(ROWS):
            real[row] = block * ROWS + row < batch
        for j in range(0, padded, LANES):
            store(d_state, j, padded, LANES, full(0.0))
        negligible = 0.0 if kept > 1 else _VANISHED * _peak(d_out[block * ROWS : (block + 1) * ROWS, 0])
        for stop in range(steps, 0, -CHUNK):
            start = max(stop - CHUNK, 0)
            for t in range(stop - 1, start - 1, -1):
                old = (block * (steps + 1) + t) * ROWS * padded
                for panel in range(panels):
                    j, at = panel * LANES, ((block * steps + t) * panels + panel) * 4 * tile
                    r, z = load(gates, at, LANES, LANES), load(gates, at + tile, LANES, LANES)
                    n, recalled = load(gates, at + 2 * tile, LANES, LANES), load(gates, at + 3 * tile, LANES, LANES)
                    d_h, live = load(d_state, j, padded, LANES), hidden - j
                    if t >= steps - kept:
                        d_h += where_positive(
                            spread(real, 0, 1), load(d_out, (t - steps + kept) * hidden + j, own, live)
                        )
                    store(d_state, j, padded, LANES, d_h * z)
                    d_n = d_h * (1.0 - z)
                    d_z = d_n * z * (load(states, old + j, padded, LANES) - n)
                    d_n = where_positive(n, d_n) if relu else d_n * (1.0 - n * n)
                    d_recalled = d_n * r
                    d_r = d_recalled * recalled * (1.0 - r)
                    x = t * stride * 3 * hidden + j
                    accumulate(d_inputs, x, rows, live, d_r)
                    accumulate(d_inputs, x + hidden, rows, live, d_z)
                    accumulate(d_inputs, x + 2 * hidden, rows, live, d_n)
                    accumulate(d_bias, j, padded, LANES, d_recalled)
                    at = (panel * CHUNK + t - start) * 3 * tile
                    store(d_gates, at, 3 * LANES, LANES, d_r)
                    store(d_gates, at + LANES, 3 * LANES, LANES, d_z)
                    store(d_gates, at + 2 * LANES, 3 * LANES, LANES, d_recalled)
                for panel in range(panels):
                    via_r = via_z = via_n = full(0.0)
                    for source in range(panels):
                        at, w = (source * CHUNK + t - start) * 3 * tile, (panel * panels + source) * 3 * LANES * LANES
                        for k in range(min(LANES, hidden - source * LANES)):
                            a, b = at + k, w + k * 3 * LANES
                            via_r += spread(d_gates, a, 3 * LANES) * load(weight, b, 0, LANES)
                            via_z += spread(d_gates, a + LANES, 3 * LANES) * load(weight, b + LANES, 0, LANES)
                            via_n += spread(d_gates, a + 2 * LANES, 3 * LANES) * load(weight, b + 2 * LANES, 0, LANES)
                    accumulate(d_state, panel * LANES, padded, LANES, via_r + via_z + via_n)
            old, depth = (block * (steps + 1) + start) * ROWS * padded, (stop - start) * ROWS
            for panel in range(panels):
                for k in range(0, hidden, ROWS):
                    w_r, w_z, w_n = three_products(states, old + k, 1, padded, d_gates, panel * CHUNK * 3 * tile, depth)
                    at = (panel * padded + k) * 3 * LANES
                    accumulate(d_weight, at, 3 * LANES, LANES, w_r)
                    accumulate(d_weight, at + LANES, 3 * LANES, LANES, w_z)
                    accumulate(d_weight, at + 2 * LANES, 3 * LANES, LANES, w_n)
            if negligible > 0 and _peak(d_state) < negligible < np.inf:
                for j in range(0, padded, LANES):
                    store(d_state, j, padded, LANES, full(0.0))
                break
        own = _rows(block, batch, hidden, table)
        for j in range(0, padded, LANES):
            store(d_initial, j, own, hidden - j, load(d_state, j, padded, LANES))
