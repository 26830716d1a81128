"""A simulated plume, so that there is a 3-D series to forecast offline."""

import numpy as np
import pandas as pd
import xarray as xr

_SUBSTEPS = 4


def simulate_plume(days: int = 60, grid: tuple[int, int, int] = (4, 10, 12), seed: int = 0) -> xr.DataArray:
    """Hourly concentrations downwind of three chimneys, by advection and diffusion, with measurement noise.

    Emission, vertical mixing and a sea breeze follow the day. The mean wind and the chimneys' loads wander.
    """
    rng, spin_up = np.random.default_rng(seed), 48
    chimneys = (
        np.zeros(3, int),
        *(np.array([size // 4, size // 2, size // 3])[::turn] for size, turn in zip(grid[1:], (1, -1))),
    )
    field, weather, frames = np.zeros(grid), np.zeros(5), []
    for hour in range(-spin_up, 24 * days):
        sun = np.sin(2 * np.pi * (hour - 6) / 24)
        weather = 0.97 * weather + 0.1 * rng.standard_normal(5)
        wind = 0, 0.3 * sun + 0.4 * np.tanh(weather[0]), 0.5 + 0.4 * np.tanh(weather[1])  # cells per hour
        mixing = 0.12 + 0.1 * sun, 0.15, 0.15
        for _ in range(_SUBSTEPS):
            change = -0.04 * field
            np.add.at(change, chimneys, 40 * (1.2 + sun) * np.exp(0.5 * weather[2:]))
            for axis in range(3):
                # Nothing crosses the ground or the lid, and clean air lies beyond the sides.
                around = np.pad(
                    field, [(axis == a,) * 2 for a in range(3)] * np.ones(2, int), "constant" if axis else "edge"
                )
                slopes = np.diff(around, axis=axis)
                upwind = np.delete(slopes, -1 if wind[axis] > 0 else 0, axis)
                change += mixing[axis] * np.diff(slopes, axis=axis) - wind[axis] * upwind
            field = field + change / _SUBSTEPS
        frames.append(field)
    values = np.stack(frames[spin_up:]) * np.exp(0.03 * rng.standard_normal((24 * days, *grid)))
    coords = {"time": pd.date_range("2024-01-01", periods=24 * days, freq="h")}
    coords |= {dim: np.arange(size) * step for dim, size, step in zip("zyx", grid, (100, 500, 500))}
    return xr.DataArray(values, coords, name="concentration", attrs={"units": "µg m-3"})
