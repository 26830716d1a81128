"""The default forecaster's network: LSTNet3D, with a local head over trailing seasonal profiles."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.layers.local_head import PROFILE_STEPS, CellFeatures, LocalHead
from lstnet_pl.layers.neighbours import neighbour_table
from lstnet_pl.layers.readout import Readout
from lstnet_pl.models.history import CYCLES, REACH, History, profile_reach
from lstnet_pl.models.lstnet import LSTNet3D
from lstnet_pl.stages import Stage
from lstnet_pl.windows import Windows

# The convolution reads at most this many values per frame. On a larger grid each is the mean of a run of cells.
_MOST_PATCHES = 2048
_CONTEXT = 16
_HARMONICS = 4


class SeasonalLSTNet(LSTNet3D):
    """Forecasts every lead up to `horizon`, with the widths of two intervals, as a change from the last value."""

    def __init__(
        self,
        grid: Sequence[int],
        window: int,
        horizon: int,
        periods: Sequence[float] = (),
        cells: Tensor | None = None,
        clocked: bool = False,
        covariate_steps: int = 0,
        highway: int = 12,
        local: int = 96,
        neighbours: int = 12,
        context_dropout: float = 0.5,
        skip: int | None = None,
        conv_channels: int = 16,
        conv_kernel: int = 2,
        hidden: int = 16,
        skip_hidden: int = 2,
        dropout: float = 0.2,
        **lstnet: Any,
    ) -> None:
        cells = torch.arange(math.prod(grid)) if cells is None else cells
        patch = math.ceil(len(cells) / _MOST_PATCHES)
        if skip is None:
            skip = next((round(period) for period in sorted(periods) if round(period) <= window - conv_kernel), 0)
        sizes = {"conv_channels": conv_channels, "conv_kernel": conv_kernel, "hidden": hidden, "skip_hidden": skip_hidden}
        super().__init__([math.ceil(len(cells) / patch)], window, skip=skip, highway=0, dropout=dropout, **sizes, **lstnet)
        self.horizon, self.periods, self.clocked, self.patch = horizon, sorted(periods), clocked, patch
        self.readout = Readout(hidden, _CONTEXT, dropout, type(self.readout.linear), self.readout.skip_gru)
        lags = max(min(highway, window), PROFILE_STEPS)
        self.features = CellFeatures(lags, horizon, 2 * len(periods), covariate_steps, neighbour_table(grid, cells.numpy(), neighbours))
        phases = 2 * _HARMONICS * len(periods) * clocked
        self.head = LocalHead(self.features.count, len(cells), _CONTEXT, phases, 5 * horizon, local, highway > 0, dropout)
        self.gate = _Gate(context_dropout)

    @property
    def history_needed(self) -> int:
        return max([self.window + REACH, *(profile_reach(period) + PROFILE_STEPS for period in self.periods)])

    @property
    def stages(self) -> list[Stage]:
        return [
            *super().stages,
            Stage("gate", self.gate, reads=["readout"]),
            Stage("features", self.features, reads=["cells", "profiles", "covariates"]),  # (K, B, N)
            Stage("head", self.head, reads=["features", "gate", "phases"]),  # (B, N, L Q)
        ]

    def read(self, history: History, clock: Tensor | None, covariates: Sequence[Tensor]) -> Tensor:
        """Gather this network's inputs from raw history, and run it."""
        x = history.recent(self.window)
        recent = x.last(PROFILE_STEPS).dense()
        naive = torch.cat([recent, recent[:, -1:].expand(-1, self.horizon, -1)], dim=1)[:, None]
        offsets = range(1 - PROFILE_STEPS, self.horizon + 1)
        found = [history.profile(period, offsets, cycles) for period in reversed(self.periods) for cycles in (CYCLES, 1)]
        profiles = torch.stack(found, dim=1) if found else naive[:, :0]
        known = torch.cat([recent[:, :0], *(c.expand(-1, -1, recent.shape[2]) for c in covariates)], dim=1)
        return self(x, profiles.where(profiles == profiles, naive), self._phases(clock, recent), known)

    def forward(self, x: Windows, profiles: Tensor, phases: Tensor, covariates: Tensor) -> Tensor:  # type: ignore[override]
        patches = F.avg_pool1d(x.frames, self.patch, ceil_mode=True) if self.patch > 1 else x.frames
        y = self.runner(self.stages, input=x.over(patches.clamp(-8,8)), cells=x, profiles=profiles, phases=phases, covariates=covariates)
        y = y.to(x.frames).mT.unflatten(1, (self.horizon, 5))
        widths = F.softplus(y[:, :, 1:].contiguous())
        return torch.cat([x.last(1).dense()[:, None] + y[:, :, :1], widths[:, :, :2], widths[:, :, :2] + widths[:, :, 2:]], dim=2)

    def _phases(self, clock: Tensor | None, like: Tensor) -> Tensor:
        if not (self.clocked and self.periods):
            return like[:, 0, :0]
        if clock is None:
            raise UserError("this model was trained with a time axis and got none; give the history its timestamps")
        # Whole numbers keep the phase exact decades after 1970.
        lengths = clock.new_tensor([round(period * 10_000) for period in self.periods])
        turns = (clock[:, None] * 10_000 % lengths).to(like) / lengths.to(like)
        angles = (2 * math.pi * turns[:, :, None] * torch.arange(1, _HARMONICS + 1).to(like)).flatten(1)
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class _Gate(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.gain = nn.Parameter(torch.full((1, _CONTEXT), 0.1))

    def forward(self, context: Tensor) -> Tensor:
        return self.gain * context.tanh() * F.dropout(torch.ones_like(context[:, :1]), self.dropout, self.training)
