"""Binary layers, after XNOR-Net (Rastegari et al. 2016).

The parameters are real. `forward` derives the binary weights from them, as α sign(W) with α = mean |W| per filter, so
nothing is swapped in and out, and autograd yields the whole gradient.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from lstnet_pl.errors import require_choice
from lstnet_pl.layers.linear import Linear
from lstnet_pl.ops.linear import linear
from lstnet_pl.ops.patches import Geometry
from lstnet_pl.ops.signs import binary_weight
from lstnet_pl.ops.xnor import xnor_conv


def geometry_of(conv: nn.Conv2d) -> tuple[Geometry, list[int] | None]:
    """A convolution's geometry, and the padding that must be applied first where it is not even zeros."""
    left, right, top, bottom = padding = list(conv._reversed_padding_repeated_twice)
    even = (left, top) == (right, bottom) and conv.padding_mode == "zeros"
    sizes: Any = conv.kernel_size, conv.stride, (top, left) if even else (0, 0), conv.dilation
    return Geometry(*sizes), None if even else padding


def input_scale(x: Tensor, geometry: Geometry, groups: int, outputs: int) -> Tensor:
    """The paper's K: the mean |x| of each patch, for each output channel or all."""
    means = x.abs().unflatten(1, (groups, -1)).mean(2)
    box = means.new_full((groups, 1, *geometry.kernel), 1 / (geometry.kernel[0] * geometry.kernel[1]))
    k = F.conv2d(means, box, None, geometry.stride, geometry.padding, geometry.dilation, groups)
    return k if groups == 1 else k.repeat_interleave(outputs // groups, dim=1)


def _xnor(layer: Any, x: Tensor, weight: Tensor, geometry: Geometry, groups: int) -> Tensor:
    y = xnor_conv(x, weight, geometry, groups)
    if layer.input_scaling:
        y = y * input_scale(x, geometry, groups, len(weight))
    return y if layer.bias is None else y + layer.bias[:, None, None]


class _Binary:
    """Adds `mode` and `input_scaling` to the arguments of a torch layer."""

    def __init__(self, *args: Any, mode: str = "xnor", input_scaling: bool = False, **kwargs: Any) -> None:
        require_choice("mode", mode, ["xnor", "bwn"])
        super().__init__(*args, **kwargs)
        self.mode, self.input_scaling = mode, input_scaling


class BinaryConv2d(_Binary, nn.Conv2d):
    """`nn.Conv2d` with binary weights. It signs its input unless `mode="bwn"`; `input_scaling` adds the paper's K."""

    def forward(self, x: Tensor) -> Tensor:
        if self.mode == "bwn":
            return self._conv_forward(x, binary_weight(self.weight), self.bias)
        if x.ndim == 3:
            return self.forward(x[None])[0]
        geometry, padding = geometry_of(self)
        if padding and self.padding_mode == "zeros":  # A padded 0 has no sign, so pad evenly and cut the excess.
            left, right, top, bottom = padding
            y = _xnor(self, x, self.weight, geometry._replace(padding=(bottom, right)), self.groups)
            return y[:, :, bottom - top :, right - left :]
        return _xnor(self, F.pad(x, padding, self.padding_mode) if padding else x, self.weight, geometry, self.groups)


class BinaryLinear(_Binary, nn.Linear):
    """`nn.Linear` with binary weights. It signs its input unless `mode="bwn"`; `input_scaling` scales by mean |x|."""

    def forward(self, x: Tensor) -> Tensor:
        if self.mode == "bwn":
            return F.linear(x, binary_weight(self.weight), self.bias)
        y = _xnor(self, x.reshape(-1, x.shape[-1], 1, 1), self.weight[:, :, None, None], Geometry(), 1)
        return y.reshape(*x.shape[:-1], self.out_features)


class BinaryFilters(Linear):
    """LSTNet's `Linear`, with binary weights over real inputs."""

    mode = "bwn"

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, binary_weight(self.weight), self.bias, taps=self.taps, relu=self.relu)


BINARY_LAYERS = BinaryConv2d, BinaryLinear, BinaryFilters


def real_weights(module: nn.Module) -> list[Tensor]:
    """The real weights behind a module's binary layers."""
    return [layer.weight for layer in module.modules() if isinstance(layer, BINARY_LAYERS)]


def constrain(module: nn.Module, optimizer: torch.optim.Optimizer) -> RemovableHandle:
    """After each step, centre binary layers' real weights over their input channels, and clamp them to [-1, 1]."""

    @torch.no_grad()
    def apply(*_: Any) -> None:
        for weight in real_weights(module):
            if weight.requires_grad:
                if weight.shape[1] > 1:  # Centring one channel would leave nothing.
                    weight -= weight.mean(1, keepdim=True)
                weight.clamp_(-1, 1)

    return optimizer.register_step_post_hook(apply)
