"""The convolution of signs, with straight-through gradients."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from lstnet_pl.ops import images
from lstnet_pl.ops.buffers import kernels_apply
from lstnet_pl.ops.patches import Geometry
from lstnet_pl.ops.signs import binary_weight, filter_scale, is_positive, plain_sign, sign, straight_through


def xnor_conv(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """Convolve the signs of `x` (B, C, H, W) by those of the real `weight`, then scale each output channel by its α.

    The sums are exact integers, under autocast too.
    """
    x = x.to(weight.dtype)
    if kernels_apply(x, weight) and x.numel():
        return _BitConv.apply(x, binary_weight(weight), geometry, groups)
    return xnor_conv_twin(x, weight, geometry, groups)


def xnor_conv_twin(x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    """`xnor_conv` in plain torch."""
    with torch.autocast(x.device.type, enabled=False):
        sums = F.conv2d(sign(x), sign(weight), None, geometry.stride, geometry.padding, geometry.dilation, groups)
    if x.is_cuda:  # cuDNN may choose Winograd's or Fourier's method, which round.
        sums = sums + (sums.round() - sums).detach()
    return sums * filter_scale(weight)[:, None, None]


class _BitConv(torch.autograd.Function):
    """Forward on bits, which is several times faster than on floats. Backward in autocast's precision."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, binary: Tensor, geometry: Geometry, groups: int) -> Tensor:
        ctx.save_for_backward(x, binary)
        ctx.settings = (
            geometry,
            groups,
            torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype,
        )
        conv = images.BitConv(is_positive(binary).permute(0, 2, 3, 1).numpy(), geometry, groups)
        bits = images.signs(x.detach().permute(0, 2, 3, 1).numpy(), images.identity(binary.shape[1] * groups), groups)
        affine = np.stack([binary[:, 0, 0, 0].abs().numpy(), np.zeros(len(binary), np.float32)])
        y = torch.from_numpy(conv(bits, affine).transpose(0, 3, 1, 2))
        return y if x.is_contiguous(memory_format=torch.channels_last) else y.contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, binary), (geometry, groups, dtype) = ctx.saved_tensors, ctx.settings
        factors, wanted = (grad.to(dtype), plain_sign(x, dtype), binary.to(dtype)), [*ctx.needs_input_grad[:2], False]
        d_x, d_binary, _ = torch.ops.aten.convolution_backward(
            *factors, None, *geometry[1:], False, [0, 0], groups, wanted
        )
        return straight_through(d_x, x, in_place=True) if wanted[0] else None, d_binary, None, None
