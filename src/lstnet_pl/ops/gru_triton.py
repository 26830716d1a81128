"""The GRU on CUDA. One program runs one whole sequence, with the recurrent weights held in its registers.

A product with the weights sums down their rows, since a warp lies along a row and sums across a warp are slow.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable


@triton.jit
def _thirds(at: tl.tensor, apart: tl.tensor, mask: tl.tensor) -> Any:
    return tl.load(at, mask, 0.0), tl.load(at + apart, mask, 0.0), tl.load(at + 2 * apart, mask, 0.0)


@triton.jit
def _squares(weight: tl.tensor, WIDTH: tl.constexpr) -> Any:
    at = weight + tl.arange(0, WIDTH)[:, None] * WIDTH + tl.arange(0, WIDTH)
    return tl.load(at), tl.load(at + WIDTH * WIDTH), tl.load(at + 2 * WIDTH * WIDTH)


@triton.jit(do_not_specialize=["frames", "first", "stride", "count"])
def _forward(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    initial: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    before: tl.tensor,
    gates: tl.tensor,
    frames: tl.tensor,
    first: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    H: tl.constexpr,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    EVERY_STATE: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real, start = unit < H, tl.load(starts + sequence) + first
    w_r, w_z, w_n = _squares(weight, WIDTH)
    h = tl.load(initial + sequence * H + unit, real, 0.0)
    for step in range(count):
        frame, row = start + step * stride, sequence * count + step
        # Checking on the host would wait for the device, so a frame that does not exist reads as NaN.
        exists = (frame >= 0) & (frame < frames)
        x_r, x_z, x_n = _thirds(inputs + frame * 3 * H + unit, H, real & exists)
        b_r, b_z, b_n = _thirds(bias + unit, H, real)
        r = tl.sigmoid(tl.sum(w_r * h[:, None], 0) + b_r + x_r)
        z = tl.sigmoid(tl.sum(w_z * h[:, None], 0) + b_z + x_z)
        h_n = tl.sum(w_n * h[:, None], 0) + b_n
        n = tl.where(exists, x_n + r * h_n, float("nan"))
        n = tl.where(n < 0, 0.0, n) if RELU else 2 * tl.sigmoid(2 * n) - 1
        if gates is not None:
            at = gates + row * 4 * H + unit
            tl.store(at, r, real)
            tl.store(at + H, z, real)
            tl.store(at + 2 * H, n, real)
            tl.store(at + 3 * H, h_n, real)
            tl.store(before + row * H + unit, h, real)
        h = n + z * (h - n)
        if EVERY_STATE:
            tl.store(out + row * H + unit, h, real)
    if not EVERY_STATE:
        tl.store(out + sequence * H + unit, h, real)


@triton.jit(do_not_specialize=["count"])
def _backward(
    grad: tl.tensor,
    weight: tl.tensor,
    before: tl.tensor,
    gates: tl.tensor,
    d_read: tl.tensor,
    d_products: tl.tensor,
    d_initial: tl.tensor,
    count: tl.tensor,
    H: tl.constexpr,
    WIDTH: tl.constexpr,
    RELU: tl.constexpr,
    EVERY_STATE: tl.constexpr,
) -> None:
    sequence, unit = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    real = unit < H
    w_r, w_z, w_n = _squares(weight, WIDTH)
    d_h = tl.zeros([WIDTH], tl.float32) if EVERY_STATE else tl.load(grad + sequence * H + unit, real, 0.0)
    for done in range(count):
        row = (sequence + 1) * count - 1 - done
        if EVERY_STATE:
            d_h += tl.load(grad + row * H + unit, real, 0.0)
        r, z, n = _thirds(gates + row * 4 * H + unit, H, real)
        h_n, h = tl.load(gates + (row * 4 + 3) * H + unit, real, 0.0), tl.load(before + row * H + unit, real, 0.0)
        d_n = d_h * (1 - z) * (tl.where(n > 0, 1.0, 0.0) if RELU else 1 - n * n)
        d_r, d_z, d_hn = d_n * h_n * r * (1 - r), d_h * (h - n) * z * (1 - z), d_n * r
        at = row * 3 * H + unit
        tl.store(d_read + at, d_r, real)
        tl.store(d_read + at + H, d_z, real)
        tl.store(d_read + at + 2 * H, d_n, real)
        tl.store(d_products + at, d_r, real)
        tl.store(d_products + at + H, d_z, real)
        tl.store(d_products + at + 2 * H, d_hn, real)
        d_h = d_h * z + tl.sum(w_r * d_r[:, None] + w_z * d_z[:, None] + w_n * d_hn[:, None], 0)
    tl.store(d_initial + sequence * H + unit, d_h, real)


def _padded(squares: Tensor, width: int) -> Tensor:
    return F.pad(squares, (0, width - squares.shape[2]) * 2).contiguous()


class TritonGRU(torch.autograd.Function):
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
        width = max(16, triton.next_power_of_2(hidden))
        options = {"H": hidden, "WIDTH": width, "RELU": relu, "EVERY_STATE": every_state}
        options["num_warps"] = max(1, width * width // 2048)
        out = state.new_empty((batch, count, hidden) if every_state else (batch, hidden))
        tape = [state.new_empty(batch * count, parts * hidden) if taped else None for parts in (1, 4)]
        given = inputs, _padded(weight.unflatten(0, (3, hidden)).mT, width), bias, state, starts
        with torch.cuda.device_of(inputs):
            _forward[(batch,)](
                *map(Tensor.contiguous, given), out, *tape, len(inputs), steps.start, steps.step, count, **options
            )
        ctx.save_for_backward(weight, starts, *tape)
        ctx.settings = inputs.shape, steps, options
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight, starts, before, gates), (shape, steps, options) = ctx.saved_tensors, ctx.settings
        d_read, d_products = grad.new_empty(2, len(before), shape[1])
        d_initial = grad.new_empty(len(starts), options["H"])
        squares = _padded(weight.unflatten(0, (3, -1)), options["WIDTH"])
        with torch.cuda.device_of(grad):
            _backward[(len(starts),)](
                grad.contiguous(), squares, before, gates, d_read, d_products, d_initial, len(steps), **options
            )
        read = starts[:, None] + torch.arange(steps.start, steps.stop, steps.step, device=starts.device)
        d_inputs = grad.new_zeros(shape).index_add_(0, read.flatten(), d_read)
        with torch.autocast("cuda", enabled=False):
            return d_inputs, d_products.T @ before, d_products.sum(0), d_initial, None, None, None, None, None
