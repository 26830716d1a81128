"""The recurrent op: a GRU over sequences that are gathered from shared frames."""

from functools import cache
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

# The widest state whose recurrent weights fit the registers of one GPU multiprocessor.
_MOST_IN_REGISTERS = 128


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
    fused = _fused(inputs, weight, bias, state)
    if not (fused and steps and len(starts)):
        return gru_twin(inputs, starts, steps, weight, bias, state, relu=relu, every_state=every_state)
    _check_bounds(inputs, starts, steps, weight, bias, state)
    taped = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (inputs, weight, bias, state))
    return fused.apply(inputs, weight, bias, state, starts.to(inputs.device), steps, relu, every_state, taped)


def cudnn_is_faster(weight: Tensor, relu: bool) -> bool:
    """Whether a GRU with this recurrent weight should run on cuDNN, since `gru` would take it step by step."""
    return weight.is_cuda and not relu and _fused(weight, weight) is None


def _fused(inputs: Tensor, weight: Tensor, *others: Tensor) -> Any:
    """The autograd function whose kernels serve these tensors, if any."""
    if kernels_apply(inputs, weight, *others):
        return _FusedGRU
    fits = weight.shape[1] <= _MOST_IN_REGISTERS and kernels_apply(inputs, weight, *others, on="cuda")
    return _triton_gru() if fits else None


@cache
def _triton_gru() -> Any:
    """Triton comes with torch's CUDA builds for Linux alone, and needs a C compiler to reach the driver."""
    try:
        from triton.runtime import driver

        supported = driver.active.get_current_target().arch >= 80
    except Exception:
        return None
    from lstnet_pl.ops.gru_triton import TritonGRU

    return TritonGRU if supported else None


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
    hidden = weight.shape[1]
    shapes = [tuple(tensor.shape) for tensor in (inputs, weight, bias, state)]
    if shapes != [(len(inputs), 3 * hidden), (3 * hidden, hidden), (3 * hidden,), (len(starts), hidden)]:
        raise ValueError(f"inputs, weight, bias and state have shapes {shapes}; give (F, 3H), (3H, H), (3H,), (B, H)")
    if inputs.is_cuda:  # That kernel guards its own reads.
        return
    low, high = starts.numpy().min() + min(steps[0], steps[-1]), starts.numpy().max() + max(steps[0], steps[-1])
    if low < 0 or high >= len(inputs):
        raise IndexError(f"the sequences read frames {low} to {high}, but there are {len(inputs)}")


def _panels(weight: Tensor, depth: int, strides: tuple[int, int]) -> np.ndarray:
    panels = zeros(-(-weight.shape[1] // LANES), depth, 3, LANES)
    gru_kernels.fill_panels(as_array(weight).reshape(-1), weight.shape[1], strides, panels)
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
        (batch, hidden), count = state.shape, len(steps)
        blocks, padded = -(-batch // ROWS), hidden + -hidden % LANES
        # The last block is filled up with copies of the last sequence, which get no gradient.
        rows = starts.numpy().take(np.arange(blocks * ROWS).reshape(blocks, ROWS), mode="clip").astype(np.int64)
        offsets, out = (rows + steps.start) * (3 * hidden), empty(batch + 1, count if every_state else 1, hidden)
        states = empty(blocks, count + 1 if taped else 2, ROWS, padded)
        gates = empty(blocks, count if taped else 0, padded // LANES, 4, ROWS, LANES)
        given = as_array(inputs), offsets, steps.step, count, _panels(weight, hidden, (1, hidden)), as_array(bias), relu
        arguments = *given, states, gates, as_array(state), out
        ctx.cost = 3 * batch * count * padded * (hidden + 32)  # The gates cost about as much as 32 more inputs.
        over_ranges(
            lambda first, last: gru_kernels.forward(first, last, *arguments, np.empty(ROWS, np.int64)), blocks, ctx.cost
        )
        ctx.save_for_backward(weight, *map(torch.from_numpy, (offsets, states, gates)))
        ctx.settings = len(inputs), steps.step, relu
        return torch.from_numpy(out[:batch] if every_state else out[:batch, 0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, *tape = ctx.saved_tensors
        (offsets, states, gates), (frames, stride, relu) = map(as_array, tape), ctx.settings
        (blocks, _, _, padded), batch, hidden = states.shape, grad.shape[0], grad.shape[-1]
        panels, d_initial = _panels(weight, padded, (hidden, 1)), empty(batch + 1, hidden)
        given = offsets, stride, panels, relu, states, gates, as_array(grad).reshape(batch, -1, hidden), d_initial

        def sums_over(first: int, last: int) -> tuple[np.ndarray, ...]:
            sums = zeros(frames, 3 * hidden), zeros(*panels.shape), zeros(ROWS, padded)
            scratch = empty(padded // LANES, gru_kernels.CHUNK, ROWS, 3, LANES), empty(ROWS, padded), empty(ROWS)
            gru_kernels.backward(first, last, *given, *sums, *scratch, np.empty(ROWS, np.int64))
            return sums

        totals, *others = over_ranges(sums_over, blocks, ctx.cost)
        for sums in others:
            for total, part in zip(totals, sums):
                total += part
        d_inputs, d_panels, d_candidate = map(torch.from_numpy, totals)
        d_weight = d_panels.permute(2, 0, 3, 1).reshape(3, padded, padded)[:, :hidden, :hidden].reshape(-1, hidden)
        # The reset and update gates add their bias straight to their input.
        d_bias = torch.cat([d_inputs.sum(0)[: 2 * hidden], d_candidate.sum(0)[:hidden]])
        return d_inputs, d_weight, d_bias, torch.from_numpy(d_initial[:batch]), None, None, None, None, None
