"""From recurrent states to the grid."""

import torch
from torch import Tensor, nn

from lstnet_pl.layers.linear import Linear
from lstnet_pl.layers.recurrent import SkipGRU
from lstnet_pl.windows import Windows


class Readout(nn.Module):
    """A linear map of the GRU's last state, joined by the skip-GRU's states where there is one."""

    def __init__(
        self, hidden: int, outputs: int, dropout: float, dense: type[Linear], skip_gru: SkipGRU | None
    ) -> None:
        super().__init__()
        self.skip_gru = skip_gru
        self.dropout = nn.Dropout(dropout)
        self.linear = dense(hidden + (skip_gru.skip * skip_gru.cells.hidden_size if skip_gru else 0), outputs)

    def forward(self, features: Windows, state: Tensor) -> Tensor:
        if self.skip_gru is not None:
            state = torch.cat([state, self.skip_gru(features)], dim=1)
        return self.linear(self.dropout(state))


class AttentionReadout(nn.Module):
    """A linear map of the GRU's last state, joined by a mean of all its states, weighted by likeness to the last."""

    def __init__(self, hidden: int, outputs: int, dropout: float, dense: type[Linear]) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.linear = dense(2 * hidden, outputs)

    def forward(self, states: Tensor) -> Tensor:
        last = states[:, -1:]  # (B, 1, H)
        context = torch.softmax(last @ states.mT / last.shape[2] ** 0.5, dim=2) @ states
        return self.linear(self.dropout(torch.cat([last, context], dim=2).flatten(1)))
