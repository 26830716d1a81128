"""The sign and the binary weight α sign(W), with straight-through gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lstnet_pl.ops.buffers import as_array, empty, kernels_apply
from lstnet_pl.ops.threads import over_ranges, summing_kernel


def is_positive(x: Tensor) -> Tensor:
    """Where the sign is +1. That includes 0 and -0, in training and in every kernel."""
    return x >= 0


def plain_sign(x: Tensor, dtype: torch.dtype) -> Tensor:
    """With no gradient."""
    return is_positive(x).to(dtype).mul_(2).sub_(1)


def straight_through(grad: Tensor, x: Tensor, *, in_place: bool = False) -> Tensor:
    """The gradient passes where |x| <= 1. Touching fresh memory costs several times what the comparison does."""
    grad, limit = grad.to(x.dtype), 1 + torch.finfo(x.dtype).eps
    return torch.ops.aten.hardtanh_backward(grad, x, -limit, limit, **{"grad_input": grad} if in_place else {})


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return plain_sign(x, x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return straight_through(grad, *ctx.saved_tensors)


def sign(x: Tensor) -> Tensor:
    return _Sign.apply(x)


def filter_scale(weight: Tensor) -> Tensor:
    """α, the mean |W| of each filter, (O,)."""
    return weight.abs().mean(tuple(range(1, weight.ndim)))


def binary_weight(weight: Tensor) -> Tensor:
    """α sign(W). A large dense layer would spend more on torch's dozen passes over W than on its product."""
    return _BinaryWeight.apply(weight) if kernels_apply(weight) and weight.numel() else binary_weight_twin(weight)


def binary_weight_twin(weight: Tensor) -> Tensor:
    """`binary_weight` in plain torch."""
    return sign(weight) * filter_scale(weight).view(-1, *[1] * (weight.ndim - 1))


def _per_filter(work: Any, *tensors: Tensor) -> Tensor:
    rows = [as_array(tensor).reshape(len(tensor), -1) for tensor in tensors]
    out = empty(*rows[0].shape)
    over_ranges(lambda first, last: work(first, last, *rows, out), len(out), 8 * out.size)
    return torch.from_numpy(out.reshape(tensors[0].shape))


class _BinaryWeight(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return _per_filter(_binarise, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _per_filter(_pass_back, *ctx.saved_tensors, grad)


@summing_kernel
def _binarise(first: int, last: int, weights: np.ndarray, out: np.ndarray) -> None:
    size = weights.shape[1]
    for row in range(first, last):
        weight, binary, total = weights[row], out[row], 0.0
        for i in range(size):
            total += abs(weight[i])
        scale = np.float32(total / size)
        for i in range(size):
            binary[i] = scale if weight[i] >= 0 else -scale


@summing_kernel
def _pass_back(first: int, last: int, weights: np.ndarray, grads: np.ndarray, out: np.ndarray) -> None:
    size, zero = weights.shape[1], np.float32(0)
    for row in range(first, last):
        weight, grad, d_weight, total, d_scale = weights[row], grads[row], out[row], 0.0, 0.0
        for i in range(size):
            total += abs(weight[i])
            d_scale += grad[i] if weight[i] >= 0 else -grad[i]
        scale, share = np.float32(total / size), np.float32(d_scale / size)
        for i in range(size):
            via_scale = share if weight[i] > 0 else -share if weight[i] < 0 else zero
            d_weight[i] = via_scale + (scale * grad[i] if abs(weight[i]) <= 1 else zero)
