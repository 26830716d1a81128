"""The default forecaster's head: small networks that all cells share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lstnet_pl.layers.linear import Linear

CONTEXT = 16
_EMBEDDING = 16


class LocalHead(nn.Module):
    """Maps cell features (K, B, N) and the recurrent context to (B, N, members, outputs). It starts at zero.

    Three terms add up: the context as each cell's embedding reads it, a linear filter (LSTNet's highway), and one MLP
    per member. The context is a single vector per window, and so easy to memorise by: it passes a gate that starts
    nearly shut, and in training is withheld from a share `context_dropout` of the windows.
    """

    def __init__(
        self,
        features: int,
        cells: int,
        phases: int,
        outputs: int,
        highway: bool,
        width: int,
        members: int,
        context_dropout: float,
    ) -> None:
        super().__init__()
        self.context_dropout = context_dropout
        self.gate = nn.Parameter(torch.full((1, CONTEXT), 0.1))
        self.embedding = nn.Parameter(0.1 * torch.randn(cells, _EMBEDDING))
        self.readout = _zeroed(Linear(CONTEXT, _EMBEDDING * outputs))
        self.highway = _zeroed(Linear(features, outputs)) if highway else None
        self.members = nn.ModuleList(
            CellMLP(features, CONTEXT + phases, width, outputs) for _ in range(members if width else 0)
        )

    def forward(self, features: Tensor, context: Tensor, phases: Tensor) -> Tensor:
        kept = F.dropout(torch.ones_like(context[:, :1]), self.context_dropout, self.training)
        context, rows = self.gate * context.tanh() * kept, features.flatten(1).T  # (B N, K)
        y = (self.embedding @ self.readout(context).unflatten(1, (_EMBEDDING, -1))).flatten(0, 1)
        if self.highway is not None:
            y = y + self.highway(rows)
        shared = torch.cat([context, phases], dim=1)
        members = [y + member(rows, self.embedding, shared) for member in self.members]
        return torch.stack(members or [y], dim=1).unflatten(0, (-1, len(self.embedding)))


class CellMLP(nn.Module):
    """Two hidden layers. What is the same for a whole cell or a whole window enters the first once, not per row."""

    def __init__(self, features: int, context: int, width: int, outputs: int) -> None:
        super().__init__()
        self.of_features, self.of_cell = Linear(features, width), Linear(_EMBEDDING, width)
        self.of_context = Linear(context, width)
        self.hidden, self.out = Linear(width, width, relu=True), _zeroed(Linear(width, outputs))

    def forward(self, rows: Tensor, embedding: Tensor, context: Tensor) -> Tensor:
        first = self.of_features(rows).unflatten(0, (-1, len(embedding))) + self.of_cell(embedding)
        first = first.add_(self.of_context(context)[:, None]).relu_()
        return self.out(self.hidden(first.flatten(0, 1)))


def _zeroed(layer: Linear) -> Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
