"""Further inputs of a forecast, on the time axis of the series."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.data.layout import Layout
from lstnet_pl.data.reading import Reading
from lstnet_pl.data.series import Series
from lstnet_pl.data.sources import read_series
from lstnet_pl.errors import UserError

# Values up to and including the origin that a forecast reads.
PAST_STEPS = 4


@dataclass(frozen=True, eq=False)
class Covariate:
    name: str
    series: Series
    shift: int  # Its own frame at frame 0 of the forecast series.
    ahead: int  # Steps past the origin that may be read: the horizon if it is known in advance, else none.

    @classmethod
    def read(cls, source: Any, name: str, reading: Reading, target: Series, ahead: int) -> Covariate:
        """Read one value per step, or one per cell of the target's grid."""
        series = read_series(source, name, reading)
        if series.layout.cells > 1:
            like = Layout(series.layout.variables, target.layout.dims, target.layout.coords)
            series = series if like == series.layout else read_series(source, name, reading, like=like)
        ours, theirs = target.timeline, series.timeline
        shift = (ours.start - theirs.start) / ours.step
        if not ours.keeps_step_with(theirs) or abs(shift - round(shift)) > 0.02:
            raise UserError(
                f"the covariate {name} has steps of {theirs.describe_step()} from {theirs.labels([0])[0]}, and the "
                f"series of {ours.describe_step()} from {ours.labels([0])[0]}; give both the same times"
            )
        return cls(name, series, round(shift), ahead)

    def at(self, frames: np.ndarray) -> np.ndarray:
        """Its values at frames of the forecast series, NaN outside its own."""
        own = frames + self.shift
        values = self.series.values[own.clip(0, len(self.series) - 1)]
        values[(own < 0) | (own >= len(self.series))] = np.nan
        return values

    def around(self, origins: np.ndarray, variables: int) -> Tensor:
        """What forecasts from these origins may read, (B, steps, 1 or M)."""
        values = torch.from_numpy(self.at(origins[:, None] + np.arange(1 - PAST_STEPS, self.ahead + 1)))
        return values if values.shape[2] == 1 else values.tile(variables)

    def moments(self, stop: int) -> tuple[float, float]:
        """The mean and the deviation over the frames before `stop`."""
        own = range(max(0, self.shift), min(len(self.series), stop + self.shift))
        count = sum(np.count_nonzero(block == block) for block in self.series.blocks(own))
        if not count:
            raise UserError(f"the covariate {self.name} has no value in the training split; give one that covers it")
        mean = sum(np.nansum(block, dtype=np.float64) for block in self.series.blocks(own)) / count
        squares = sum(np.nansum(np.square(block - np.float64(mean))) for block in self.series.blocks(own))
        return float(mean), float(np.sqrt(squares / count)) or 1.0
