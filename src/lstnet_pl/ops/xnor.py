"""The sign, and the convolution of signs, with straight-through gradients."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lstnet_pl.ops import images
from lstnet_pl.ops.buffers import kernels_apply
from lstnet_pl.ops.patches import Geometry


def is_positive(x: Tensor) -> Tensor:
    """Where the sign is +1. That includes 0 and -0, in training and in every kernel."""
    return x >= 0


def _signs(x: Tensor, dtype: torch.dtype) -> Tensor:
    return is_positive(x).to(dtype).mul_(2).sub_(1)


def _straight_through(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient passes where |x| <= 1."""
    limit = 1 + torch.finfo(x.dtype).eps
    return torch.ops.aten.hardtanh_backward(grad.to(x.dtype), x, -limit, limit)


class _Sign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return _signs(x, x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _straight_through(grad, *ctx.saved_tensors)


def sign(x: Tensor) -> Tensor:
    return _Sign.apply(x)


def xnor_conv(x: Tensor, signs: Tensor, scale: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """Convolve the signs of `x` (B, C, H, W) by the filters `signs`, then scale each output channel.

    The sums are exact integers, under autocast too.
    """
    x = x.to(signs.dtype)
    if kernels_apply(x, signs) and x.numel():
        return _BitConv.apply(x, signs, scale, geometry, groups)
    return xnor_conv_twin(x, signs, scale, geometry, groups)


def xnor_conv_twin(x: Tensor, signs: Tensor, scale: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """`xnor_conv` in plain torch."""
    with torch.autocast(x.device.type, enabled=False):
        sums = F.conv2d(sign(x), signs, None, geometry.stride, geometry.padding, geometry.dilation, groups)
    if x.is_cuda:  # cuDNN may choose Winograd's or Fourier's method, which round.
        sums = sums + (sums.round() - sums).detach()
    return sums * scale[:, None, None]


class _BitConv(torch.autograd.Function):
    """Forward on bits, which is several times faster than on floats. Backward in autocast's precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, signs: Tensor, scale: Tensor, geometry: Geometry, groups: int) -> Tensor:
        ctx.save_for_backward(x, signs, scale)
        ctx.settings = (
            geometry,
            groups,
            torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype,
        )
        conv = images.BitConv(is_positive(signs).permute(0, 2, 3, 1).numpy(), geometry, groups)
        bits = images.signs(x.detach().permute(0, 2, 3, 1).numpy(), images.identity(signs.shape[1] * groups), groups)
        affine = np.stack([scale.detach().numpy(), np.zeros(len(scale), np.float32)])
        y = torch.from_numpy(conv(bits, affine).transpose(0, 3, 1, 2))
        return y if x.is_contiguous(memory_format=torch.channels_last) else y.contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, signs, scale), (geometry, groups, dtype) = ctx.saved_tensors, ctx.settings
        scale, wanted = scale[:, None, None, None], [ctx.needs_input_grad[0], True, False]
        d_x, d_weight, _ = torch.ops.aten.convolution_backward(
            grad.to(dtype),
            _signs(x, dtype),
            (signs * scale).to(dtype),
            None,
            *geometry[1:],
            False,
            [0, 0],
            groups,
            wanted,
        )
        d_x = _straight_through(d_x, x) if wanted[0] else None
        return d_x, d_weight * scale, (d_weight * signs).sum((1, 2, 3)), None, None
