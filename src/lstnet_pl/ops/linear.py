"""A dense layer over single rows, or over runs of consecutive rows: a convolution in time."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lstnet_pl.ops.buffers import as_array, kernels_apply
from lstnet_pl.ops.matmul import matmul

# Multiply-adds below which torch's cheaper call wins.
_LEAST_WORK = 1 << 22


def linear(x: Tensor, weight: Tensor, bias: Tensor, *, taps: int = 1, relu: bool = False) -> Tensor:
    """(F, M) to (F - taps + 1, C): row f is `weight @ x[f : f + taps].flatten() + bias`, rectified if `relu`."""
    if kernels_apply(x, weight, bias) and len(x) * weight.numel() >= _LEAST_WORK:
        return _TiledLinear.apply(x, weight, bias, taps, relu)
    return linear_twin(x, weight, bias, taps=taps, relu=relu)


def linear_twin(x: Tensor, weight: Tensor, bias: Tensor, *, taps: int = 1, relu: bool = False) -> Tensor:
    """`linear` in plain torch."""
    if taps == 1:
        y = F.linear(x, weight, bias)
    else:
        per_tap = F.linear(x, weight.reshape(-1, x.shape[1])).unflatten(1, (-1, taps))
        y = sum((tap[k : x.shape[0] - taps + 1 + k] for k, tap in enumerate(per_tap.unbind(2))), bias)
    return y.relu() if relu else y


def _runs(x: Tensor, taps: int) -> np.ndarray:
    """A view whose row f is `x[f : f + taps]`."""
    if taps == 1:
        return x.detach().numpy()
    return x.detach().contiguous().flatten().unfold(0, taps * x.shape[1], x.shape[1]).numpy()


class _TiledLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, taps: int, relu: bool) -> Tensor:
        y = torch.from_numpy(matmul(_runs(x, taps), as_array(weight).T, as_array(bias), relu))
        ctx.save_for_backward(x, weight, y if relu else None)
        ctx.taps = taps
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, rectified = ctx.saved_tensors
        if rectified is not None:
            grad = torch.ops.aten.threshold_backward(grad, rectified, 0)
        d_x = d_weight = None
        if ctx.needs_input_grad[0]:
            # The transpose of a convolution is one with the taps reversed, over a padded gradient.
            padded = F.pad(grad, (0, 0, ctx.taps - 1, ctx.taps - 1)) if ctx.taps > 1 else grad
            mirrored = weight.unflatten(1, (ctx.taps, -1)).flip(1).transpose(0, 1).flatten(0, 1)
            d_x = torch.from_numpy(matmul(_runs(padded, ctx.taps), as_array(mirrored)))
        if ctx.needs_input_grad[1]:
            d_weight = torch.from_numpy(matmul(as_array(grad).T, _runs(x, ctx.taps)))
        return d_x, d_weight, grad.sum(0), None, None
