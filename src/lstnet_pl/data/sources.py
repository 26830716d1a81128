"""Opening files and arrays as a `Series`."""

import glob
import os
import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lstnet_pl.data import scratch
from lstnet_pl.data.layout import COLUMNS, Layout
from lstnet_pl.data.reading import TIME_NAMES, Reading, listed
from lstnet_pl.data.series import Series, assemble
from lstnet_pl.data.table_files import read_parquet, read_text
from lstnet_pl.data.tables import from_frame
from lstnet_pl.errors import UserError, first_line

_NETCDF = ".nc", ".nc4", ".cdf", ".netcdf"
_TEXT = ".csv", ".tsv", ".txt", ".dat"
_UNNAMED = "value"


def read_series(
    source: Any,
    variable: str | Sequence[str] | None = None,
    reading: Reading | None = None,
    *,
    like: Layout | None = None,
    beside: Sequence[str] = (),
    tail: int | None = None,
) -> Series:
    """Read a path, a glob or a list of paths, or an array, DataArray, Dataset or DataFrame.

    Args:
        variable: What to read, where there is a choice.
        like: A layout that the data must have, up to the order of its labels.
        beside: Variables that are no candidates, since they serve as covariates.
        tail: Read only this many last frames.
    """
    reading = reading or Reading()
    with ExitStack() as stack:
        parts, times = [], []
        for item in paths_of(source) or [source]:
            data = stack.enter_context(_opened(item, reading))
            times.append(_time_axis(data, reading.time))
            chosen = _choose(data, times[-1], [str(name) for name in listed(variable)], like, beside)
            parts.append(chosen if times[-1] == times[0] else chosen.rename({times[-1]: times[0]}))
        layout = like or Layout.of(parts[0], times[0])
        return assemble([_adopt(part, times[0], layout) for part in parts], times[0], reading, layout, tail)


