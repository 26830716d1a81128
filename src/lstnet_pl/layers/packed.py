"""Layers for inference on bits. Their buffers are what a packed file stores; kernel layouts follow on first use.

Float images pass between them as tensors, and bits as arrays.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lstnet_pl.layers.binary import input_scale
from lstnet_pl.ops import images
from lstnet_pl.ops.patches import Geometry
from lstnet_pl.ops.signs import filter_scale, is_positive


def to_words(weight: Tensor) -> Tensor:
    """The signs of all weights in 64-bit words, with no gap between filters."""
    signs = is_positive(weight).flatten().numpy()
    return torch.from_numpy(images.words_of(np.pad(signs, (0, -len(signs) % 64))).view("<i8"))


def from_words(words: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    return (
        np.unpackbits(words.numpy().view(np.uint8), count=math.prod(shape), bitorder="little").view(bool).reshape(shape)
    )


def _channels_last(x: Tensor) -> np.ndarray:
    if not x.is_cpu or x.ndim != 4:
        raise ValueError(f"got shape {tuple(x.shape)} on {x.device}; a packed layer takes (B, C, H, W) on the CPU")
    return (x if x.dtype == torch.float32 else x.float()).numpy(force=True).transpose(0, 2, 3, 1)


def _tensor(x: np.ndarray) -> Tensor:
    return torch.from_numpy(x.transpose(0, 3, 1, 2))


class Packed(nn.Module):
    """Holds the `buffers` that are not None, and keeps what `derive` makes of them until others are loaded."""

    def __init__(self, **buffers: Tensor | None) -> None:
        super().__init__()
        for name, buffer in buffers.items():
            self.register_buffer(name, None if buffer is None else buffer.detach().contiguous().clone())
        self._derived: Any = None

    @property
    def derived(self) -> Any:
        if self._derived is None:
            self._derived = self.derive(**{name: None if b is None else b.numpy() for name, b in self._buffers.items()})
        return self._derived

    def derive(self, **buffers: Any) -> Any:
        raise NotImplementedError

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._derived = None


class Signs(Packed):
    """Floats to bits: max-pooling, batch norm as an `affine`, and the sign."""

    def __init__(self, channels: int, groups: int, affine: Tensor | None, pool: Geometry | None = None) -> None:
        super().__init__(affine=affine)
        self.channels, self.groups, self.pool = channels, groups, pool

    def derive(self, **buffers: Any) -> np.ndarray:
        return images.identity(self.channels) if buffers["affine"] is None else buffers["affine"]

    def forward(self, x: Tensor) -> np.ndarray:
        if self.pool is None:
            return images.signs(_channels_last(x), self.derived, self.groups)
        return images.pool(_channels_last(x), self.pool, self.derived, as_bits=True)


class Pool(Packed):
    """Floats to floats: max-pooling, batch norm as an `affine`, and a ReLU."""

    def __init__(self, pool: Geometry, affine: Tensor | None, relu: bool) -> None:
        super().__init__(affine=affine)
        self.pool, self.relu = pool, relu

    def derive(self, **buffers: Any) -> list[np.ndarray | None]:
        return [buffers["affine"]]

    def forward(self, x: Tensor) -> Tensor:
        (affine,) = self.derived
        affine = images.identity(x.shape[1]) if affine is None else affine
        return _tensor(images.pool(_channels_last(x), self.pool, affine, relu=self.relu))


class BitLayer(Packed):
    """A convolution by one-bit weights (O, C / groups, kernel height, kernel width)."""

    words: Tensor

    def __init__(self, weight: Tensor, geometry: Geometry, groups: int, **buffers: Tensor) -> None:
        filters = weight.permute(0, 2, 3, 1)
        super().__init__(words=to_words(filters), **buffers)
        self.shape, self.geometry, self.groups = tuple(filters.shape), geometry, groups

    def convolution(self) -> images.BitConv:
        return images.BitConv(from_words(self.words, self.shape), self.geometry, self.groups)


class BitsToFloats(BitLayer):
    """Its sums, scaled and shifted by `affine`, plus a shortcut's result."""

    def derive(self, **buffers: Any) -> Any:
        return self.convolution(), buffers["affine"]

    def forward(self, bits: np.ndarray, added: Tensor | None = None) -> Tensor:
        conv, affine = self.derived
        return _tensor(conv(bits, affine, None if added is None else _channels_last(added)))


class BitsToBits(BitLayer):
    """Batch norm and the next sign as an integer threshold: a bit is set where the sum reaches `threshold`."""

    def derive(self, **buffers: Any) -> Any:
        return self.convolution(), np.stack([np.ones_like(buffers["threshold"]), -buffers["threshold"]]).astype(
            np.float32
        )

    def forward(self, bits: np.ndarray) -> np.ndarray:
        conv, affine = self.derived
        return conv(bits, affine, as_bits=True)


class PoolBits(Packed):
    """Max-pools thresholded sums, and then inverts the channels in `flip`, whose batch norm has a negative scale."""

    def __init__(self, pool: Geometry, flip: Tensor) -> None:
        super().__init__(flip=flip)
        self.pool = pool

    def derive(self, **buffers: Any) -> Any:
        return images.words_of(buffers["flip"]), buffers["flip"].any() or self.pool != Geometry()

    def forward(self, bits: np.ndarray) -> np.ndarray:
        flips, needed = self.derived
        return images.pool_bits(bits, self.pool, flips) if needed else bits


class InputScaled(nn.Module):
    """A convolution of signs times the paper's K, which needs the real input and keeps the output real."""

    def __init__(self, signs: Signs, conv: BitsToFloats, bias: Tensor | None) -> None:
        super().__init__()
        self.signs, self.conv = signs, conv
        self.register_buffer("bias", None if bias is None else bias.detach()[:, None, None].clone())

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(self.signs(x)) * input_scale(x, self.conv.geometry, self.conv.groups, self.conv.shape[0])
        return y if self.bias is None else y + self.bias


class RealConv(Packed):
    """A float convolution of few channels, such as a first layer, with the standardising of its input."""

    def __init__(self, weight: Tensor, bias: Tensor | None, geometry: Geometry, affine: Tensor | None) -> None:
        super().__init__(weight=weight.permute(0, 2, 3, 1), bias=bias, affine=affine)
        self.geometry = geometry

    def derive(self, **buffers: Any) -> images.RealConv:
        weight, bias, affine = buffers.values()
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        return images.RealConv(
            weight, bias, self.geometry, images.identity(weight.shape[3]) if affine is None else affine
        )

    def forward(self, x: Tensor) -> Tensor:
        return _tensor(self.derived(_channels_last(x)))


class BitWeights(Packed):
    """A `bwn` layer: stored as bits, and computed in float by `layer`, its real twin."""

    def __init__(self, layer: nn.Module, weight: Tensor) -> None:
        super().__init__(words=to_words(weight), scale=filter_scale(weight))
        del layer.weight
        self.layer, self.shape = layer, tuple(weight.shape)

    def derive(self, **buffers: Any) -> Tensor:
        scale = buffers["scale"].reshape(-1, *[1] * (len(self.shape) - 1))
        return torch.from_numpy(np.where(from_words(torch.from_numpy(buffers["words"]), self.shape), scale, -scale))

    def forward(self, x: Tensor) -> Tensor:
        vars(self.layer)["weight"] = self.derived
        return self.layer(x)
