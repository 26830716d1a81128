"""Whole epochs and backtests of `+experiment=paper`, beside the plain model. Arguments pick cases by name."""

import statistics
import sys
import time

import numpy as np
import torch

from benchmarks.measure import header, real_file, row, seconds, trained
from benchmarks.plain_loop import PlainLoop
from lstnet_pl.data.named import exchange_rate, nyc_taxi
from lstnet_pl.data.plume import simulate_plume
from lstnet_pl.data.sources import read_series

EPOCHS = 3


def many_series():
    """The size of the paper's electricity data."""
    rng, hours = np.random.default_rng(0), np.arange(26_000)[:, None]
    return 2 + np.sin(hours * 2 * np.pi / 24 + rng.uniform(0, 6, 321)) + 0.2 * rng.standard_normal((26_000, 321))


CASES = {  # The data, the hidden sizes, and whether it is a grid.
    "taxi": (nyc_taxi, [32, 100], True),
    "era5": (lambda: real_file("era5_uk_t2m_2019_03.nc"), [32, 100], True),
    "16x16x8": (lambda: simulate_plume(grid=(8, 16, 16)), [100], True),
    "321_series": (many_series, [100], False),
    "exchange_rate": (exchange_rate, [50], False),
}


def plain_epoch(loop):
    return statistics.median([loop.epoch()[0] for _ in range(EPOCHS)][1:])


def main(names):
    header(
        "Data",
        "Hidden",
        "Threads",
        "Plain epoch, s",
        "`torch.compile`, s",
        "Ours, s",
        "Ratio",
        "Backtest ratio",
        "Start-up, s",
    )
    for threads in (1, 2):
        torch.set_num_threads(threads)
        grids = []
        for name in names:
            load, sizes, is_grid = CASES[name]
            values = read_series(load()).values
            for hidden in sizes:
                settings = f"model.hidden={hidden}", f"model.conv_channels={hidden}", f"trainer.max_epochs={EPOCHS}"
                start = time.perf_counter()
                with trained("+experiment=paper", *settings, data=values) as run:
                    ours = run.history["seconds"][1:].median()
                    start_up, backtest = time.perf_counter() - start - EPOCHS * ours, seconds(run.backtest)
                loop = PlainLoop(values, hidden)
                plain = plain_epoch(loop)
                ratios = plain / ours, seconds(lambda loop=loop: loop.backtest(loop.test), 2, warm_up=0) / backtest
                torch.compiler.reset()
                compiled = plain_epoch(PlainLoop(values, hidden, compiled=True))
                row(name, hidden, threads, plain, compiled, ours, *(f"{r:.1f}×" for r in ratios), f"{start_up:.1f}")
                grids += [ratios] if is_grid else []
        if grids:
            means = (f"**{statistics.geometric_mean(ratios):.1f}×**" for ratios in zip(*grids))
            row("grids, geometric mean", "", threads, "", "", "", *means, "")


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
