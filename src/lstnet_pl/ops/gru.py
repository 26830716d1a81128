"""The recurrent op: a GRU over sequences that are gathered from shared frames."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lstnet_pl.ops import gru_kernels
from lstnet_pl.ops.buffers import as_array, empty, kernels_apply, zeros
from lstnet_pl.ops.threads import over_ranges
from lstnet_pl.ops.tiles import LANES, ROWS


def gru(
    inputs: Tensor,
    starts: Tensor,
    steps: range,
    weight: Tensor,
    bias: Tensor,
    state: Tensor | None = None,
    *,
    relu: bool = False,
    every_state: bool = False,
) -> Tensor:
    """Run B sequences, of which sequence b reads `inputs[starts[b] + t]` for each t in `steps`.

    `inputs` (F, 3H) are already projected; `weight` (3H, H) and `bias` (3H,) are `nn.GRU`'s recurrent ones. `state`
    (B, H) is the initial state, zero by default. `relu` replaces the candidate's tanh. Returns the last state (B, H),
    or with `every_state` the one after each step (B, T, H).
    """
    inputs = inputs.to(weight.dtype)  # Autocast may have lowered the projection.
    if state is None:
        state = inputs.new_zeros(starts.shape[0], weight.shape[1])
    if not (kernels_apply(inputs, weight, bias, state) and steps and len(starts)):
        return gru_twin(inputs, starts, steps, weight, bias, state, relu=relu, every_state=every_state)
    _check_bounds(inputs, starts, steps, weight, bias, state)
    taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (inputs, weight, bias, state))
    return _FusedGRU.apply(inputs, weight, bias, state, starts, steps, relu, every_state, taped)


def gathered(frames: Tensor, starts: Tensor, steps: range) -> Tensor:
    """One copy of every sequence, (B, T, ...)."""
    return frames[starts[:, None] + torch.arange(len(steps), device=starts.device) * steps.step + steps.start]


def gru_twin(
    inputs: Tensor,
    starts: Tensor,
    steps: range,
    weight: Tensor,
    bias: Tensor,
    state: Tensor,
    *,
    relu: bool = False,
    every_state: bool = False,
) -> Tensor:
    """`gru` in plain torch."""
    states = [state]
    for step in gathered(inputs, starts, steps).unbind(1):
        x_r, x_z, x_n = step.chunk(3, dim=1)
        h_r, h_z, h_n = F.linear(states[-1], weight, bias).chunk(3, dim=1)
        r, z = torch.sigmoid(x_r + h_r), torch.sigmoid(x_z + h_z)
        n = (torch.relu if relu else torch.tanh)(x_n + r * h_n)
        states.append(n + z * (states[-1] - n))
    return torch.stack(states, dim=1)[:, 1:] if every_state else states[-1]


def _check_bounds(inputs: Tensor, starts: Tensor, steps: range, weight: Tensor, bias: Tensor, state: Tensor) -> None:
    """The kernels check nothing."""
    hidden = weight.shape[1]
    shapes = [tuple(tensor.shape) for tensor in (inputs, weight, bias, state)]
    if shapes != [(len(inputs), 3 * hidden), (3 * hidden, hidden), (3 * hidden,), (len(starts), hidden)]:
        raise ValueError(f"inputs, weight, bias and state have shapes {shapes}; give (F, 3H), (3H, H), (3H,), (B, H)")
    low, high = starts.numpy().min() + min(steps[0], steps[-1]), starts.numpy().max() + max(steps[0], steps[-1])
    if low < 0 or high >= len(inputs):
        raise IndexError(f"the sequences read frames {low} to {high}, but there are {len(inputs)}")


def _blocks(states: Tensor) -> np.ndarray:
    """(B, ..., H) as (blocks, ..., ROWS, P), padded with zeros."""
    batch, *between, hidden = states.shape
    padded = zeros(batch + -batch % ROWS, *between, hidden + -hidden % LANES)
    padded[:batch, ..., :hidden] = states.detach().numpy()
    return np.ascontiguousarray(np.moveaxis(padded.reshape(-1, ROWS, *padded.shape[1:]), 1, -2))


def _unblocked(blocks: np.ndarray, batch: int, hidden: int) -> Tensor:
    """The inverse of `_blocks`, as a copy."""
    rows = np.moveaxis(blocks[..., :hidden], -2, 1).copy()
    return torch.from_numpy(rows.reshape(-1, *rows.shape[2:])[:batch])


def _panels(weight: np.ndarray, depth: int) -> np.ndarray:
    """(3, H across, H down) as (P / LANES, depth, 3, LANES), padded with zeros."""
    panels = zeros(-(-weight.shape[1] // LANES), depth, 3, LANES)
    gru_kernels.fill_panels(weight, panels)
    return panels


class _FusedGRU(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        state: Tensor,
        starts: Tensor,
        steps: range,
        relu: bool,
        every_state: bool,
        taped: bool,
    ) -> Tensor:
        (batch, hidden), count, initial = state.shape, len(steps), _blocks(state)
        blocks, _, padded = initial.shape
        # The last block is filled up with copies of the last sequence, which get no gradient.
        rows = starts.numpy().astype(np.int64)[np.arange(blocks * ROWS).clip(max=batch - 1)]
        offsets = (rows.reshape(blocks, ROWS) + steps.start) * 3 * hidden
        states = empty(blocks, count + 1 if taped or every_state else 2, ROWS, padded)
        states[:, 0] = initial
        gates = empty(blocks, count if taped else 0, padded // LANES, 4, ROWS, LANES)
        panels = _panels(as_array(weight).reshape(3, hidden, hidden), hidden)
        arguments = as_array(inputs), offsets, batch, steps.step, count, panels, as_array(bias), relu, states, gates
        ctx.cost = 3 * batch * count * padded * (hidden + 32)  # The gates cost about as much as 32 more inputs.
        over_ranges(lambda first, last: gru_kernels.forward(first, last, *arguments), blocks, ctx.cost)
        ctx.save_for_backward(weight, *map(torch.from_numpy, (offsets, states, gates)))
        ctx.settings = len(inputs), steps.step, relu, every_state
        return _unblocked(states[:, 1:] if every_state else states[:, count % states.shape[1]], batch, hidden)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, offsets, states, gates = map(as_array, ctx.saved_tensors)
        frames, stride, relu, every_state = ctx.settings
        (blocks, _, _, padded), batch, hidden = states.shape, grad.shape[0], grad.shape[-1]
        d_every = _blocks(grad) if every_state else empty(0, 0, 0, 0)
        d_state = zeros(blocks, ROWS, padded) if every_state else _blocks(grad)
        panels = _panels(weight.reshape(3, hidden, hidden).transpose(0, 2, 1), padded)

        def sums_over(first: int, last: int) -> tuple[np.ndarray, ...]:
            sums = zeros(frames, 3 * hidden), zeros(*panels.shape), zeros(ROWS, padded)
            scratch = empty(padded // LANES, gru_kernels.CHUNK, ROWS, 3, LANES)
            gru_kernels.backward(
                first, last, offsets, stride, panels, relu, states, gates, d_every, d_state, *sums, scratch
            )
            return sums

        totals, *others = over_ranges(sums_over, blocks, ctx.cost)
        for sums in others:
            for total, part in zip(totals, sums):
                total += part
        d_inputs, d_panels, d_candidate = map(torch.from_numpy, totals)
        d_weight = d_panels.permute(2, 0, 3, 1).reshape(3, padded, padded)[:, :hidden, :hidden].reshape(-1, hidden)
        # The reset and update gates add their bias straight to their input.
        d_bias = torch.cat([d_inputs.sum(0)[: 2 * hidden], d_candidate.sum(0)[:hidden]])
        return d_inputs, d_weight, d_bias, _unblocked(d_state, batch, hidden), None, None, None, None, None
