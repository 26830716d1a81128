"""What the cells of a frame mean: dimensions, coordinates, variables and units."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lstnet_pl.errors import UserError

# The dimension along which the columns of a wide table lie.
COLUMNS = "series"
# Attributes that describe the stored values or other variables of the file, and would be wrong on a forecast.
_STALE = {"actual_range", "ancillary_variables", "bounds", "valid_max", "valid_min", "valid_range"}


@dataclass(frozen=True)
class Layout:
    """A frame holds each variable in turn, over `dims`. Every field is plain data, so a checkpoint can hold it."""

    variables: dict[str, dict[str, Any]]  # Their attributes, by name.
    dims: dict[str, int]
    coords: dict[str, dict[str, Any]]  # Each has dims, data, dtype and attrs.

    @classmethod
    def of(cls, data: xr.Dataset, time: str) -> Layout:
        first = next(iter(data.values()))
        coords = {
            str(name): {
                "dims": list(map(str, coord.dims)),
                "data": (coord.values if coord.dtype.kind in "biuf" else coord.values.astype(str)).tolist(),
                "dtype": coord.dtype.str if coord.dtype.kind in "biufM" else "str",
                "attrs": _plain_attributes(coord),
            }
            for name, coord in first.coords.items()
            if time not in coord.dims and (coord.ndim or coord.dtype.kind in "biuf")
        }
        dims = {str(dim): size for dim, size in first.sizes.items() if dim != time}
        return cls({str(name): _plain_attributes(variable) for name, variable in data.items()}, dims, coords)

    @property
    def sizes(self) -> dict[str, int]:
        """The dimensions of a frame. Several variables add one in front."""
        return ({"variable": len(self.variables)} if len(self.variables) > 1 else {}) | self.dims

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.sizes.values()) or (1,)

    @property
    def cells(self) -> int:
        return math.prod(self.grid)

    def variable_of_cells(self) -> np.ndarray:
        return np.arange(self.cells) // math.prod(self.dims.values())

    def quantity_of_cells(self) -> np.ndarray:
        """As `variable_of_cells`, except that the columns of a table may each measure something else."""
        return np.arange(self.cells) if COLUMNS in self.dims else self.variable_of_cells()

    def coordinates(self) -> dict[str, xr.Variable]:
        coords = {
            name: xr.Variable(c["dims"], np.array(c["data"], c["dtype"]), c["attrs"]) for name, c in self.coords.items()
        }
        return coords | ({"variable": xr.Variable("variable", list(self.variables))} if len(self.variables) > 1 else {})

    def align(self, data: xr.Dataset, time: str) -> xr.Dataset:
        """Put `data` into this layout's order by its labels, or refuse it. What has no labels is taken as it lies."""
        if list(data) != list(self.variables):
            raise UserError(f"the data holds {list(data)}, where {list(self.variables)} is needed; give those")
        for name, attributes in self.variables.items():
            ours, theirs = attributes.get("units"), data[name].attrs.get("units")
            if ours and theirs and ours != theirs:
                raise UserError(f"{name} is in {theirs!r}, where {ours!r} is needed; convert it")
        # A dimension of one cell may have been dropped, or added.
        data = data.squeeze(
            [dim for dim, size in data.sizes.items() if size == 1 and dim not in (time, *self.dims)], drop=True
        )
        data = data.expand_dims([dim for dim, size in self.dims.items() if size == 1 and dim not in data.dims])
        sizes = {dim: size for dim, size in data.sizes.items() if dim != time}
        if sizes.keys() != self.dims.keys():
            raise UserError(f"the data's grid is {sizes}, where {self.dims} is needed; give the same grid")
        coords = self.coordinates()
        for dim in self.dims:
            if dim in coords and dim in data.coords:
                data = data.isel({dim: _order(dim, coords[dim].values, data[dim].values)})
            elif sizes[dim] != self.dims[dim]:
                raise UserError(f"the data's grid is {sizes}, where {self.dims} is needed; give the same grid")
        for name, ours in coords.items():
            if ours.ndim and name in data.coords and name not in self.dims and ours.dtype.kind == "f":
                theirs = data[name].transpose(*ours.dims).values
                if (differs := ~np.isclose(ours.values, theirs, equal_nan=True)).any():
                    found, needed = theirs[differs][0], ours.values[differs][0]
                    raise UserError(f"the data has {name}={found}, where {needed} is needed; give the same grid")
        return data.transpose(time, *self.dims)


def _order(dim: str, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray | slice:
    """Where each of our labels lies among theirs."""
    numeric = ours.dtype.kind in "iuf" and theirs.dtype.kind in "iuf"
    wanted, found = (pd.Index(labels.astype(float if numeric else str)) for labels in (ours, theirs))
    if wanted.equals(found):
        return slice(None)
    order = np.full(len(wanted), -1)
    if found.is_unique and numeric and "f" in (ours.dtype.kind, theirs.dtype.kind):  # One may have been float32.
        ranked = found.argsort()
        nearest = found[ranked].get_indexer(wanted, method="nearest", tolerance=2e-7 * np.abs(wanted).max())
        order = np.where(nearest < 0, -1, ranked[nearest])
    elif found.is_unique:
        order = found.get_indexer(wanted)
    if (order < 0).any() or len(found) != len(wanted):
        lacking = f", such as {wanted[order < 0][0]}" if (order < 0).any() else ""
        raise UserError(
            f"the data's {dim} has {len(found)} labels from {found[0]} to {found[-1]}, where the {len(wanted)} from "
            f"{wanted[0]} to {wanted[-1]} are needed{lacking}; give the same grid"
        )
    return order


def _plain_attributes(array: xr.DataArray) -> dict[str, Any]:
    attributes = array.attrs | {key: array.encoding[key] for key in ["grid_mapping"] if key in array.encoding}
    values = {str(key): np.asarray(value) for key, value in attributes.items() if key not in _STALE}
    return {key: value.tolist() for key, value in values.items() if value.dtype.kind in "iufU"}
