"""Series larger than memory, through the command line: seconds and peak resident memory of each command."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.measure import header, row

CASES = [
    (1000, (100, 100), ".npy"),
    (10_000, (100, 100), ".npy"),
    (1000, (250, 400), ".npy"),
    (10_000, (250, 400), ".npy"),
    (10_000, (250, 400), ".zarr"),
]


def write(path, steps, grid):
    """A daily wave with noise."""
    rng = np.random.default_rng(0)
    phases, noise = rng.uniform(0, 6, grid).astype(np.float32), 0.1 * rng.standard_normal((251, *grid), np.float32)
    array = np.lib.format.open_memmap(path, "w+", np.float32, (steps, *grid)) if path.suffix == ".npy" else None
    for start in range(0, steps, 100):
        hours = np.arange(start, start + 100)
        block = (
            np.sin(phases + np.float32(2 * np.pi / 24) * (hours % 24).astype(np.float32)[:, None, None])
            + noise[hours % 251]
        )
        if array is None:
            part = xr.DataArray(block, {"time": pd.to_datetime(hours, unit="h")}, ["time", "y", "x"], name="wave")
            options = (
                {"append_dim": "time"}
                if start
                else {"encoding": {"wave": {"chunks": (20, *grid), "compressors": None}}}
            )
            part.to_zarr(path, consolidated=False, **options)
        else:
            array[start : start + 100] = block


def measured(*arguments):
    """The peak counts mapped pages of files too, so it is an upper bound."""
    start = time.perf_counter()
    # A child inherits its parent's peak, so a small process stands between the two.
    relay = "import subprocess, sys, resource; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)"
    relay += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    peak = subprocess.run(
        [sys.executable, "-c", relay, sys.executable, *arguments], check=True, stdout=subprocess.PIPE
    ).stdout
    return f"{time.perf_counter() - start:.0f} s, {int(peak) * 1024 / 1e9:.2f} GB"


def main(cases):
    header("Steps", "Cells", "File", "Epoch, s", "Train and test", "Backtest to NetCDF", "Predict")
    for steps, grid, suffix in cases:
        with tempfile.TemporaryDirectory() as name:
            path, run = Path(name, f"wave{suffix}"), Path(name, "run")
            write(path, steps, grid)
            settings = (
                f"data.path={path}",
                "data.split=[0.98,0.01,0.01]",
                "trainer.max_epochs=2",
                f"hydra.run.dir={run}",
            )
            costs = [
                measured("-m", "lstnet_pl", "+experiment=forecast", *settings),
                measured("-c", f"import lstnet_pl; lstnet_pl.load_run({str(run)!r}).backtest(out={f'{name}/b.nc'!r})"),
                measured("-m", "lstnet_pl", "command=predict", f"ckpt_path={run}", f"out={name}/f.nc"),
            ]
            epoch = pd.read_csv(run / "history.csv")["seconds"].iloc[-1]
            row(steps, grid[0] * grid[1], f"{4e-9 * steps * grid[0] * grid[1]:.2g} GB {suffix}", epoch, *costs)


if __name__ == "__main__":
    main([CASES[int(number)] for number in sys.argv[1:]] or CASES)
