"""Each command from a cold process, on a usual input and one with ten times the values, and reading each format."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import header, row, seconds, trained
from lstnet_pl.data.plume import simulate_plume
from lstnet_pl.data.sources import read_series
from lstnet_pl.runs.report import write_report

GRIDS = (2, 10, 12), (5, 20, 24)
LIBRARIES = "import torch, numba, xarray, netCDF4, duckdb, hydra, pooch, rich"


def python(*arguments, **environment):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - start


def reading(field, folder):
    wide = pd.DataFrame(field.values.reshape(len(field), -1), field.indexes["time"]).rename(columns=lambda n: f"c{n}")
    savers = {
        "a.npy": lambda path: np.save(path, field),
        "a.nc": field.to_netcdf,
        "a.zarr": lambda path: field.to_zarr(path, consolidated=False),
        "wide.csv": lambda path: wide.to_csv(path, float_format="%.4g"),
        "long.parquet": lambda path: field.to_dataframe().to_parquet(path),
    }
    for name, save in savers.items():
        save(folder / name)
        yield f"read {name}", seconds(lambda name=name: read_series(folder / name), 1, warm_up=0)


def costs(grid, folder):
    yield from reading(simulate_plume(grid=grid), folder)
    with trained("+experiment=forecast", f"data.path={folder}/a.nc", "data.horizon=3", "trainer.max_epochs=1") as run:
        command = "-m", "lstnet_pl", f"ckpt_path={run.path}"
        yield "an epoch", run.history["seconds"][0]
        yield "`backtest()`", seconds(run.backtest, 1, warm_up=0)
        yield "`forecast()`", seconds(run.forecast, 3)
        yield "the report", seconds(lambda: write_report(run), 1, warm_up=0)
        yield "`command=predict`", python(*command, "command=predict", f"out={folder}/f.nc")
        yield "`command=test`", python(*command, "command=test")
        yield "export to .safetensors", python(*command, "command=export", f"out={folder}/m.safetensors")
        yield "export to .onnx", python(*command, "command=export", f"out={folder}/m.onnx")


def main():
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        header("Seconds", *(f"1,440 × {np.prod(grid):,} cells" for grid in GRIDS))
        for (name, first), (_, second) in zip(costs(GRIDS[0], Path(small)), costs(GRIDS[1], Path(large))):
            row(name, f"{first:.2f}", f"{second:.2f}")
        short = "-m", "lstnet_pl", "+experiment=plume", "trainer.max_epochs=1", "data.epoch_size=16"
        alone = python(*short, f"hydra.run.dir={small}/a")
        cold = python(*short, f"hydra.run.dir={small}/b", NUMBA_CACHE_DIR=f"{small}/cache")
        swept = python(*short, "seed=0,1,2,3", f"hydra.sweep.dir={small}/c", "-m")
        calls = f"[lstnet_pl.train(*{short[2:]}, run_dir='{small}/d' + str(n)) for n in range(4)]"
        looped = python("-c", f"import lstnet_pl; {calls}")
        row("`--help`", f"{python('-m', 'lstnet_pl', '--help'):.2f}", "")
        row("importing the libraries of `predict`", f"{python('-c', LIBRARIES):.2f}", "")
        row("compiling the kernels, once", f"{cold - alone:.2f}", "")
        row("what a sweep adds per job", f"{(swept - looped) / 4:.2f}", "")


if __name__ == "__main__":
    main()
