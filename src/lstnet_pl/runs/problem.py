"""A forecasting problem: all that a run settles from its training data, and needs again once that data is gone."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.data.layout import Layout
from lstnet_pl.data.periods import infer_periods, strongest
from lstnet_pl.data.reading import listed
from lstnet_pl.data.series import Series
from lstnet_pl.data.splits import split_frames
from lstnet_pl.data.timeline import Timeline
from lstnet_pl.errors import UserError, require_count
from lstnet_pl.models.forecaster import Forecaster
from lstnet_pl.models.scaling import Scaling
from lstnet_pl.models.seasonal import SeasonalLSTNet
from lstnet_pl.runs import networks
from lstnet_pl.runs.observations import Observations
from lstnet_pl.runs.settings import Settings

# Frames by whose checksums a file without a time axis is lined up with the one that trained.
_LANDMARK = 16
MOST_LEADS = 1000


@dataclass(frozen=True, eq=False)
class Problem:
    layout: Layout
    timeline: Timeline
    horizon: int
    window: int
    periods: list[float]
    season: float
    scaling: dict[str, Tensor]
    covariates: Tensor  # (K, 2): their means and deviations
    covariate_shapes: dict[str, list[int]]  # By name: its steps, and 1 or M.
    fingerprint: str
    seen: int  # The frames before this one trained or validated the model,
    landmark: list[int]  # and these are the checksums of the last of them.

    @classmethod
    def fit(cls, observations: Observations, settings: Settings, make: networks.Constructor) -> Problem:
        """Everything here comes from the training split alone, but for the fingerprint and the landmark."""
        series, data, seasonal = observations.series, settings["data"], make is SeasonalLSTNet
        splits, horizon, layout = split_frames(len(series), data["split"]), data["horizon"], series.layout
        stop = splits.train.stop
        if seasonal and horizon > MOST_LEADS:
            raise UserError(
                f"data.horizon={horizon} is over the {MOST_LEADS} leads allowed; use a longer step with data.resample"
            )
        if data["window"] != "auto":
            require_count("data.window", data["window"])
        least = (4 if data["window"] == "auto" else data["window"]) + horizon
        if stop < least or not splits.val or not splits.test:
            raise UserError(
                f"the series has {len(series)} steps, of which data.split={data['split']} trains on {stop}, and "
                f"data.window={data['window']} with data.horizon={horizon} needs {least} there and one in each other "
                "split; shorten them or give a longer series"
            )
        method = data["scaling"]
        if method == "auto":
            method = "change" if seasonal else "max" if settings["model"].get("output") else "standard"
        scaling = Scaling.fit(
            series.blocks(splits.train), method, layout.variable_of_cells(), layout.quantity_of_cells()
        )
        if not data["non_negative"]:
            scaling.least.fill_(-torch.inf)
        periods = infer_periods(series, stop) if data["periods"] == "auto" else _checked(listed(data["periods"]), stop)
        return cls(
            layout=layout,
            timeline=series.timeline,
            horizon=horizon,
            window=_window(periods, stop - horizon) if data["window"] == "auto" else data["window"],
            periods=periods,
            season=strongest(series, stop, periods),
            scaling=dict(scaling.state_dict()),
            covariates=torch.tensor([c.moments(stop) for c in observations.covariates]).reshape(-1, 2),
            covariate_shapes={
                c.name: list(c.around(np.zeros(1, int), len(layout.variables)).shape[1:])
                for c in observations.covariates
            },
            fingerprint=series.fingerprint(),
            seen=splits.val.stop,
            landmark=series.checksums[: splits.val.stop][-_LANDMARK:].tolist(),
        )

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Problem:
        parts: dict[str, Any] = {"layout": Layout(**plain["layout"]), "timeline": Timeline(**plain["timeline"])}
        return cls(**plain | parts)

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    def forecaster(self, model: Settings, make: networks.Constructor) -> Forecaster:
        cells, grid = self.scaling["cells"], self.layout.grid
        if make is SeasonalLSTNet:
            facts = {"grid": grid, "cells": cells, "periods": self.periods, "clocked": self.timeline.clock is not None}
        else:
            facts = {"grid": grid if len(cells) == self.layout.cells else (len(cells),)}
        facts |= {
            "window": self.window,
            "horizon": self.horizon,
            "covariate_steps": sum(steps for steps, _ in self.covariate_shapes.values()),
        }
        if self.covariate_shapes and make is not SeasonalLSTNet:
            raise UserError("this model reads no data.covariates; drop them, or use +experiment=forecast")
        network = networks.build(make, model, **facts)
        return Forecaster(
            network, Scaling(**self.scaling), grid, self.window, self.horizon, self.season, self.covariates
        )

    def observe(self, data: Settings, source: Any, tail: int | None = None) -> Observations:
        """Read data for this problem. Another grid, variable, unit, step or calendar is refused."""
        observations = Observations.read(data, source, self.layout, tail)
        self._require_same_steps(observations.series.timeline)
        return observations

    def _require_same_steps(self, timeline: Timeline) -> None:
        ours = self.timeline
        if "frames" in (ours.unit, timeline.unit) or ours.keeps_step_with(timeline):
            return
        if ours.calendar != timeline.calendar:
            found, needed = (axis.calendar or "standard" for axis in (timeline, ours))
            raise UserError(f"the data has the {found} calendar, and the model the {needed} one; convert it")
        raise UserError(
            f"the data has steps of {timeline.describe_step()}, and the model of {ours.describe_step()}; resample it"
        )

    def test_targets(self, series: Series, shares: list[float]) -> range:
        """The test split, less any frame that trained or validated the model, however the file has changed."""
        test, seen = split_frames(len(series), shares).test, self.seen
        if "frames" not in (series.timeline.unit, self.timeline.unit):
            seen += round((self.timeline.start - series.timeline.start) / self.timeline.step)
        elif len(series) >= len(self.landmark) and series.fingerprint() != self.fingerprint:
            runs = np.lib.stride_tricks.sliding_window_view(series.checksums, len(self.landmark))
            if len(found := np.flatnonzero((runs == self.landmark).all(1))):
                seen = int(found[-1]) + len(self.landmark)
        if max(test.start, seen) >= len(series):
            raise UserError(
                f"none of the data's {len(series)} steps lies after those that trained the model; give later data"
            )
        return range(max(test.start, seen), len(series))


def _checked(periods: list[Any], frames: int) -> list[float]:
    for period in periods:
        if not isinstance(period, int | float) or not 2 <= period < frames:
            raise UserError(f"data.periods holds {period}; give steps from 2 to below the {frames} that train, or auto")
    return sorted(set(periods))


def _window(periods: list[float], room: int) -> int:
    """Two of the shortest cycles and the convolution's margin, or one cycle where two would be long."""
    cycle = round(periods[0]) if periods else 0
    wanted = max(24, (2 if cycle <= 200 and 4 * cycle <= room else 1) * cycle + 4)
    return min(room, max(4, min(wanted, room // 2), cycle + 4))
