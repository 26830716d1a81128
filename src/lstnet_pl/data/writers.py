"""Writing forecasts, a block at a time, and whole or not at all."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from lstnet_pl.data import scratch
from lstnet_pl.data.layout import COLUMNS
from lstnet_pl.data.results import Result
from lstnet_pl.data.sources import paths_of
from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing


def check(out: Path, intervals: bool, sources: Sequence[Any]) -> None:
    """Refuse, before any work, a place that cannot hold the result or that holds an input."""
    kind = out.suffix.lower()
    if kind not in _WRITERS:
        raise UserError(f"out={out} is of no known type; end it in {', '.join(_WRITERS)}")
    if kind == ".npy" and intervals:
        raise UserError(f"out={out} holds one array, and intervals are five; end it in .npz or .nc")
    if kind == ".zarr" and "zarr" not in xr.backends.list_engines():
        raise UserError(f"out={out} needs the zarr extra; run pip install '.[zarr]' in the project's folder")
    if out.is_dir() and not (kind == ".zarr" and any((out / name).exists() for name in ("zarr.json", ".zgroup"))):
        raise UserError(f"out={out} is a folder that holds something else; choose another name")
    for source in sources:
        for path in _inputs(source):
            if path in out.resolve().parents or (
                out.exists() and (out.samefile(path) or out.resolve() in path.parents)
            ):
                raise UserError(f"out={out} would overwrite the input {path}; choose another name")


def _inputs(source: Any) -> list[Path]:
    """The files behind a source that still exist."""
    if isinstance(source, list):
        return [path for item in source for path in _inputs(item)]
    if isinstance(source, xr.DataArray | xr.Dataset):
        source = source.encoding.get("source")
    try:
        return paths_of(source.filename if isinstance(source, np.memmap) else source)
    except UserError:
        return []


def write(result: Result, out: Path) -> None:
    with replacing(out) as draft:
        _WRITERS[out.suffix.lower()](result, draft)


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell


def _blocks(result: Result, thinner: int = 1) -> Iterator[tuple[slice, xr.Dataset]]:
    data = result.by_variable()
    width = thinner * sum(values[0].size for values in result.values.values())
    return ((span, data.isel({result.time: span})) for span in scratch.spans(0, len(result.times), width))


def _without_zone(data: xr.Dataset, time: str) -> xr.Dataset:
    """CF times are in UTC."""
    index = data.indexes[time]
    return data.assign_coords({time: index.tz_convert(None)}) if getattr(index, "tz", None) else data


def _netcdf(result: Result, path: Path) -> None:
    data = _without_zone(result.by_variable(), result.time)
    names = {name: str(name).replace("/", "_") for name in data}
    data.coords.to_dataset().reset_coords().to_netcdf(path, engine="netcdf4")
    with netCDF4.Dataset(path, "a") as file:
        for dim, size in data.sizes.items():
            if dim not in file.dimensions:
                file.createDimension(str(dim), size)
        others = " ".join(str(name) for name in data.coords if name not in data.dims)
        for name, array in data.items():
            try:
                variable = file.createVariable(names[name], "f4", tuple(map(str, array.dims)), fill_value=np.nan)
            except RuntimeError as error:
                raise UserError(f"NetCDF cannot name a variable {name!r}; write a .csv instead") from error
            variable.setncatts(array.attrs | ({"coordinates": others} if others else {}))
        for span, block in _blocks(result):
            for name, array in block.items():
                file[names[name]][span] = array.values


def _zarr(result: Result, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Zarr notes which of xarray's habits its specification lacks.
        for span, block in _blocks(result):
            _without_zone(block, result.time).to_zarr(path, append_dim=result.time if span.start else None)


def _array(result: Result, bound: str, file: IO[bytes]) -> None:
    values = result.values[bound]
    shape = (*values.shape[:-1], *result.layout.sizes.values())
    np.lib.format.write_array_header_1_0(file, {"descr": values.dtype.str, "fortran_order": False, "shape": shape})
    for span in scratch.spans(0, len(values), values[0].size):
        file.write(values[span].tobytes())


def _npy(result: Result, path: Path) -> None:
    with path.open("wb") as file:
        _array(result, "", file)


def _npz(result: Result, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for bound in result.values:
            with archive.open(f"{bound or 'forecast'}.npy", "w", force_zip64=True) as file:
                _array(result, bound, file)


def _csv(result: Result, path: Path) -> None:
    """A wide table comes back wide. Anything else is long: a row per time and cell."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for span, block in _blocks(result, thinner=16):
            if COLUMNS in block.dims:
                name = next(iter(result.layout.variables))
                block = xr.Dataset(
                    {
                        f"{column}{str(bound).removeprefix(name)}": array.sel({COLUMNS: column}, drop=True)
                        for bound, array in block.items()
                        for column in block[COLUMNS].values
                    }
                )
            block = block.drop_vars([name for name, coord in block.coords.items() if not coord.ndim])
            table = block.to_dataframe(dim_order=next(iter(block.values())).dims).reset_index()
            text = [name for name in table if pd.api.types.is_string_dtype(table[name])]
            table[text] = table[text].map(as_text)
            table.rename(columns=as_text).to_csv(file, header=not span.start, index=False)


_WRITERS = {".nc": _netcdf, ".zarr": _zarr, ".csv": _csv, ".npz": _npz, ".npy": _npy}
