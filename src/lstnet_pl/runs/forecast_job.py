"""The parts that train and test a forecaster."""

from __future__ import annotations

import math
from typing import Any

from lstnet_pl.data.forecast_data import Batching, ForecastData
from lstnet_pl.data.splits import split_frames
from lstnet_pl.errors import UserError, require_count
from lstnet_pl.models.forecaster import BASELINES
from lstnet_pl.runs import networks
from lstnet_pl.runs.console import say, show_table
from lstnet_pl.runs.observations import Observations, evaluation_size
from lstnet_pl.runs.problem import Problem
from lstnet_pl.runs.settings import Settings
from lstnet_pl.tasks.forecasting import ForecastTask
from lstnet_pl.tasks.optimisation import Optimisation

# The default network works per cell, so `auto` sizes count cells: in a step, and in an epoch.
_STEP_CELLS, _EPOCH_CELLS = 6144, 1_000_000
_SHOWN = "val/rse", "test/rse", "test/rae", "test/corr", "test/mae", "test/rmse"


class ForecastJob:
    """A model, its task and its data. With `stored`, the problem is a checkpoint's and the data must suit it."""

    # A new run that starts from another's weights keeps its own scaling and calibration.
    transferable = "network."

    def __init__(self, settings: Settings, source: Any, own: networks.Constructor | None, stored: Any = None) -> None:
        make, data = networks.constructor(settings["model"], own), settings["data"]
        optimisation = Optimisation(**settings["optimizer"])
        known = Problem.from_plain(stored) if stored else None
        self.observations = known.observe(data, source) if known else Observations.read(data, source)
        series = self.observations.series
        self.problem = known or Problem.fit(self.observations, settings, make)
        self.changed = series.fingerprint() != self.problem.fingerprint
        self.model = self.problem.forecaster(settings["model"], make)
        splits = split_frames(len(series), data["split"])
        splits = splits._replace(test=self.problem.test_targets(series, data["split"]))
        train, val, test = (self.observations.examples(self.model, targets) for targets in splits)
        cells, batching = self.problem.scaling["cells"], self._batching(data, settings["seed"])
        for name, targets in ({"test": splits.test} | ({} if known else {"validation": splits.val})).items():
            if not series.has_values(targets, cells.numpy()):
                raise UserError(f"the {name} split, from step {targets.start}, holds no value; change data.split")
        self.data = ForecastData(train, val, test, cells, batching)
        val_windows = min(len(val.origins), batching.epoch_size or len(val.origins))
        self.task = ForecastTask(self.model, optimisation, settings["loss"], val, val_windows)

    def stored(self) -> dict[str, Any]:
        return self.problem.plain()

    def describe(self) -> None:
        problem, series, cells = self.problem, self.observations.series, len(self.model.scaling.cells)
        step = "" if series.timeline.unit == "frames" else f" of {series.timeline.describe_step()}"
        masked = f", {problem.layout.cells - cells:,} cells masked" if cells < problem.layout.cells else ""
        names = ", ".join(problem.layout.variables)
        say(f"data: {names}, {len(series):,} steps{step}, grid {problem.layout.grid}{masked}")
        say(f"periods: {problem.periods or 'none'}  window: {problem.window}  horizon: {problem.horizon}")

    def show(self, metrics: dict[str, float]) -> None:
        columns = [name for name in _SHOWN if name in metrics]
        rows = [["model", *(metrics[name] for name in columns)]]
        rows += [[baseline, *(metrics.get(f"{name}_{baseline}", "") for name in columns)] for baseline in BASELINES]
        show_table([f"lead {self.model.horizon}", *columns], rows)
        if self.model.calibrated:
            names = "rse", "coverage_80", "coverage_95"
            leads = self.model.leads[:: -math.ceil(self.model.horizon / 12)][::-1]
            rows = [[lead, *(metrics[f"test/{name}_lead_{lead}"] for name in names)] for lead in leads]
            show_table(["lead", *(f"test/{name}" for name in names)], rows)
        scored, left_out = metrics["test/targets"], metrics["test/left_out"]
        say(f"scored {scored:,.0f} test targets; left out {left_out:,.0f} missing or masked")
        if "val/rse" in metrics:
            best = min(BASELINES, key=lambda name: metrics[f"val/rse_{name}"])
            if metrics[f"val/rse_{best}"] < metrics.get("val/rse_network", metrics["val/rse"]):
                shares = ", ".join(f"{s:.0%} {name}" for s, name in zip(self.model.blend[-1], ("network", *BASELINES)))
                remedy = (
                    f"forecasts blend {shares}" if self.model.calibrated else "+experiment=forecast would blend it in"
                )
                say(f"on validation the {best} baseline is better than the network; {remedy}")

    def _batching(self, data: Settings, seed: int) -> Batching:
        size, epoch_size, model = data["batch_size"], data["epoch_size"], self.model
        cells = len(model.scaling.cells)
        if size == "auto":
            size = min(max(round(_STEP_CELLS / cells), 1), 64)
        require_count("data.batch_size", size)
        if epoch_size == "auto":
            epoch_size = min(max(_EPOCH_CELLS // cells, 12), 96 * size + 2048)
        if epoch_size is not None:
            require_count("data.epoch_size", epoch_size)
        require_count("data.run_length", data["run_length"])
        # The default network copes with missing history, so a short series need not lose its first window.
        earliest = min(model.window - 1, 3) if model.calibrated else model.window - 1
        return Batching(size, evaluation_size(model), data["run_length"], earliest, epoch_size, seed)
