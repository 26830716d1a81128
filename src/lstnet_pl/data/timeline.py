"""A regular time axis, and finding one in the timestamps of a file."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import pandas as pd

from lstnet_pl.errors import UserError, first_line

DAY = 86_400_000_000
_EPOCH = "microseconds since 1970-01-01"
_DAYS_PER_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
# Timestamps stored as floats miss their step by up to this share of it.
_JITTER = 0.02
# An axis that is emptier than this has a mistyped date, or no step at all.
_LEAST_FILLED = 0.1


@dataclass(frozen=True)
class Timeline:
    """Frame i lies at tick `start + i * step`.

    `unit` says what a tick is: `frames` (the file has no time axis), `number` (it has plain numbers), or
    `microseconds` or `months` since 1970 in `calendar`, where None is NumPy's.
    """

    name: str
    unit: str = "frames"
    start: float = 0
    step: float = 1
    calendar: str | None = None
    zone: str | None = None  # Ticks are in UTC, and labels in this zone.
    within_month: tuple[float, float] = (0, 0)  # A label lies this share of its month in, plus these microseconds.

    @property
    def clock(self) -> int | None:
        """Frame 0's time in whole steps since tick 0, which fixes the phase of every season."""
        return None if self.unit == "frames" else int((self.start + self.step * _JITTER) // self.step)

    def after(self, frames: int) -> Timeline:
        return replace(self, start=self.start + frames * self.step)

    def keeps_step_with(self, other: Timeline) -> bool:
        return (self.unit, self.calendar) == (other.unit, other.calendar) and math.isclose(
            self.step, other.step, rel_tol=1e-4
        )

    def describe_step(self) -> str:
        return str(timedelta(microseconds=self.step)) if self.unit == "microseconds" else f"{self.step:g} {self.unit}"

    def cycles(self) -> list[float]:
        """A day, a week and a year in steps, as far as the axis knows of them."""
        if self.unit == "months":
            return [12 / self.step]
        days = [1, 7, _DAYS_PER_YEAR.get(self.calendar or "", 365.2425)] if self.unit == "microseconds" else []
        return [count * DAY / self.step for count in days]

    def labels(self, frames: Any) -> Any:
        """The timestamps of frames, past the file's end too."""
        ticks = self.start + np.asarray(frames) * self.step
        if self.unit in ("frames", "number"):
            return ticks
        if self.unit == "months":
            first, following = (_month_starts(months, self.calendar) for months in (ticks, ticks + 1))
            ticks = first + np.round((following - first) * self.within_month[0] + self.within_month[1]).astype(np.int64)
        if self.calendar:
            return cftime.num2date(ticks, _EPOCH, self.calendar)
        dates = pd.DatetimeIndex(ticks.astype("datetime64[us]"))
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates


def regularise(name: str, times: pd.Index, timezone: str | None, resample: Any) -> tuple[Timeline, np.ndarray]:
    """The regular axis that `times` lie on, and the frame of each. They may be unsorted, repeated or gappy."""
    if times.hasnans:
        raise UserError(f"{name} is missing in row {times.isna().argmax() + 1}; fill it in or remove the row")
    if isinstance(times, pd.TimedeltaIndex):
        times = times.total_seconds()
    if isinstance(times, pd.DatetimeIndex):
        readings = _clock_readings(name, times, timezone)
    elif isinstance(times[0], cftime.datetime):
        ticks = np.asarray(cftime.date2num(times.values, _EPOCH), np.int64)
        readings = [(Timeline(name, "microseconds", calendar=times[0].calendar), ticks)]
    elif pd.api.types.is_numeric_dtype(times):
        readings = [(Timeline(name, "number"), times.to_numpy(np.int64 if times.dtype.kind in "iu" else np.float64))]
    else:
        raise UserError(f"{name} holds {times[0]!r}, which is neither a date nor a number; name another with data.time")
    if resample is not None:
        return _binned(*readings[0], resample)
    if len(times.unique()) < 2:
        raise UserError(f"{name} holds the one time {times[0]}; give a longer series, or name the axis with data.time")

    for axis, ticks in readings:
        axis, ticks = _in_months(axis, ticks)
        axis, places = _stepped(axis, ticks)
        frames = places.round().astype(np.int64)
        astray = np.abs(places - frames) > _JITTER
        if not astray.any() and len(np.unique(frames)) >= _LEAST_FILLED * frames.max():
            return axis, frames
    if not astray.any():
        raise UserError(
            f"{name} runs from {times.min()} to {times.max()} but holds only {len(np.unique(frames))} of those "
            f"{frames.max() + 1} steps of {axis.describe_step()}; mend a wrong date, or set a longer data.resample"
        )
    example = f"{max(1, round(axis.step / 6e7))}min" if axis.unit == "microseconds" else f"{axis.step:g}"
    raise UserError(
        f"{name} is irregular: {times[astray.argmax()]} is off its usual step of {axis.describe_step()}; "
        f"average onto a regular step with, say, data.resample={'1MS' if axis.unit == 'months' else example}"
    )


def _clock_readings(name: str, times: pd.DatetimeIndex, timezone: str | None) -> list[tuple[Timeline, np.ndarray]]:
    """Elapsed time and then, for local times, the wall clock, on which daily values stay regular across a change."""
    if timezone is not None:
        times = _localised(name, times, timezone) if times.tz is None else times.tz_convert(timezone)
    wall = Timeline(name, "microseconds"), times.tz_localize(None).as_unit("us").asi8
    if times.tz is None:
        return [wall]
    elapsed = Timeline(name, "microseconds", zone=str(times.tz)), times.as_unit("us").asi8
    return [wall, elapsed] if len(np.unique(wall[1] % DAY)) == 1 else [elapsed, wall]


def _localised(name: str, times: pd.DatetimeIndex, timezone: str) -> pd.DatetimeIndex:
    """Of an hour that the clocks repeat, the earlier row is summer time."""
    summer = ~times.duplicated(keep="first" if times[0] <= times[-1] else "last")
    try:
        return times.tz_localize(timezone, ambiguous=summer)
    except (ValueError, KeyError) as error:
        raise UserError(f"{name} is not in data.timezone={timezone} ({first_line(error)}); check the zone") from error


def _month_starts(months: np.ndarray, calendar: str | None) -> np.ndarray:
    if calendar is None:
        return months.astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)
    dates = [cftime.datetime(1970 + month // 12, month % 12 + 1, 1, calendar=calendar) for month in months.tolist()]
    return np.asarray(cftime.date2num(dates, _EPOCH), np.int64)


def _months(ticks: np.ndarray, calendar: str | None) -> np.ndarray:
    if calendar is None:
        return ticks.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
    return np.array([(date.year - 1970) * 12 + date.month - 1 for date in cftime.num2date(ticks, _EPOCH, calendar)])


def _in_months(axis: Timeline, ticks: np.ndarray) -> tuple[Timeline, np.ndarray]:
    """Count in months where the times keep their place in the month: near its start, its end or its middle."""
    if axis.unit != "microseconds" or np.diff(np.unique(ticks)).min(initial=28 * DAY) < 27 * DAY:
        return axis, ticks
    months = _months(ticks, axis.calendar)
    first, following = (_month_starts(m, axis.calendar) for m in (months, months + 1))
    offsets = {share: ticks - first - share * (following - first) for share in (0.0, 1.0, 0.5)}
    share = min(offsets, key=lambda share: np.ptp(offsets[share]))
    if np.ptp(offsets[share]) > 3 * DAY:
        return axis, ticks
    return replace(axis, unit="months", within_month=(share, float(np.median(offsets[share])))), months


def _stepped(axis: Timeline, ticks: np.ndarray) -> tuple[Timeline, np.ndarray]:
    """Take the commonest difference as the step, and place every tick in steps."""
    distinct = np.unique(ticks)
    differences = np.diff(distinct) if len(distinct) > 1 else np.ones(1, ticks.dtype)
    sizes = np.round(np.log(differences) / _JITTER / 4)
    values, counts = np.unique(sizes, return_counts=True)
    rough = np.median(differences[sizes == values[counts.argmax()]])
    steps = np.round(differences / rough)
    step, start = differences.sum() / max(steps.sum(), 1), distinct[0].item()
    if np.abs(differences / rough - steps).max() > 4 * _JITTER:
        step = rough
    if axis.unit == "microseconds" and step >= 6e7:
        step, start = round(step / 1e6) * 10**6, round(start / 1e6) * 10**6
    step = max(1, round(step)) if ticks.dtype.kind == "i" else float(step)
    return replace(axis, start=start, step=step), (ticks - start) / step


def _binned(axis: Timeline, ticks: np.ndarray, resample: Any) -> tuple[Timeline, np.ndarray]:
    """Each time goes to the bin of length `resample` that starts at or before it."""
    try:
        if axis.unit == "number":
            step = float(resample)
        elif str(resample).endswith("MS"):
            axis, ticks = replace(axis, unit="months", zone=None), _months(ticks, axis.calendar)
            step = int(resample.removesuffix("MS") or 1)
        else:
            step = pd.tseries.frequencies.to_offset(str(resample)).nanos // 1000
    except ValueError:
        step = 0
    if step <= 0:
        raise UserError(f"data.resample={resample} is not a step; give one like 30min, 1h, 7D or 1MS, or a number")
    bins = (ticks // step).astype(np.int64)
    if len(np.unique(bins)) < _LEAST_FILLED * np.ptp(bins):
        raise UserError(f"data.resample={resample} leaves most of {np.ptp(bins) + 1} steps empty; give a longer step")
    return replace(axis, start=bins.min().item() * step, step=step), bins - bins.min()
