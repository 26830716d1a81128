"""Turning a trained network into one that runs on bits."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

from lstnet_pl.layers import packed
from lstnet_pl.layers.binary import BinaryConv2d, BinaryFilters, BinaryLinear, geometry_of
from lstnet_pl.layers.blocks import Block, Normalise, Shortcut
from lstnet_pl.layers.chains import Chain, Dense, ImageChain, PackedShortcut
from lstnet_pl.layers.linear import Linear
from lstnet_pl.models.xnornet import XNORNet
from lstnet_pl.ops.patches import Geometry
from lstnet_pl.ops.signs import filter_scale, is_positive

_REAL_TWINS: dict[type, type[nn.Module]] = {BinaryConv2d: nn.Conv2d, BinaryLinear: nn.Linear, BinaryFilters: Linear}
_IDLE = nn.Dropout, nn.Dropout2d, nn.Identity


@torch.no_grad()
def pack(module: nn.Module) -> nn.Module:
    """A copy for inference on the CPU, with the same inputs and outputs, whose binary layers hold bits.

    Within `nn.Sequential`s, activations stay bits from one `xnor` layer to the next. `summary` names what stays float.
    """
    return _packed(copy.deepcopy(module).cpu().float().eval()).eval().requires_grad_(False)


def _packed(module: nn.Module) -> nn.Module:
    if type(module) is XNORNet:
        return ImageChain(_fused(list(_flattened(module.blocks))))
    if type(module) in (nn.Sequential, Block):
        return Chain(_fused(list(_flattened(module))))
    if type(module) in _REAL_TWINS and module.mode == "bwn":
        module.__class__ = _REAL_TWINS[type(module)]
        return packed.BitWeights(module, module.get_parameter("weight"))
    if _on_bits(module):
        return Chain(_fused([("bits", module)]))
    for name, child in module.named_children():
        setattr(module, name, _packed(child))
    if (
        type(module) is Shortcut
        and len(steps := list(module.body.children())) == 2
        and type(steps[1]) is packed.BitsToFloats
    ):
        return PackedShortcut(steps[0], steps[1], module.around)
    return module


def _flattened(sequence: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, layer in sequence._modules.items():
        if layer is not None and type(layer) in (nn.Sequential, Block):
            yield from _flattened(layer, f"{prefix}{name}.")
        elif layer is not None and type(layer) not in _IDLE:
            yield prefix + name, layer


def _on_bits(layer: nn.Module | None) -> bool:
    """Whether the kernels can run a layer: they pad with zeros only, and evenly."""
    if type(layer) not in (BinaryConv2d, BinaryLinear) or layer is None or layer.mode != "xnor":
        return False
    return not isinstance(layer, BinaryConv2d) or geometry_of(layer)[1] is None


class _Layers:
    """The layers that are still to pack, from which patterns are taken."""

    def __init__(self, layers: list[tuple[str, nn.Module]]) -> None:
        self.layers = layers

    def peek(self, ahead: int = 0) -> Any:
        return self.layers[ahead][1] if ahead < len(self.layers) else None

    def take(self) -> Any:
        return self.layers.pop(0)[1]

    def pool(self) -> Geometry | None:
        layer = self.peek()
        if (
            type(layer) is not nn.MaxPool2d
            or layer.ceil_mode
            or layer.return_indices
            or _pair(layer.dilation) != (1, 1)
        ):
            return None
        self.take()
        return Geometry(_pair(layer.kernel_size), _pair(layer.stride), _pair(layer.padding))

    def norm(self, kind: type) -> Any:
        return self.take() if type(self.peek()) is kind and self.peek().running_mean is not None else None


def _fused(named: list[tuple[str, nn.Module]]) -> list[tuple[str, nn.Module]]:
    layers = _Layers(named)
    steps: list[tuple[str, nn.Module]] = []
    while layers.layers:
        name = layers.layers[0][0]
        if _on_bits(layers.peek()) and isinstance(layers.peek(), BinaryLinear):
            steps.append((name, Dense(_bit_run(layers, None, None))))
        elif type(layers.peek()) is Normalise or _is_thin(layers.peek()):
            steps.append((name, _first_layer(layers)))
        else:
            pool, norm = layers.pool(), layers.norm(nn.BatchNorm2d)
            if _takes_bits(layers.peek(), BinaryConv2d) or (_on_bits(layers.peek()) and not (pool or norm)):
                steps += _bit_run(layers, pool, norm)
            elif pool or norm:
                relu = type(layers.peek()) is nn.ReLU and layers.take() is not None
                steps.append((name, packed.Pool(pool or Geometry(), norm and _affine(norm), relu)))
            else:
                steps.append((name, _packed(layers.take())))
    return steps


def _takes_bits(layer: Any, kind: Any) -> bool:
    return (
        _on_bits(layer)
        and type(layer) is kind
        and not layer.input_scaling
        and _whole_words(layer, layer.weight.shape[1])
    )


def _whole_words(layer: Any, per_group: int) -> bool:
    return getattr(layer, "groups", 1) == 1 or per_group % 32 == 0


def _is_thin(layer: Any) -> bool:
    return type(layer) is nn.Conv2d and layer.groups == 1 and layer.in_channels <= 4 and geometry_of(layer)[1] is None


def _first_layer(layers: _Layers) -> nn.Module:
    normalise = layers.take() if type(layers.peek()) is Normalise else None
    if normalise is not None and not _is_thin(layers.peek()):
        return normalise
    conv = layers.take()
    affine = normalise and torch.stack([1 / normalise.deviation, -normalise.mean / normalise.deviation])
    return packed.RealConv(conv.weight, conv.bias, geometry_of(conv)[0], affine)


def _bit_run(layers: _Layers, pool: Geometry | None, norm: Any) -> list[tuple[str, nn.Module]]:
    """Take `xnor` layers for as long as only pooling and batch norm lie between them."""
    steps: list[tuple[str, nn.Module]] = []
    while True:
        name, layer = layers.layers[0][0], layers.take()
        weight, bias, groups = layer.weight, layer.bias, getattr(layer, "groups", 1)
        dense = isinstance(layer, BinaryLinear)
        weight, geometry = (weight[:, :, None, None], Geometry()) if dense else (weight, geometry_of(layer)[0])
        conv, scale = (weight, geometry, groups), filter_scale(weight)
        signs = packed.Signs(weight.shape[1] * groups, groups, norm and _affine(norm), pool)
        if layer.input_scaling:
            return [
                (
                    name,
                    packed.InputScaled(signs, packed.BitsToFloats(*conv, affine=torch.stack([scale, 0 * scale])), bias),
                )
            ]
        steps = steps or [(f"{name}_signs", signs)]
        shift = torch.zeros_like(scale) if bias is None else bias

        before = list(layers.layers)
        pool, norm = None if dense else layers.pool(), layers.norm(nn.BatchNorm1d if dense else nn.BatchNorm2d)
        if _takes_bits(layers.peek(), type(layer)) and _whole_words(layer, len(weight) // groups):
            threshold, flip = _thresholds(scale, shift, norm, weight[0].numel())
            steps += [
                (name, packed.BitsToBits(*conv, threshold=threshold)),
                (f"{name}_pool", packed.PoolBits(pool or Geometry(), flip)),
            ]
            pool = norm = None
            continue
        if pool or dense or not norm:
            layers.layers[:] = before
        else:
            factor, offset = _affine(norm)
            scale, shift = scale * factor, shift * factor + offset
        return [*steps, (name, packed.BitsToFloats(*conv, affine=torch.stack([scale, shift])))]


def _affine(norm: Any) -> Tensor:
    scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
    return torch.stack([scale, (norm.bias if norm.affine else 0) - norm.running_mean * scale])


def _thresholds(scale: Tensor, shift: Tensor, norm: Any, fan_in: int) -> tuple[Tensor, Tensor]:
    """The sum at which each channel's sign changes, and whether it starts at +1, by the trained layers' arithmetic."""

    def positive(sums: Tensor) -> Tensor:
        y = (sums.float() * scale + shift)[None]
        return is_positive(
            F.batch_norm(y, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps) if norm else y
        )[0]

    low, high = torch.full(scale.shape, -fan_in), torch.full(scale.shape, fan_in + 1)
    flip = positive(low)
    while (high - low > 1).any():
        middle = (low + high) // 2
        changed = positive(middle) != flip
        low, high = low.where(changed, middle), middle.where(changed, high)
    return high.int(), flip
