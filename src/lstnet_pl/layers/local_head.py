"""The default forecaster's head: what each cell knows of itself, and the small networks that all cells share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lstnet_pl.layers.linear import Linear
from lstnet_pl.windows import Windows

# Steps up to and including the origin at which the seasonal profiles are read.
PROFILE_STEPS = 4
_EMBEDDING = 16


class CellFeatures(nn.Module):
    """Describes each cell by changes and departures, which hold at any level: (K, B, N). It has no weights."""

    neighbours: Tensor

    def __init__(self, lags: int, horizon: int, profiles: int, covariate_steps: int, neighbours: Tensor) -> None:
        super().__init__()
        self.lags = lags
        self.register_buffer("neighbours", neighbours, persistent=False)
        shared = 2 + min(profiles, 2)
        self.count = lags + 1 + profiles * (PROFILE_STEPS + horizon) + shared * (len(neighbours) + 1) + covariate_steps

    def forward(self, x: Windows, profiles: Tensor, covariates: Tensor) -> Tensor:
        """`profiles` are (B, P, PROFILE_STEPS + L, N), and `covariates` (B, steps, N)."""
        recent = x.last(self.lags).dense().transpose(0, 1)  # (T, B, N)
        last, changes = recent[-1:], recent.diff(dim=0)
        features = [changes, last.asinh() / 2, changes.abs().mean(0, keepdim=True), covariates.transpose(0, 1)]
        shared = [changes[-2:]]
        for number, profile in enumerate(profiles.permute(1, 2, 0, 3)):
            past, ahead = profile[:PROFILE_STEPS], profile[PROFILE_STEPS:]
            departures = recent[-PROFILE_STEPS:] - past
            features += [departures[-1:], departures.diff(dim=0), ahead - past[-1:]]
            if number == 0:
                shared += [departures[-1:], departures[-1:] - departures[-2:-1]]
        told = torch.cat(shared)  # What a cell tells its neighbours and the whole grid.
        features += [told[..., cells] for cells in self.neighbours] + [told.mean(2, keepdim=True).expand_as(told)]
        return torch.cat(features)


class LocalHead(nn.Module):
    """Maps a cell's features, its embedding and the recurrent context to (B, N, outputs). It starts at zero.

    Three terms add up: the context read out per cell, a linear filter (LSTNet's highway), and an MLP.
    """

    def __init__(self, features: int, cells: int, context: int, phases: int, outputs: int, width: int, highway: bool, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Parameter(0.1 * torch.randn(cells, _EMBEDDING))
        self.readout = _zeroed(Linear(context, _EMBEDDING * outputs))
        self.highway = _zeroed(Linear(features, outputs)) if highway else None
        self.mlp = CellMLP(features, context + phases, width, outputs, dropout) if width else None

    def forward(self, features: Tensor, context: Tensor, phases: Tensor) -> Tensor:
        rows = features.flatten(1).T  # (B N, K)
        y = (self.embedding @ self.readout(context).unflatten(1, (_EMBEDDING, -1))).flatten(0, 1)
        if self.highway is not None:
            y = y + self.highway(rows)
        if self.mlp is not None:
            y = y + self.mlp(rows, self.embedding, torch.cat([context, phases], dim=1))
        return y.unflatten(0, (-1, len(self.embedding)))


class CellMLP(nn.Module):
    def __init__(self, features: int, context: int, width: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.of_features, self.of_cell, self.of_context = Linear(features, width), Linear(_EMBEDDING, width), Linear(context, width)
        self.hidden, self.out = Linear(width, width, relu=True), _zeroed(Linear(width, outputs))

    def forward(self, rows: Tensor, embedding: Tensor, context: Tensor) -> Tensor:
        first = self.of_features(rows).unflatten(0, (-1, len(embedding))) + self.of_cell(embedding)
        first = first.add_(self.of_context(context)[:, None]).relu_()
        return self.out(self.hidden(first.flatten(0, 1)))


def _zeroed(layer: Linear) -> Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
