"""What the default forecaster's head knows of each cell."""

import torch
from torch import Tensor, nn

from lstnet_pl.ops.observed_mean import observed_mean
from lstnet_pl.windows import Windows

# Steps up to and including the origin at which the seasonal profiles are read.
PROFILE_STEPS = 4


class CellFeatures(nn.Module):
    """Describes each cell by changes and departures, which hold at any level: (K, B, N). It has no weights.

    A cell's own features are its last `lags` changes, and for each profile its departures and the course ahead. It
    also hears the latest of these from each of its `neighbours` (S, N), two wider surroundings, and the whole grid.
    """

    neighbours: Tensor

    def __init__(self, lags: int, horizon: int, profiles: int, covariate_steps: int, neighbours: Tensor) -> None:
        super().__init__()
        self.lags = lags
        self.register_buffer("neighbours", neighbours, persistent=False)
        heard = (4 if profiles else 2) * (len(neighbours) + (3 if len(neighbours) else 1))
        self.count = lags + 1 + profiles * (PROFILE_STEPS + horizon) + covariate_steps + heard

    def forward(self, x: Windows, profiles: Tensor, covariates: Tensor) -> Tensor:
        """`profiles` are (B, P, PROFILE_STEPS + L, N), and `covariates` (B, steps, N)."""
        recent = x.last(self.lags).dense().transpose(0, 1)  # (T, B, N)
        changes = recent.diff(dim=0)
        own = [changes, recent[-1:].asinh() / 2, changes.abs().mean(0, keepdim=True), covariates.transpose(0, 1)]
        told = [changes[-2:]]
        for number, profile in enumerate(profiles.permute(1, 2, 0, 3)):
            past, ahead = profile[:PROFILE_STEPS], profile[PROFILE_STEPS:]
            departures = recent[-PROFILE_STEPS:] - past
            own += [departures[-1:], departures.diff(dim=0), ahead - past[-1:]]
            told += [] if number else [departures[-1:], departures[-2:].diff(dim=0)]
        return torch.cat(own + self._heard(torch.cat(told)))

    def _heard(self, told: Tensor) -> list[Tensor]:
        heard = [told.mean(2, keepdim=True).expand_as(told), *(told[..., cells] for cells in self.neighbours)]
        spread, weights = told.flatten(0, 1).T, told.new_ones(len(self.neighbours))
        for _ in range(2 if len(self.neighbours) else 0):
            spread = observed_mean(observed_mean(spread, self.neighbours.T, weights), self.neighbours.T, weights)
            heard.append(spread.T.reshape(told.shape))
        return heard
