import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

from lstnet_pl import train
from lstnet_pl.runs.cli import main

QUICK = "trainer.max_epochs=2", "trainer.enable_progress_bar=false", "trainer.accelerator=cpu"
SMALL_PAPER = "model.hidden=6 model.conv_channels=4 model.conv_kernel=2 model.skip=3 model.highway=4 data.window=10"
SMALL_NET = "model.blocks=[{channels:8,pool:4},{channels:16,pool:2},{channels:16,shortcut:true}]"
MODELS = {
    "forecast": ["+experiment=forecast", "data.horizon=2", "model.local=16"],
    "paper": ["+experiment=paper", "data.horizon=2", "data.batch_size=32", *SMALL_PAPER.split()],
    "classify": ["+experiment=classify", "data.batch_size=10", "trainer.precision=32-true", SMALL_NET],
}


@pytest.fixture
def field():
    """Ten days of hourly temperatures: a daily wave that travels east, with noise."""
    coords = {
        "time": pd.date_range("2021-03-01", periods=240, freq="h"),
        "lat": [52.0, 51.0, 50.0],
        "lon": [0.0, 1, 2, 3],
    }
    wave = np.sin(2 * np.pi * np.arange(240)[:, None, None] / 24 - 0.5 * np.arange(4)) * np.arange(2, 5)[:, None]
    values = 280 + wave + 0.2 * np.random.default_rng(0).standard_normal(wave.shape)
    return xr.DataArray(values.astype(np.float32), coords, name="temp", attrs={"units": "K"})


@pytest.fixture
def gappy(field):
    field[:, 0, 0] = field[20:60:3, 1] = field[150:220:7, :, 2] = np.nan
    return field


@pytest.fixture
def pictures(tmp_path):
    """Dark and light pictures of mixed sizes and kinds, among stray files."""
    rng = np.random.default_rng(0)
    for name, level in {"=dark": 40, "light": 200}.items():
        (folder := tmp_path / "pictures" / name).mkdir(parents=True)
        for number in range(21):
            mode, suffix = [("RGB", "JPG"), ("L", "png"), ("RGBA", "png"), ("P", "gif")][number % 4]
            pixels = rng.integers(level - 30, level + 30, (*rng.integers(9, 40, 2), 3), np.uint8)
            Image.fromarray(pixels).convert(mode).save(folder / f"{number}.{suffix}")
        for stray in ("Thumbs.db", "._0.JPG", "../notes.txt"):
            (folder / stray).write_text("no picture")
    return tmp_path / "pictures"


@pytest.fixture
def fit(tmp_path, monkeypatch, request):
    """Trains a small model for two epochs. Drawing takes longer than that, so only tests marked `report` do."""
    numbers = itertools.count()
    if not request.node.get_closest_marker("report"):
        monkeypatch.setattr("lstnet_pl.runs.training.write_report", lambda run: None)

    def fit(data, *overrides, kind="forecast", **arguments):
        arguments.setdefault("run_dir", tmp_path / f"run{next(numbers)}")
        return train(*MODELS[kind], *QUICK, *overrides, data=data, **arguments)

    return fit


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in the test's folder. Returns its exit code, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments):
        capsys.readouterr()
        return main(list(map(str, arguments))), *capsys.readouterr()

    return cli
