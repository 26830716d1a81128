"""The series that `data.name` knows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lstnet_pl.data.downloads import fetch
from lstnet_pl.data.plume import simulate_plume

_GITHUB = "https://raw.githubusercontent.com"
_TAXI = f"{_GITHUB}/haoxingl/STSAN/a86da93ac44b951b4cc5c000d88660073df7b8c5/data/NYTaxi"
_TAXI_FILES = {
    "flow_train.npz": "37c56e94d7668a27d24e229a09281cd33aa0aa340c97fe96784c90191db671db",
    "flow_test.npz": "1ff1b529083fb2d63e24ca4630b0d5eb8c2b94542bdea625641be05f0702ae8e",
}
_LAI = f"{_GITHUB}/laiguokun/multivariate-time-series-data/7f402f185cc2435b5e66aed13a3b560ed142e023"


def nyc_taxi() -> xr.DataArray:
    """Half-hourly drop-offs and pick-ups: NYC Taxi and Limousine Commission records, gridded by Lin et al. (STSAN)."""
    parts = []
    for name, checksum in _TAXI_FILES.items():
        with np.load(fetch(f"nyc_taxi/{name}", f"{_TAXI}/{name}", checksum)) as arrays:
            parts.append(arrays["flow"])
    flow = np.concatenate(parts)
    coords = {"time": pd.date_range("2016-01-01", periods=len(flow), freq="30min"), "kind": ["drop-off", "pick-up"]}
    return xr.DataArray(flow, coords, ["time", "row", "column", "kind"], name="flow", attrs={"units": "trips"})


def exchange_rate() -> Any:
    """Daily exchange rates of eight countries, from Lai et al. (2018)."""
    checksum = "6a4fbb561dcdee43f071a83badbeec9223a335552278348656738b556f1c2e9d"
    return fetch("exchange_rate.txt.gz", f"{_LAI}/exchange_rate/exchange_rate.txt.gz", checksum)


NAMED_SERIES: dict[str, Callable[[], Any]] = {
    "plume": simulate_plume,
    "nyc_taxi": nyc_taxi,
    "exchange_rate": exchange_rate,
}
