"""Packed layers in a row."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lstnet_pl.layers import packed
from lstnet_pl.ops.threads import over_ranges

# Input pixels that go through an image network at once, so that its activations stay in cache.
_PIXELS = 1 << 13


class Chain(nn.Module):
    """Packed steps in a row, each under the name of the layer that it came from."""

    def __init__(self, steps: Sequence[tuple[str, nn.Module]]) -> None:
        super().__init__()
        for name, step in steps:
            self.add_module(name.replace(".", "_"), step)

    def forward(self, x: Any) -> Any:
        return reduce(_apply, self._modules.values(), x)  # type: ignore[arg-type]


class ImageChain(Chain):
    """A whole classifier.

    Each thread takes a few images at a time through the layers that see a map, so that their activations stay in
    cache. The dense layers then take the whole batch, so that their weights are read once.
    """

    def __init__(self, steps: Sequence[tuple[str, nn.Module]]) -> None:
        super().__init__(steps)
        self.map_steps: dict[torch.Size, int] = {}

    def forward(self, x: Tensor) -> Tensor:
        size = max(1, _PIXELS // (x.shape[-1] * x.shape[-2]))
        if len(x) <= size:
            return super().forward(x)
        steps, shape = list(self.children()), x.shape[1:]
        if shape not in self.map_steps:
            results = accumulate(steps, _apply, initial=x[:1])
            self.map_steps[shape] = sum(1 for _ in takewhile(_is_map, results)) - 1
        maps = max(0, self.map_steps[shape])

        def through_maps(first: int, last: int) -> list[Any]:
            parts = x.detach()[first:last].split(size)
            return [reduce(_apply, steps[:maps], part) for part in parts]

        parts = [part for parts in over_ranges(through_maps, len(x), 64 * x.numel()) for part in parts]
        joined: Any = torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)
        return reduce(_apply, steps[maps:], joined)


def _apply(x: Any, step: nn.Module) -> Any:
    return step(x)


def _is_map(x: Any) -> bool:
    """Whether floats (B, C, H, W) or bits (B, H, W, words) have more than one pixel."""
    return x.ndim == 4 and math.prod(x.shape[2:] if isinstance(x, Tensor) else x.shape[1:3]) > 1


class PackedShortcut(nn.Module):
    def __init__(self, signs: nn.Module, conv: packed.BitsToFloats, around: nn.Module) -> None:
        super().__init__()
        self.signs, self.conv, self.around = signs, conv, around

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.signs(x), self.around(x))


class Dense(Chain):
    """Runs a dense layer as a convolution of one pixel."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.reshape(-1, x.shape[-1], 1, 1)).reshape(*x.shape[:-1], -1)
