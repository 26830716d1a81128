"""A trained forecaster at work: backtests and forecasts, in the file's units and coordinates."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from lstnet_pl.data import scratch, writers
from lstnet_pl.data.batches import Examples, in_order
from lstnet_pl.data.results import Result
from lstnet_pl.errors import UserError
from lstnet_pl.models.forecaster import BOUNDS, Forecaster
from lstnet_pl.runs.observations import Observations, evaluation_size
from lstnet_pl.runs.problem import Problem
from lstnet_pl.runs.run import PathLike, Run


class ForecastRun(Run):
    """In `backtest` and `forecast`, `intervals=True` gives a Dataset with the bounds beside the forecast.

    `out` writes .nc, .zarr, .csv, .npz or .npy, and the result is then mapped from disk, not held in memory.
    """

    model: Forecaster

    @cached_property
    def problem(self) -> Problem:
        return Problem.from_plain(self.stored)

    @property
    def history_needed(self) -> int:
        """A forecast is a pure function of this many last frames, and their timestamps."""
        return self.model.history_needed

    def backtest(self, *, intervals: bool = False, out: PathLike | None = None) -> xr.DataArray | xr.Dataset:
        """The forecast of every test target at each lead, (time, lead, *grid), where time is the target's."""
        self._check(intervals, out, self._data)
        series, leads = self._observations.series, self.model.leads
        targets = self.problem.test_targets(series, self.config["data"]["split"])
        examples = self._observations.examples(self.model, targets)
        shape = len(targets), len(leads), self.problem.layout.cells
        values = [scratch.allocate(shape, on_disk=out is not None) for _ in range(5 if intervals else 1)]
        for origins in in_order(examples.origins, evaluation_size(self.model)):
            forecast = self._run(examples, origins)
            rows = origins[:, None] + np.array(leads) - targets.start
            kept = (rows >= 0) & (rows < len(targets))
            for quantile, array in enumerate(values):
                array[rows[kept], kept.nonzero()[1]] = forecast[:, :, quantile][kept]
        return self._deliver(values, series.timeline.labels(targets), leads, out)

    def forecast(
        self, history: Any = None, *, intervals: bool = False, out: PathLike | None = None
    ) -> xr.DataArray | xr.Dataset:
        """The steps after the end of `history`, (time, *grid). It is a file or an array; by default the run's own."""
        history = self._data if history is None else history
        self._check(intervals, out, history)
        observations = self.problem.observe(self.config["data"], history, tail=self.history_needed)
        origin = self._origin(observations)
        examples = observations.examples(self.model, range(0))
        forecast = self._run(examples, np.array([origin]))[0, :, : 5 if intervals else 1]
        times = observations.series.timeline.labels(origin + np.array(self.model.leads))
        return self._deliver(list(forecast.swapaxes(0, 1)), times, None, out)

    def predict(self, source: Any, out: PathLike) -> xr.DataArray | xr.Dataset:
        return self.forecast(source, intervals=self.model.calibrated and Path(out).suffix != ".npy", out=out)

    def example(self) -> tuple[Any, ...]:
        clock = torch.zeros(2, dtype=torch.long) if getattr(self.model.network, "phased", False) else None
        covariates = [torch.zeros(2, *shape) for shape in self.problem.covariate_shapes.values()]
        return torch.zeros(2, self.history_needed, *self.model.grid), clock, covariates

    def signature(self) -> dict[str, list[str]]:
        clock = [] if self.example()[1] is None else ["clock"]
        return {"input_names": ["history", *clock, *self.problem.covariate_shapes], "output_names": ["forecast"]}

    def plots(self) -> dict[str, Any]:
        from lstnet_pl.runs import plots

        return {"forecast": plots.plot_forecast, "error_map": plots.plot_error_map, "skill": plots.plot_skill}

    @cached_property
    def _observations(self) -> Observations:
        return self.problem.observe(self.config["data"], self._data)

    def _check(self, intervals: bool, out: PathLike | None, source: Any) -> None:
        if intervals and not self.model.calibrated:
            raise UserError("this model gives no intervals; train with +experiment=forecast for them")
        if out is not None:
            data = self.config["data"]
            writers.check(Path(out), intervals, [source, data["path"], data["covariates"]["path"]])

    def _origin(self, observations: Observations) -> int:
        """The last frame. Where the file runs on to carry known-future covariates, the last one with a value."""
        series, window, data = observations.series, self.model.window, self.config["data"]
        origin, cells = len(series) - 1, self.model.scaling.cells.cpu().numpy()
        if data["covariates"]["future"] and not data["covariates"]["path"]:
            while origin > 0 and np.isnan(series.values[origin]).all():
                origin -= 1
        if origin + 1 < window:
            raise UserError(f"the history has {origin + 1} steps, and the model reads {window}; give a longer one")
        if not series.has_values(range(origin + 1 - window, origin + 1), cells):
            raise UserError(f"the last {window} steps of the history are all missing; cut it after its last value")
        for covariate in observations.covariates:
            frames = origin + np.arange(1, covariate.ahead + 1)
            if (absent := np.isnan(covariate.at(frames)).all(1)).any():
                when = series.timeline.labels(frames[absent])[0]
                raise UserError(
                    f"the known-future covariate {covariate.name} has no value for {when}; add it up to the horizon"
                )
        return origin

    def _run(self, examples: Examples, origins: np.ndarray) -> np.ndarray:
        """(B, L, Q, M)"""
        with torch.no_grad():
            return self.model.eval()(*examples.inputs(origins)).flatten(3).float().cpu().numpy()

    def _deliver(self, values: list[np.ndarray], times: Any, leads: list[int] | None, out: PathLike | None) -> Any:
        result = Result(dict(zip(["", *BOUNDS], values)), self.problem.layout, self.problem.timeline.name, times, leads)
        if out is not None:
            writers.write(result, Path(out))
        return result.labelled()
