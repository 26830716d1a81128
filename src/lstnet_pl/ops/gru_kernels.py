"""The GRU's recurrence over blocks of ROWS sequences, forward and backward.

The hidden size H is padded with zeros to P, a multiple of LANES. Gates come in torch's order: reset, update, candidate.
"""

from typing import Any

import numpy as np

from lstnet_pl.ops.matmul import three_products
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
def fill_panels(weight: Array, panels: Array) -> None:
    for gate in range(3):
        for across in range(weight.shape[1]):
            source, target = weight[gate, across], panels[across // LANES, :, gate, across % LANES]
            for down in range(len(source)):
                target[down] = source[down]


@kernel
def forward(
    first: int,
    last: int,
    inputs: Array,  # (F, 3H), already projected
    offsets: Array,  # (blocks, ROWS): the element of `inputs` at which each sequence starts
    batch: int,
    stride: int,  # frames per step
    steps: int,
    weight: Array,  # (P / LANES, H, 3, LANES)
    bias: Array,  # (3H,)
    relu: bool,
    states: Array,  # (blocks, S, ROWS, P): state t goes to slot t % S, and slot 0 holds the initial state
    gates: Array,  # (blocks, steps, P / LANES, 4, ROWS, LANES), kept for the backward pass; or empty
) -> None:
    panels, hidden = weight.shape[:2]
    slots, padded, tile = states.shape[1], panels * LANES, ROWS * LANES
    for block in range(first, last):
        rows = offsets[block]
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
                store(states, new + j, padded, LANES, n + z * (load(states, old + j, padded, LANES) - n))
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
    d_every: Array,  # (blocks, steps, ROWS, P): the gradient of every state; or empty
    d_state: Array,  # (blocks, ROWS, P): the last state's gradient, which becomes the initial state's
    d_inputs: Array,  # (F, 3H), added to
    d_weight: Array,  # (P / LANES, P, 3, LANES), added to
    d_bias: Array,  # (ROWS, P), for the candidate, added to
    d_gates: Array,  # (P / LANES, CHUNK, ROWS, 3, LANES), scratch
) -> None:
    steps, panels = gates.shape[1:3]
    hidden, padded, tile = d_inputs.shape[1] // 3, panels * LANES, ROWS * LANES
    for block in range(first, last):
        rows, own = offsets[block], block * ROWS * padded
        negligible = 0.0 if d_every.size else _VANISHED * _peak(d_state[block])
        for stop in range(steps, 0, -CHUNK):
            start = max(stop - CHUNK, 0)
            for t in range(stop - 1, start - 1, -1):
                old = (block * (steps + 1) + t) * ROWS * padded
                for panel in range(panels):
                    j, at = panel * LANES, ((block * steps + t) * panels + panel) * 4 * tile
                    r, z = load(gates, at, LANES, LANES), load(gates, at + tile, LANES, LANES)
                    n, recalled = load(gates, at + 2 * tile, LANES, LANES), load(gates, at + 3 * tile, LANES, LANES)
                    d_h = load(d_state, own + j, padded, LANES)
                    if d_every.size:
                        d_h += load(d_every, (block * steps + t) * ROWS * padded + j, padded, LANES)
                    store(d_state, own + j, padded, LANES, d_h * z)
                    d_n = d_h * (1.0 - z)
                    d_z = d_n * z * (load(states, old + j, padded, LANES) - n)
                    d_n = where_positive(n, d_n) if relu else d_n * (1.0 - n * n)
                    d_recalled = d_n * r
                    d_r = d_recalled * recalled * (1.0 - r)
                    x, live = t * stride * 3 * hidden + j, hidden - j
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
                    accumulate(d_state, own + panel * LANES, padded, LANES, via_r + via_z + via_n)
            old, depth = (block * (steps + 1) + start) * ROWS * padded, (stop - start) * ROWS
            for panel in range(panels):
                for k in range(0, hidden, ROWS):
                    w_r, w_z, w_n = three_products(states, old + k, 1, padded, d_gates, panel * CHUNK * 3 * tile, depth)
                    at = (panel * padded + k) * 3 * LANES
                    accumulate(d_weight, at, 3 * LANES, LANES, w_r)
                    accumulate(d_weight, at + LANES, 3 * LANES, LANES, w_z)
                    accumulate(d_weight, at + 2 * LANES, 3 * LANES, LANES, w_n)
            if negligible > 0 and _peak(d_state[block]) < negligible < np.inf:
                for panel in range(panels):
                    store(d_state, own + panel * LANES, padded, LANES, full(0.0))
                break
