"""Wide and long tables as labelled arrays."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from pandas.tseries.api import guess_datetime_format

from lstnet_pl.data.reading import TIME_NAMES, Reading, listed
from lstnet_pl.errors import UserError

_PARTS = "year", "month", "day", "hour", "minute"
_COORDINATES = {"x", "y", "z", "lat", "lon", "latitude", "longitude", "depth", "level", "height", "id", "unique_id"}


def from_frame(table: pd.DataFrame, reading: Reading) -> xr.Dataset:
    """A wide table gives a variable per column. A long one, whose times repeat, gives a dimension per key column."""
    indexed = any(table.index.names) or isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex)
    table = table.rename_axis("time") if indexed and table.index.names == [None] and "time" not in table else table
    table = table.reset_index(drop=not indexed).rename(columns=str)
    table, time = _with_time(table, reading)
    table = table.dropna(how="all") if time else table  # With no dates, such a row is a gap.
    flaws = {name: flaw for name in table if name != time and (flaw := _flaw(name, table[name]))}
    numbers = [name for name in table if name != time and table[name].dtype.kind in "biuf"]
    keys = [] if time is None else _keys(table, time, numbers, reading, flaws)
    if keys and time:
        # What never changes within a series, such as a station's height, describes it and is not forecast.
        values = [name for name in numbers if name not in keys]
        changing = table.groupby(keys, observed=True)[values].nunique().max() > 1
        data = _gridded(table, time, keys, [name for name in values if changing[name]] or values)
    else:
        columns = {name: (time or "time", table[name].to_numpy(float, na_value=np.nan)) for name in numbers}
        data = xr.Dataset(columns, {time: pd.Index(table[time])} if time else {}, {"wide_table": True})
    return data.assign_attrs(flawed_columns={name: flaw for name, flaw in flaws.items() if name not in keys})


def _flaw(name: str, column: pd.Series) -> str | None:
    """Why a column that is mostly numbers cannot be read as such."""
    if column.dtype.kind != "O":
        return None
    cells = column.dropna().astype(str)
    if not len(cells) or cells.str.fullmatch(r"\W{0,3}\d([\deE]|[^\w:/])*\D{0,4}").mean() < 0.5:
        return None
    bad = cells[pd.to_numeric(cells.str.replace(",", "."), errors="coerce").isna()]
    return (
        f"column {name} holds {(bad if len(bad) else cells).iloc[0]!r}, which is not a number; mend or empty that cell"
    )


def _with_time(table: pd.DataFrame, reading: Reading) -> tuple[pd.DataFrame, str | None]:
    """Find the time column and parse it. Dates may be spread over several columns."""
    lowered = {name.lower(): name for name in table}
    if isinstance(reading.time, str) and reading.time not in table:
        raise UserError(f"data.time={reading.time} is not a column; choose from {', '.join(table)}")
    names = (
        [reading.time] if isinstance(reading.time, str) else sorted(table, key=lambda n: n.lower() not in TIME_NAMES)
    )
    for name in (name for name in names if table[name].dtype.kind in "MO"):
        column, others = table[name], [other for other in table if other != name and table[other].dtype.kind == "O"]
        if isinstance(column.dtype, pd.PeriodDtype):
            return table.assign(**{name: column.dt.to_timestamp()}), name
        if column.dtype.kind == "M":
            return table, name
        if not _formats(column, reading):
            continue
        hours = [other for other in others if table[other].astype(str).str.fullmatch(r"\d\d?:\d\d(:\d\d)?").all()][:1]
        text = column.astype("string") + " " + table[hours[0]].astype(str) if hours else column.astype("string")
        return table.drop(columns=hours).assign(**{name: _dates(name, text, reading)}), name

    if reading.time is None and {"year", "month"} <= lowered.keys():
        parts = {part: table[lowered[part]] for part in _PARTS if part in lowered}
        dates = pd.to_datetime(pd.DataFrame({"day": 1} | parts), errors="coerce")
        return table.drop(columns=[lowered[part] for part in parts]).assign(time=dates), "time"
    name = names[0]
    if name != reading.time and name.lower() not in TIME_NAMES:
        return table, None
    if table[name].dtype.kind == "O":
        example = table[name].dropna().iloc[0]
        raise UserError(f"{name} holds {example!r}, which is no date that is known; spell it out in data.date_format")
    return table.assign(**{name: _numeric_times(name, table[name], reading)}), name


def _numeric_times(name: str, column: pd.Series, reading: Reading) -> pd.Series:
    """Numbers may spell dates, as 20240131 does, or count days as a spreadsheet does, or seconds since 1970."""
    if name.lower() in ("date", "datetime") and not reading.date_format and column.between(10_000, 80_000).all():
        return pd.to_datetime(column, unit="D", origin="1899-12-30").dt.round("s")
    if column.isna().any() or (column % 1 != 0).any():
        return column
    column = column.astype(np.int64)
    digits = len(str(column.min()))
    spelling = reading.date_format or {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}.get(digits)
    if spelling and (reading.date_format or 18 <= int(str(column.min())[:2]) <= 21):
        dates = pd.to_datetime(column.astype(str), format=spelling, errors="coerce")
        if dates.notna().all():
            return dates
    if name.lower() in ("timestamp", "time") and digits in (10, 13):
        return pd.to_datetime(column, unit="s" if digits == 10 else "ms")
    return column


def _formats(column: pd.Series, reading: Reading) -> list[str]:
    """The spellings that the first dates may have, day first or month first."""
    if reading.date_format:
        return [reading.date_format]
    cells = column.dropna().astype(str)[:3]
    if len(cells) and cells.str.match(r"\d{4}-\d\d").all():
        return ["ISO8601"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns where a date allows only the other order.
        guesses = [guess_datetime_format(cell, dayfirst=first) for cell in cells for first in (False, True)]
    found = [guess for guess in guesses if guess and guess != "%Y" and not guess.startswith(f"%Y{guess[2:3]}%d")]
    if not found and len(cells) and cells.str.match(r"\d\d?[-/. ](\d\d?|[A-Za-z]{3})[-/. ]\d\d|\d{4}/\d").all():
        return ["month first", "day first"]
    return list(dict.fromkeys(found))


def _dates(name: str, text: pd.Series, reading: Reading) -> pd.Series:
    codes, distinct = pd.factorize(text, use_na_sentinel=False)
    zoned = bool(distinct.str.contains(r"\d:\d\d.*(?:Z|[-+]\d\d:?(?:\d\d)?)$", na=False).any())
    spellings = _formats(text, reading) or ["month first", "day first"]
    readings = []
    for spelling in spellings:
        loose = {"format": "mixed", "dayfirst": spelling == "day first"} if spelling.endswith(" first") else {}
        readings.append(pd.to_datetime(distinct, errors="coerce", utc=zoned, **loose or {"format": spelling}))
    whole = [dates for dates in readings if (dates.notna() | distinct.isna()).all()]
    if not whole:
        best = max(readings, key=lambda dates: dates.notna().sum())
        bad = distinct[best.isna() & distinct.notna()][0]
        raise UserError(
            f"{name} holds {bad!r}, which is not a date like {distinct[0]!r}; mend it, or set data.date_format"
        )
    # Of two ways to read 01/02/2024, the right one gives a regular axis.
    whole.sort(key=_jumps)
    if len(whole) > 1 and not whole[0].equals(whole[1]) and _jumps(whole[0]) == _jumps(whole[1]):
        raise UserError(f"{name}={distinct[0]} may have the day or the month first; say which in data.date_format")
    dates = whole[0]
    if zoned and not reading.timezone and len(dates) > 1 and abs(dates[1] - dates[0]) >= pd.Timedelta(hours=23):
        # Daily values keep the hour of the wall clock, whatever its offset.
        local = pd.DatetimeIndex([pd.Timestamp(cell).tz_localize(None) for cell in distinct])
        dates = local if (local - local.normalize()).nunique() == 1 else dates
    return pd.Series(dates[codes], text.index)


def _jumps(dates: pd.DatetimeIndex) -> int:
    """Steps that are not about the usual size."""
    steps = np.diff(dates.dropna().sort_values().asi8)
    return int((np.abs(steps - np.median(steps)) > 0.11 * np.median(steps)).sum()) if len(steps) else 0


def _keys(table: pd.DataFrame, time: str, numbers: list[str], reading: Reading, flaws: dict[str, str]) -> list[str]:
    """The columns that tell the rows of one time apart. A wide table has none."""
    if keys := [str(key) for key in listed(reading.keys)]:
        if absent := [key for key in keys if key not in table]:
            raise UserError(f"data.keys names {absent[0]}, which is not a column; choose from {', '.join(table)}")
        return keys
    distinct = table[time].nunique()
    if len(table) < 1.2 * distinct:
        return []
    codes = pd.DataFrame({name: pd.factorize(column)[0] for name, column in table.items()}).drop_duplicates()
    if len(codes) < 1.2 * distinct:
        return []
    most = 2 * codes[time].value_counts().max()
    candidates = [name for name in codes if name != time and codes[name].min() == 0 and 0 < codes[name].max() < most]
    candidates.sort(key=lambda name: (name in numbers or name in flaws, name.lower() not in _COORDINATES))
    for name in candidates:
        finer = _combinations(codes, [time, *keys, name])
        if finer > 1.1 * distinct and set(numbers) - {*keys, name}:
            keys, distinct = [*keys, name], finer
    for name in list(keys):  # A region says nothing that its coordinates do not.
        if _combinations(codes, [time, *(key for key in keys if key != name)]) == distinct:
            keys.remove(name)
    return sorted(keys, key=list(table).index)


def _combinations(codes: pd.DataFrame, names: list[str]) -> int:
    return len(codes) - int(codes.duplicated(names).sum())


def _numbered(table: pd.DataFrame, sort: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's number among the distinct rows, and those."""
    numbers = table.groupby(list(table), observed=True, sort=sort).ngroup().to_numpy()
    return numbers, table.iloc[np.unique(numbers, return_index=True)[1]]


