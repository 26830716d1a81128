"""XNOR-Net (Rastegari et al. 2016), for any stack of convolutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError, require_choice, require_count
from lstnet_pl.layers.binary import BinaryConv2d
from lstnet_pl.layers.blocks import Block, Normalise, Shortcut
from lstnet_pl.stages import Runner, Stage, run_stages


@dataclass(frozen=True)
class _Conv:
    """An entry of `blocks`."""

    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int | None = None  # By default half the kernel.
    pool: int | Sequence[int] | None = None  # Max-pooling: a size, or [size, stride] or [size, stride, padding].
    shortcut: bool = False
    dropout: float = 0.0

    def arguments(self) -> tuple[int, int, int, int]:
        return self.channels, self.kernel, self.stride, self.kernel // 2 if self.padding is None else self.padding

    def pooling(self) -> tuple[int, ...]:
        given = [self.pool or 1] * 2 if not isinstance(self.pool, Sequence) else self.pool
        return (*given, 0)[:3]

    def shrink(self, size: int) -> int:
        for kernel, stride, padding in (self.arguments()[1:], self.pooling()):
            size = max(0, (size + 2 * padding - kernel) // stride + 1) if size else 0
        return size


class XNORNet(nn.Module):
    """Maps images (B, C, H, W) in [0, 1] to class scores. The first and the last layer stay real.

    Every other block is batch norm, sign, convolution, pooling. `float` and `bwn` have a ReLU in place of the sign.

    Args:
        blocks: A mapping per convolution, with `channels` and any of `kernel`, `stride`, `padding`, `pool`,
            `shortcut` and `dropout`. conf/model/ has four architectures.
        classes: How many there are.
        shape: An image's channels, height and width.
        mode: `float`, `bwn` (binary weights) or `xnor` (binary weights and inputs).
        input_scaling: Apply the paper's K map.
        average: Average the last features over the image, rather than flatten them.
        dropout: Drawn before the last layer.
        save_memory: Recompute each block in the backward pass, rather than keep its activations.
        mean, deviation: Of each channel, by which images are standardised.
    """

    def __init__(
        self,
        blocks: Sequence[Mapping[str, Any]],
        classes: int = 10,
        shape: Sequence[int] = (3, 32, 32),
        mode: str = "xnor",
        input_scaling: bool = False,
        average: bool = False,
        dropout: float = 0.0,
        save_memory: bool = False,
        mean: Sequence[float] = (0.5,),
        deviation: Sequence[float] = (0.25,),
    ) -> None:
        super().__init__()
        require_choice("mode", mode, ["float", "bwn", "xnor"])
        require_count("classes", classes)
        for key in (key for block in blocks for key in block):
            require_choice("a key of blocks", key, [field.name for field in fields(_Conv)])
        self.shape, self.mode, self.input_scaling = tuple(shape), mode, input_scaling
        first, *others = convs = [_Conv(**block) for block in blocks]
        height, width = shape[1:]
        for conv in convs:
            height, width = conv.shrink(height), conv.shrink(width)
        if not height * width:
            raise UserError(f"images of {shape[1]} x {shape[2]} are too small for these blocks; raise data.size")

        normalise = Normalise(*(torch.tensor(values).float().expand(shape[0]).clone() for values in (mean, deviation)))
        stem = nn.Conv2d(shape[0], *first.arguments(), bias=False)
        self.blocks = nn.ModuleDict({"stem": Block(save_memory, normalise=normalise, conv=stem, pool=_pool(first))})
        for number, (before, conv) in enumerate(zip(convs, others), start=1):
            layers = self._layers(before.channels, conv)
            self.blocks[f"block{number}"] = Block(
                save_memory, dropout=_dropout(conv.dropout), **layers, pool=_pool(conv)
            )
        self.blocks["head"] = Block(
            norm=nn.BatchNorm2d(convs[-1].channels),
            relu=nn.ReLU(),
            average=nn.AdaptiveAvgPool2d(1) if average else None,
            flatten=nn.Flatten(),
            dropout=_dropout(dropout),
            linear=nn.Linear(convs[-1].channels * (1 if average else height * width), classes),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                layer.to(memory_format=torch.channels_last)
        self.runner: Runner = run_stages

    @property
    def stages(self) -> list[Stage]:
        return [
            Stage(name, block, reads=[before])
            for before, (name, block) in zip(["input", *self.blocks], self.blocks.items())
        ]

    def forward(self, x: Tensor) -> Tensor:
        return self.runner(self.stages, input=x)

    def _layers(self, inputs: int, conv: _Conv) -> dict[str, Any]:
        options: Any = {} if self.mode == "float" else {"mode": self.mode, "input_scaling": self.input_scaling}
        layers: dict[str, Any] = {
            "norm": nn.BatchNorm2d(inputs),
            "relu": None if self.mode == "xnor" else nn.ReLU(),
            "conv": (BinaryConv2d if options else nn.Conv2d)(inputs, *conv.arguments(), bias=False, **options),
        }
        if not conv.shortcut:
            return layers
        around = Block(
            pool=nn.AvgPool2d(conv.stride, ceil_mode=True) if conv.stride > 1 else None,
            conv=nn.Conv2d(inputs, conv.channels, 1, bias=False) if inputs != conv.channels else None,
        )
        return {"shortcut": Shortcut(Block(**layers, rescale=nn.BatchNorm2d(conv.channels)), around)}


def _dropout(share: float) -> nn.Module | None:
    return nn.Dropout(share) if share else None


def _pool(conv: _Conv) -> nn.Module | None:
    size, stride, padding = conv.pooling()
    return nn.MaxPool2d(size, stride, padding) if conv.pool else None
