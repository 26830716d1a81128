"""The series and covariates that the `data.*` settings name."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

from lstnet_pl.data.batches import Examples
from lstnet_pl.data.covariates import Covariate
from lstnet_pl.data.layout import Layout
from lstnet_pl.data.named import NAMED_SERIES
from lstnet_pl.data.reading import Reading, listed
from lstnet_pl.data.series import Series
from lstnet_pl.data.sources import read_series
from lstnet_pl.errors import UserError, require_choice, require_count
from lstnet_pl.layers.convolution import TemporalConv
from lstnet_pl.models.forecaster import Forecaster
from lstnet_pl.runs.settings import Settings


@dataclass(frozen=True, eq=False)
class Observations:
    series: Series
    covariates: list[Covariate]

    @classmethod
    def read(
        cls, data: Settings, source: Any = None, like: Layout | None = None, tail: int | None = None
    ) -> Observations:
        """Read `source`, or else what the `data.*` settings name. It must have the layout `like`, if given."""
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
        horizon = data["horizon"]
        require_count("data.horizon", horizon)
        series = read_series(
            source, data["variable"], reading, like=like, beside=past + future, tail=None if future else tail
        )
        if leaking := set(future) & set(series.layout.variables):
            raise UserError(f"{leaking.pop()} is forecast, so it is not known in advance; drop it from data.covariates")
        source, aheads = given["path"] or source, dict.fromkeys(past, 0) | dict.fromkeys(future, int(horizon))
        return cls(series, [Covariate.read(source, name, reading, series, ahead) for name, ahead in aheads.items()])

    def examples(self, model: Forecaster, targets: range) -> Examples:
        length = max(model.history_needed, model.baseline_history)
        return Examples(self.series, self.covariates, targets, model.leads, length)


def evaluation_size(model: Forecaster) -> int:
    """Windows per batch where nothing trains: as many as keep the working set near the cache's size."""
    cells = len(model.scaling.cells)
    if model.calibrated:
        return min(max(32_768 // cells // math.ceil(model.horizon / 8), 1), 512)
    shares = isinstance(getattr(model.network, "conv", None), TemporalConv)
    return min(max(2**22 // cells // (1 if shares else model.window), 1), 1024)