def _refuse_misspelling(labels: pd.Series, times: pd.Series) -> None:
    """Labels that look alike and never share a time may be one series, which would be cut in two."""
    names = pd.Series(labels.unique())
    plain = names.astype(str).str.normalize("NFKC").str.casefold().str.strip(" .,;")
    for _, alike in names[plain.duplicated(keep=False)].groupby(plain):
        rows = pd.DataFrame({"label": labels, "time": times})[labels.isin(alike)].drop_duplicates()
        if rows["time"].is_unique:
            spellings = " and ".join(map(ascii, alike))
            raise UserError(
                f"{labels.name} holds {spellings}, which may be one series; spell them alike, or rename one"
            )


def _gridded(table: pd.DataFrame, time: str, keys: list[str], values: list[str]) -> xr.Dataset:
    """Keys that fill a grid become its dimensions, and scattered points one dimension, `point`."""
    if table[[time, *keys]].isna().any(axis=None):
        raise UserError(f"a row lacks its {' or '.join([time, *keys])}; fill it in or remove the row")
    for key in (key for key in keys if table[key].dtype.kind == "O"):
        _refuse_misspelling(table[key], table[time])
    whole = [key for key in keys if table[key].dtype.kind == "f" and (table[key] % 1 == 0).all()]
    table = table.astype(dict.fromkeys(whole, np.int64))
    # A row that repeats another's time and keys goes into a further frame of that time, to be settled with the rest.
    repeat = table.groupby([time, *keys], observed=True).cumcount()
    rows, frames = _numbered(pd.DataFrame({"time": table[time], "repeat": repeat}), sort=False)
    points, places = _numbered(table[keys], sort=True)
    axes = [pd.factorize(table[key], sort=True) for key in keys]
    shape = [len(labels) for _, labels in axes]
    if math.prod(shape) <= 10 * len(places):
        dims, cells = keys, [codes for codes, _ in axes]
        coords = {key: (key, np.asarray(labels)) for key, (_, labels) in zip(keys, axes)}
    else:
        dims, cells, shape = ["point"], [points], [len(places)]
        coords = {key: ("point", np.asarray(places[key])) for key in keys}
    if len(frames) * len(places) > 100 * len(table):
        raise UserError(f"the series of {', '.join(keys)} share almost no {time}; round those times to a common step")
    data = xr.Dataset(coords=coords | {time: pd.Index(frames["time"], name=time)})
    for name in values:
        grid = np.full((len(frames), *shape), np.nan, np.float32)
        grid[(rows, *cells)] = table[name].to_numpy(np.float32, na_value=np.nan)
        data[name] = (time, *dims), grid
    return data