def paths_of(source: Any) -> list[Path]:
    """The files that `source` names, in natural order within a glob; none if it is data itself."""
    names = listed(source)
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return []
    paths = []
    for name in (Path(name).expanduser() for name in names):
        matches = [str(name)] if name.exists() else glob.glob(str(name), recursive=True)  # noqa: PTH207
        if not matches:
            raise UserError(f"there is no file {name}; check the path")
        matches.sort(key=lambda match: [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", match))])
        paths += [Path(match).resolve() for match in matches]
    return paths


@contextmanager
def _opened(item: Any, reading: Reading) -> Iterator[xr.Dataset]:
    if not isinstance(item, Path):
        yield _from_memory(item, reading)
        return
    try:
        data = _open_file(item, reading)
    except UserError:
        raise
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise UserError(f"cannot read {item} ({first_line(error)}); check that it is whole, and of its type") from error
    with data:
        yield data


def _open_file(path: Path, reading: Reading) -> xr.Dataset:
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind == ".npy":
        return _from_memory(scratch.watched(np.load(path, mmap_mode="r")), reading)
    if kind == ".npz":
        with np.load(path) as arrays:
            return _from_archive(dict(arrays), reading)
    if kind in _TEXT:
        return from_frame(read_text(path, reading), reading)
    if kind in (".parquet", ".pq"):
        return from_frame(read_parquet(path), reading)
    if kind not in (*_NETCDF, ".zarr"):
        raise UserError(f"{path} is of no known type; give one of .nc .zarr .npy .npz .csv .tsv .txt .txt.gz .parquet")
    engine = "zarr" if kind == ".zarr" else "netcdf4"
    if engine not in xr.backends.list_engines():
        raise UserError(f"{path} needs the zarr extra; run pip install '.[zarr]' in the project's folder")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They tell of the file's conventions, which the user cannot mend.
        data = xr.open_dataset(path, engine=engine, cache=False, decode_times=False, decode_coords="all")
        return _with_dates(data)


def _with_dates(data: xr.Dataset) -> xr.Dataset:
    """Decode the time coordinates. CF gives months and years no fixed length, so whole ones are counted here."""
    for name, coord in list(data.coords.items()):
        unit, since, epoch = str(coord.attrs.get("units", "")).partition(" since ")
        if coord.ndim > 1 or not since:
            continue
        if unit.rstrip("s") in ("month", "year"):
            months = np.floor(coord.values * (12 if unit.startswith("year") else 1) + 1e-3).astype(int)
            dates = (np.datetime64(pd.Timestamp(epoch), "M") + months).astype("datetime64[s]")
            data = data.assign_coords({name: (coord.dims, dates)})
        else:
            data = data.assign_coords({name: xr.coders.CFDatetimeCoder().decode(coord.variable).load()})
    return data


def _from_memory(data: Any, reading: Reading) -> xr.Dataset:
    if isinstance(data, pd.Series | pd.DataFrame):
        return from_frame(pd.DataFrame(data), reading)
    if not isinstance(data, xr.DataArray | xr.Dataset):
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMaskedArray(data) else np.asarray(data)
        axis = reading.time if isinstance(reading.time, int) else 0
        if not -array.ndim <= axis < array.ndim:
            raise UserError(f"an array of shape {array.shape} has no axis {axis} to be time; check data.time")
        dims = ["time", *(f"dim_{number}" for number in range(1, array.ndim))]
        data = xr.DataArray(np.moveaxis(array, axis, 0), dims=dims)
    if isinstance(data, xr.DataArray):
        return data.to_dataset("variable") if "variable" in data.dims else data.to_dataset(name=data.name or _UNNAMED)
    return data


def _from_archive(arrays: dict[str, np.ndarray], reading: Reading) -> xr.Dataset:
    """Each array of an .npz is a variable, except that a list of dates is the time axis."""
    dates = [arrays.pop(name) for name in list(arrays) if arrays[name].dtype.kind == "M" or name == reading.time]
    most = max(array.ndim for array in arrays.values())
    parts = [_from_memory(a, reading).rename({_UNNAMED: name}) for name, a in arrays.items() if a.ndim in (1, most)]
    longest = max(parts, key=lambda part: part.nbytes).sizes["time"]
    data = xr.merge(part for part in parts if part.sizes["time"] == longest or len(part.dims) == most)
    return data.assign_coords(time=dates[0]) if dates else data


def _variables(data: xr.Dataset) -> dict[str, xr.Variable]:
    """`data.items()` takes time in the square of a wide table's columns."""
    return {str(name): data.variables[name] for name in data}


def _time_axis(data: xr.Dataset, named: str | int | None) -> str:
    """The dimension that is time. One whose dates lie in another coordinate gets them as its index."""
    lines = {str(name): coord for name, coord in data.coords.items() if coord.ndim == 1}
    dims = list(dict.fromkeys(str(dim) for variable in _variables(data).values() for dim in variable.dims))
    dated = [name for name, c in lines.items() if c.dtype.kind == "M" or (c.size and hasattr(c.values[0], "calendar"))]
    marked = [name for name, c in lines.items() if c.attrs.get("axis") == "T" or c.dtype.kind == "m"]
    called = [name for name in (*dims, *lines) if name.lower() in TIME_NAMES]
    if isinstance(named, str) and named in (*dims, *lines):
        choices = [named]
    elif isinstance(named, str) and dims[:1] != ["time"]:
        raise UserError(f"data.time={named} is not in the data; choose from {', '.join(dims)}")
    else:
        unlimited = [dim for dim in data.encoding.get("unlimited_dims", ()) if dim in dims]
        choices = [*dated, *marked, *called, *unlimited] or [dim for dim in dims[:1] if dim not in lines]
    if not choices:
        raise UserError(f"none of the dimensions {', '.join(dims)} is marked as time; name one with data.time")
    name = min(choices, key=lambda name: (data[name].size == 1, name not in dated, name not in dims))
    dim = str(data[name].dims[0])
    if name != dim:
        data.coords[dim] = data[name].values
    return dim


def _choose(data: xr.Dataset, time: str, names: list[str], like: Layout | None, beside: Sequence[str]) -> xr.Dataset:
    """The variables to forecast. The columns of a wide table, unless named, are the cells of one variable."""
    if like and not names and list(like.variables) != [_UNNAMED]:
        names = list(like.variables)
    real = {name: v for name, v in _variables(data).items() if time in v.dims and v.dtype.kind in "biuf"}
    offered = [name for name in real if name not in beside and not re.search("_(bnds|bounds)$", name)]
    flaws = data.attrs.get("flawed_columns", {})
    if flawed := [name for name in flaws if name in (names or [name]) and name not in beside]:
        raise UserError(flaws[flawed[0]])
    wide = data.attrs.get("wide_table") and not names and (COLUMNS in like.dims if like else len(offered) > 1)
    if wide and offered:
        return data[offered].to_dataarray(COLUMNS).transpose(time, COLUMNS).to_dataset(name=_UNNAMED)
    if offered == [_UNNAMED] and like:  # A bare array is taken at its word.
        return data[offered]
    if not names:
        most = max((real[name].ndim for name in offered), default=0)
        names = [name for name in offered if real[name].ndim == most]
        if len(names) != 1:
            remedy = f"choose with data.variable={names[0]}, or a list of them" if names else "check data.time"
            raise UserError(f"the data has {len(names)} variables along {time} {names}; {remedy}")
    if absent := [name for name in names if name not in real]:
        raise UserError(f"the data has no variable {absent[0]} along {time}; it has {', '.join(real)}")
    if len({frozenset(real[name].dims) for name in names}) > 1:
        raise UserError(f"the variables lie on different grids, {[real[n].dims for n in names]}; forecast them apart")
    return data[names]


def _adopt(data: xr.Dataset, time: str, layout: Layout) -> xr.Dataset:
    """Give a bare array the layout's names."""
    if list(data) != [_UNNAMED]:
        return data
    array = data[_UNNAMED]
    if array.dims[1:] == tuple(f"dim_{number}" for number in range(1, array.ndim)):
        if [size for size in array.shape[1:] if size > 1] != [size for size in layout.grid if size > 1]:
            raise UserError(f"the data's grid is {array.shape[1:]}, where {layout.grid} is needed; give the same grid")
        values = array.data.reshape(len(array), *layout.sizes.values())
        array = xr.DataArray(values, {time: array[time]} if time in array.coords else {}, [time, *layout.sizes])
    if "variable" in array.dims:
        return array.assign_coords(variable=list(layout.variables)).to_dataset("variable")
    return array.to_dataset(name=next(iter(layout.variables)))
