"""Forecasts, labelled as the file that they came from was."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from lstnet_pl.data.layout import Layout


@dataclass(frozen=True, eq=False)
class Result:
    values: dict[str, np.ndarray]  # (T, M) or (T, L, M): the forecast under "", then any bounds by name
    layout: Layout
    time: str
    times: Any
    leads: Sequence[int] | None

    def labelled(self) -> xr.DataArray | xr.Dataset:
        """The forecast, or with bounds a Dataset. Several variables lie along `variable`, under the name `forecast`."""
        variables = self.layout.variables
        name, attributes = next(iter(variables.items())) if len(variables) == 1 else ("forecast", {})
        data = xr.Dataset({_joined(name, bound): self._array(bound, attributes) for bound in self.values})
        if len(variables) > 1:
            data = data.assign_coords(units=("variable", [str(own.get("units", "")) for own in variables.values()]))
        return data if len(self.values) > 1 else data[name]

    def by_variable(self) -> xr.Dataset:
        """Each variable and each of its bounds under a name of its own, as files hold them. Nothing is copied."""
        arrays = {}
        for name, attributes in self.layout.variables.items():
            for bound in self.values:
                array = self._array(bound, attributes)
                arrays[_joined(name, bound)] = (
                    array.sel(variable=name, drop=True) if "variable" in array.dims else array
                )
        return xr.Dataset(arrays)

    def _array(self, bound: str, attributes: dict[str, Any]) -> xr.DataArray:
        steps = {self.time: self.times} | ({"lead": list(self.leads)} if self.leads else {})
        values = self.values[bound].reshape(*self.values[bound].shape[:-1], *self.layout.sizes.values())
        if bound:
            side, level = bound.split("_")
            kept = {key: value for key, value in attributes.items() if key in ("units", "grid_mapping")}
            attributes = kept | {"long_name": f"{side} bound of the {level}% interval"}
        return xr.DataArray(values, steps | self.layout.coordinates(), [*steps, *self.layout.sizes], attrs=attributes)


def _joined(name: str, bound: str) -> str:
    return f"{name}_{bound}" if bound else name
