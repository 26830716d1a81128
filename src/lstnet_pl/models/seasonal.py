"""The default forecaster's network: LSTNet3D, with a local head over trailing seasonal profiles."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.layers.cell_features import PROFILE_STEPS, CellFeatures
from lstnet_pl.layers.local_head import CONTEXT, LocalHead
from lstnet_pl.layers.neighbours import neighbour_table
from lstnet_pl.layers.readout import Readout
from lstnet_pl.models.history import REACH, History, profile_reach
from lstnet_pl.models.lstnet import LSTNet3D
from lstnet_pl.stages import Stage
from lstnet_pl.windows import Windows

# A forecast, and how far below and above it the bounds of two intervals lie.
QUANTILES = 5
# The convolution reads at most this many values per frame. On a larger grid each is the mean of a run of cells.
_MOST_PATCHES = 2048
_HARMONICS = 8
_DECAY = 0.9


class SeasonalLSTNet(LSTNet3D):
    """Forecasts every lead up to `horizon` as a change from the last value, with the widths of two intervals.

    It needs history to be gathered for it, so use it through a `Forecaster`. Other arguments are `LSTNet3D`'s.

    Args:
        periods: The seasons, in steps.
        cells: The observed cells of the grid; by default all.
        clocked: Whether the series has a time axis, and so each season an absolute phase.
        covariate_steps: The values that all covariates add per cell.
        highway: Last values of its own that a cell reads, by default 12; 0 leaves the linear filter out.
        local: The width of the head's MLPs; 0 leaves them out.
        members: MLPs that train apart, and whose forecasts are averaged.
        neighbours: The most neighbouring cells that a cell reads.
        skip: By default the shortest period, if the window holds it.
        dropout: Also the share of past cycles that a profile passes over in training. The recurrent context is
            dropped twice as often.
    """

    def __init__(
        self,
        grid: Sequence[int],
        window: int,
        horizon: int,
        periods: Sequence[float] = (),
        cells: Tensor | None = None,
        clocked: bool = False,
        covariate_steps: int = 0,
        highway: int | None = None,
        local: int = 64,
        members: int = 3,
        neighbours: int = 12,
        conv_channels: int = 16,
        conv_kernel: int = 2,
        hidden: int = 16,
        layers: int = 1,
        skip: int | None = None,
        skip_hidden: int = 2,
        dropout: float = 0.25,
        candidate: str = "tanh",
        binary: bool = False,
    ) -> None:
        for name, value in {
            "highway": highway or 0,
            "local": local,
            "members": members,
            "neighbours": neighbours,
        }.items():
            require_count(name, value, least=int(name == "members"))
        cells = torch.arange(math.prod(grid)) if cells is None else cells
        patch = math.ceil(len(cells) / _MOST_PATCHES)
        if skip is None:
            skip = min((round(period) for period in periods if round(period) <= window - conv_kernel), default=0)
        trunk = conv_channels, conv_kernel, hidden, skip, skip_hidden
        super().__init__(
            [math.ceil(len(cells) / patch)],
            window,
            "temporal",
            *trunk,
            0,
            dropout,
            None,
            candidate,
            False,
            layers,
            binary,
        )
        require_count("window", window, least=PROFILE_STEPS)
        lags = max(min(12, window) if highway is None else highway, PROFILE_STEPS)
        if lags > window:
            raise UserError(
                f"highway={highway} reads more steps than window={window} holds; lower it or widen the window"
            )
        self.horizon, self.periods, self.patch, self.dropout = horizon, sorted(periods, reverse=True), patch, dropout
        self.phased = clocked and bool(periods)
        self.readout = Readout(
            hidden, CONTEXT, dropout, type(self.readout.linear), getattr(self.readout, "skip_gru", None)
        )
        table = neighbour_table(grid, cells.numpy(), neighbours)
        self.features = CellFeatures(lags, horizon, 2 * len(periods), covariate_steps, table)
        sizes = self.features.count, len(cells), 2 * _HARMONICS * len(periods) * clocked, QUANTILES * horizon
        self.head = LocalHead(*sizes, highway != 0, local, members, min(2 * dropout, 0.9))

    @property
    def history_needed(self) -> int:
        return max([self.window + REACH, *(profile_reach(period) + PROFILE_STEPS for period in self.periods)])

    @property
    def stages(self) -> list[Stage]:
        return [
            *super().stages,  # (B, CONTEXT)
            Stage("features", self.features, reads=["cells", "profiles", "covariates"]),  # (K, B, N)
            Stage("head", self.head, reads=["features", "readout", "phases"]),  # (B, N, members, L Q)
        ]

    def gather(
        self, history: History, clock: Tensor | None, covariates: Sequence[Tensor]
    ) -> tuple[Windows, Tensor, Tensor, Tensor]:
        """The arguments of `forward`. Each period gives two profiles: a mean of past cycles, and the last one."""
        x = history.recent(self.window)
        recent = x.last(PROFILE_STEPS).dense()
        naive = torch.cat([recent, recent[:, -1:].expand(-1, self.horizon, -1)], dim=1)[:, None]
        offsets, dropout, found = range(1 - PROFILE_STEPS, self.horizon + 1), self.dropout * self.training, []
        for period in self.periods:
            found += [
                history.profile(period, offsets, decay=_DECAY, dropout=dropout),
                history.profile(period, offsets, cycles=1),
            ]
        profiles = torch.stack(found, dim=1) if found else naive[:, :0]
        known = torch.cat([recent[:, :0], *(c.expand(-1, -1, recent.shape[2]) for c in covariates)], dim=1)
        return x, profiles.where(profiles == profiles, naive), self._phases(clock, recent), known

    def forward(self, x: Windows, profiles: Tensor, phases: Tensor, covariates: Tensor) -> Tensor:  # type: ignore[override]
        """(B, L, Q, N), scaled. In training each member's own forecast follows along Q."""
        patches = F.avg_pool1d(x.frames, self.patch, ceil_mode=True) if self.patch > 1 else x.frames
        y = self.runner(
            self.stages, input=x.over(patches), cells=x, profiles=profiles, phases=phases, covariates=covariates
        )
        y = (
            y.to(x.frames).unflatten(3, (self.horizon, QUANTILES)).permute(0, 3, 4, 2, 1).contiguous()
        )  # (B, L, Q, members, N)
        members = x.last(1).dense()[:, None] + y[:, :, 0]
        inner, further = F.softplus(y[:, :, 1:].mean(3)).chunk(2, dim=2)
        return torch.cat(
            [members.mean(2, keepdim=True), inner, inner + further, *([members] if self.training else [])], dim=2
        )

    def _phases(self, clock: Tensor | None, like: Tensor) -> Tensor:
        if not self.phased:
            return like[:, 0, :0]
        if clock is None:
            return like.new_zeros(like.shape[0], 2 * _HARMONICS * len(self.periods))
        # Whole numbers keep the phase exact decades after 1970.
        lengths = clock.new_tensor([round(period * 10_000) for period in self.periods])
        turns = (clock[:, None] * 10_000 % lengths).to(like) / lengths.to(like)
        angles = (2 * math.pi * turns[:, :, None] * torch.arange(1, _HARMONICS + 1).to(like)).flatten(1)
        phases = torch.cat([angles.sin(), angles.cos()], dim=1)
        # Some training windows go without, so that a history with no timestamps is nothing new to the network.
        return phases * (torch.rand_like(phases[:, :1]) >= self.dropout / 4) if self.training else phases
