"""LSTNet's two convolutions. Both turn windows over (F, M) into windows over (F, C) that are `kernel - 1` shorter."""

import psutil
import torch
from torch import nn

from lstnet_pl.errors import UserError
from lstnet_pl.layers.linear import Linear
from lstnet_pl.windows import Windows

# A float32 weight, its gradient, and Adam's two moments.
_BYTES_PER_TRAINED_WEIGHT = 16


class TemporalConv(nn.Module):
    """Lai et al. (2018): a kernel of K steps across all cells. It runs, and draws its dropout, once per frame."""

    def __init__(self, cells: int, channels: int, kernel: int, dropout: float, dense: type[Linear]) -> None:
        super().__init__()
        self.kernel = kernel
        self.filters = dense(cells, channels, taps=kernel, relu=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Windows) -> Windows:
        x = x.compact()
        return Windows(self.dropout(self.filters(x.frames)), x.starts, x.length - self.kernel + 1)


class DenseConv(nn.Module):
    """The original 3D model's: a Conv3d as large as the grid with time as channels, then a sum along diagonals.

    That is one dense layer. Its weights depend on the position in the window, so windows share nothing.
    """

    def __init__(
        self, cells: int, channels: int, kernel: int, dropout: float, dense: type[Linear], window: int
    ) -> None:
        super().__init__()
        weights = window * cells * window * channels * kernel
        needed, memory = weights * _BYTES_PER_TRAINED_WEIGHT, psutil.virtual_memory().total
        if needed > memory:
            raise UserError(
                f"conv=dense with window={window} over {cells} cells has {weights:,} weights, which need "
                f"{needed / 1e9:.0f} GB to train, and there are {memory / 1e9:.0f}; "
                "shorten the window or use conv=temporal"
            )
        self.kernel = kernel
        self.filters = dense(window * cells, window * channels * kernel, relu=True)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Windows) -> Windows:
        steps = x.length - self.kernel + 1
        taps = self.filters(x.dense().flatten(1)).unflatten(1, (-1, self.kernel, x.length))  # (B, C, K, T)
        diagonals = torch.stack([tap[..., k : k + steps] for k, tap in enumerate(taps.unbind(2))]).sum(0)
        return Windows.of(self.dropout(diagonals.transpose(1, 2)))
