"""The blocks of an image network."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Normalise(nn.Module):
    """Standardises each channel, and turns images channels-last, which every later layer runs faster on."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, mean: Tensor, deviation: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] != len(self.mean):
            raise ValueError(f"got images of shape {tuple(x.shape)}; give (B, {len(self.mean)}, H, W)")
        return ((x.permute(0, 2, 3, 1) - self.mean) / self.deviation).contiguous().permute(0, 3, 1, 2)


class Shortcut(nn.Module):
    """Carries the real activations around a binary convolution, as in Bi-Real Net (Liu et al. 2018)."""

    def __init__(self, body: nn.Module, around: nn.Module) -> None:
        super().__init__()
        self.body, self.around = body, around

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.around(x)


class Block(nn.Sequential):
    """Named layers in a row; None leaves one out. With `recompute`, training keeps only the block's input."""

    def __init__(self, recompute: bool = False, **layers: nn.Module | None) -> None:
        super().__init__(OrderedDict((name, layer) for name, layer in layers.items() if layer is not None))
        self.recompute = recompute

    def forward(self, x: Tensor) -> Tensor:
        if not (self.recompute and self.training and torch.is_grad_enabled()):
            return super().forward(x)
        layers = list(self)
        if isinstance(layers[0], nn.Dropout):  # Its mask could not be drawn again while other threads draw theirs.
            x = layers.pop(0)(x)
        options: Any = {"use_reentrant": False, "preserve_rng_state": False}
        return checkpoint(nn.Sequential(*layers), x, context_fn=lambda: (nullcontext(), self._replaying()), **options)

    @contextmanager
    def _replaying(self) -> Iterator[None]:
        """Batch norm must not count a batch twice."""
        buffers = [(buffer, buffer.clone()) for buffer in self.buffers()]
        try:
            yield
        finally:
            for buffer, before in buffers:
                buffer.data.copy_(before)
