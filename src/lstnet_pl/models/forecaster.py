"""One module from raw frames to a forecast in the file's units."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError
from lstnet_pl.models.history import REACH, History, profile_reach
from lstnet_pl.models.lstnet import LSTNet3D
from lstnet_pl.models.scaling import Scaling
from lstnet_pl.models.seasonal import SeasonalLSTNet
from lstnet_pl.windows import Windows

BASELINES = "persistence", "seasonal"
# What lies along Q: the forecast, then the lower and upper bound of each interval.
COVERAGES = 0.8, 0.95
BOUNDS = "lower_80", "upper_80", "lower_95", "upper_95"


class Forecaster(nn.Module):
    """Maps raw history, NaN included, to (B, L, Q, *grid) in the file's units. Masked cells come out as NaN.

    The last frame of the history is the origin, and lead l is the frame l steps after it. A `SeasonalLSTNet` gives
    every lead up to `horizon`, with intervals (Q = 5), blended with the baselines. Any other network gives that lead
    alone (L = Q = 1), and maps (B, window, *grid) to (B, *grid), where a masked grid is the list of its N cells.

    Args:
        season: The period of the seasonal baseline. At 1 that is a mean of the last few values.
        covariates: The mean and the deviation of each covariate, (K, 2).
    """

    blend: Tensor  # (L, 3): the shares of the network and of the baselines
    stretch: Tensor  # (L, 2): the factor on the width of each interval
    covariates: Tensor

    def __init__(
        self,
        network: nn.Module,
        scaling: Scaling,
        grid: Sequence[int],
        window: int,
        horizon: int,
        season: float = 1,
        covariates: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.network, self.scaling = network, scaling
        self.grid, self.window, self.horizon, self.season = tuple(grid), window, horizon, season
        self.calibrated = isinstance(network, SeasonalLSTNet)
        self.leads = list(range(1 if self.calibrated else horizon, horizon + 1))
        self.register_buffer("blend", torch.tensor([[1.0, 0.0, 0.0]]).repeat(len(self.leads), 1))
        self.register_buffer("stretch", torch.ones(len(self.leads), len(COVERAGES)))
        self.register_buffer("covariates", torch.empty(0, 2) if covariates is None else covariates.clone())

    @property
    def history_needed(self) -> int:
        """A forecast is a pure function of this many last frames. Of fewer, down to `window`, it uses what there is."""
        if isinstance(self.network, SeasonalLSTNet):
            return max(self.network.history_needed, self.baseline_history)
        return self.window + REACH

    @property
    def baseline_history(self) -> int:
        return max(profile_reach(self.season), REACH) + 1

    def forward(
        self, history: Windows | Tensor, clock: Tensor | None = None, covariates: Sequence[Tensor] = ()
    ) -> Tensor:
        """Forecast from (B, T, *grid) frames, or `Windows` over them.

        `clock` (B,) is the origin's time in whole steps since 1970; without it no season has an absolute phase.
        Each covariate is (B, steps, 1 or M): its last few values, and for a known-future one those up to the horizon.
        """
        scaled = self.scaled(history, clock, covariates)
        forecast = self.finish(scaled, self.baselines(history) if self.calibrated else None)
        if forecast.shape[-1] < math.prod(self.grid):
            masked = forecast.new_full((*forecast.shape[:-1], math.prod(self.grid)), math.nan)
            forecast = masked.index_copy_(-1, self.scaling.cells, forecast)
        return forecast.unflatten(-1, self.grid)

    def scaled(
        self, history: Windows | Tensor, clock: Tensor | None = None, covariates: Sequence[Tensor] = (), loop: int = 0
    ) -> Tensor:
        """The network's own answer, (B, L, Q, N), which training fits. Bounds are distances from the forecast.

        `loop` is `History`'s, and for training alone.
        """
        raw = Windows.of(history)
        if raw.length < self.window or raw.frames.shape[1:] not in (self.grid, (math.prod(self.grid),)):
            given, needed = (raw.length, *raw.frames.shape[1:]), (self.window, *self.grid)
            raise UserError(f"got a history of shape {given}; give at least {needed}")
        past = History(raw, self.history_needed, self.scaling, loop)
        if isinstance(self.network, SeasonalLSTNet):
            return self.network(*self.network.gather(past, clock, self._standardised(covariates)))
        x = past.recent(self.window)
        if not isinstance(self.network, LSTNet3D):
            cells = x.frames.shape[1]
            return self._one_lead(x.dense().unflatten(2, self.grid if cells == math.prod(self.grid) else (cells,)))
        return self._one_lead(x)

    def baselines(self, history: Windows | Tensor) -> Tensor:
        """The last value, and the seasonal mean, scaled: (B, L, 2, N)."""
        past = History(history, self.baseline_history, self.scaling)
        last, profile = past.recent(1).dense(), past.profile(self.season, self.leads)
        return torch.stack([last.expand_as(profile), profile.where(profile == profile, last)], dim=2)

    def finish(self, scaled: Tensor, baselines: Tensor | None) -> Tensor:
        """Blend, calibrate and unscale the result of `scaled`: (B, L, Q, N)."""
        if not self.calibrated or baselines is None:
            return self.scaling.restore(scaled)
        point = (torch.cat([scaled[:, :, :1], baselines], dim=2) * self.blend[..., None]).sum(2, keepdim=True)
        inner = scaled[:, :, 1:3] * self.stretch[:, :1, None]
        outer = torch.maximum(inner, scaled[:, :, 3:5] * self.stretch[:, 1:, None])
        sides = scaled.new_tensor([[-1.0], [1.0]])
        forecast = torch.cat([point, point + sides * inner, point + sides * outer], dim=2)
        return torch.maximum(self.scaling.restore(forecast), self.scaling.least)

    def _one_lead(self, x: Windows | Tensor) -> Tensor:
        return self.network(x).flatten(1)[:, None, None].to(self.scaling.scale)

    def _standardised(self, covariates: Sequence[Tensor]) -> list[Tensor]:
        if len(covariates) != len(self.covariates):
            raise UserError(f"got {len(covariates)} covariates; give the {len(self.covariates)} that the model reads")
        values = (x.to(self.covariates) if x.shape[2] == 1 else self.scaling.select(x) for x in covariates)
        return [((x - mean) / spread).nan_to_num(0, 0, 0) for x, (mean, spread) in zip(values, self.covariates)]
