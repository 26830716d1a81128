"""A forecasting problem: all that a run settles from its training data, and needs again once that data is gone."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.data.batches import Examples
from lstnet_pl.data.covariates import Covariate
from lstnet_pl.data.layout import Layout
from lstnet_pl.data.named import NAMED_SERIES
from lstnet_pl.data.periods import infer_periods, strongest
from lstnet_pl.data.reading import Reading, listed
from lstnet_pl.data.series import Series
from lstnet_pl.data.sources import read_series
from lstnet_pl.data.splits import split_frames
from lstnet_pl.data.timeline import Timeline
from lstnet_pl.errors import UserError, require_choice, require_count
from lstnet_pl.layers.convolution import TemporalConv
from lstnet_pl.models.forecaster import Forecaster
from lstnet_pl.models.scaling import Scaling
from lstnet_pl.models.seasonal import SeasonalLSTNet
from lstnet_pl.runs import networks
from lstnet_pl.runs.settings import Settings

# Frames by whose checksums a file without a time axis is lined up with the one that trained.
_LANDMARK = 16
MOST_LEADS = 1000


@dataclass(frozen=True, eq=False)
class Observations:
    series: Series
    covariates: list[Covariate]

    @classmethod
    def read(
        cls, data: Settings, source: Any = None, problem: Problem | None = None, tail: int | None = None
    ) -> Observations:
        """Read `source`, or else what the `data.*` settings name. For a trained `problem` it must match."""
        if source is None and data["path"] is not None:
            source = data["path"]
        elif source is None:
            if data["name"] is None:
                raise UserError("there is no data; give data.path=FILE, or from Python the array itself")
            require_choice("data.name", data["name"], NAMED_SERIES)
            source = NAMED_SERIES[data["name"]]()
        reading, given = Reading(**{field.name: data[field.name] for field in fields(Reading)}), data["covariates"]
        if not isinstance(given, dict):
            raise UserError(f"data.covariates={given} does not say their kind; use data.covariates.past or .future")
        past, future = ([str(name) for name in listed(given[kind])] for kind in ("past", "future"))
        like, horizon = problem.layout if problem else None, data["horizon"]
        require_count("data.horizon", horizon)
        series = read_series(
            source, data["variable"], reading, like=like, beside=past + future, tail=None if future else tail
        )
        if leaking := set(future) & set(series.layout.variables):
            raise UserError(f"{leaking.pop()} is forecast, so it is not known in advance; drop it from data.covariates")
        if problem is not None:
            problem.require_same_steps(series.timeline)
        source, aheads = given["path"] or source, dict.fromkeys(past, 0) | dict.fromkeys(future, int(horizon))
        return cls(series, [Covariate.read(source, name, reading, series, ahead) for name, ahead in aheads.items()])

    def examples(self, model: Forecaster, targets: range) -> Examples:
        length = max(model.history_needed, model.baseline_history)
        return Examples(self.series, self.covariates, targets, model.leads, length)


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

    def require_same_steps(self, timeline: Timeline) -> None:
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


def evaluation_size(model: Forecaster) -> int:
    """Windows per batch where nothing trains: as many as keep the working set near the cache's size."""
    cells = len(model.scaling.cells)
    if model.calibrated:
        return min(max(32_768 // cells // math.ceil(model.horizon / 8), 1), 512)
    shares = isinstance(getattr(model.network, "conv", None), TemporalConv)
    return min(max(2**22 // cells // (1 if shares else model.window), 1), 1024)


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
