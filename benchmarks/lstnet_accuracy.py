"""That batches of neighbouring windows learn as well as random ones (`parity`), and the paper's table (`paper`)."""

import statistics
import sys

from benchmarks.lstnet_speed import CASES
from benchmarks.measure import header, row, trained
from benchmarks.plain_loop import PlainLoop
from lstnet_pl.data.sources import read_series

SEEDS = range(3)
PUBLISHED = {3: 0.0226, 6: 0.0280, 12: 0.0356, 24: 0.0449}


def parity(hidden=32, epochs=15):
    header("Data", "Highway", "Plain loop", "Ours", "Ratio")
    for name in ("taxi", "era5"):
        values = read_series(CASES[name][0]()).values
        for highway in (24, 0):
            plain, ours = [], []
            for seed in SEEDS:
                loop = PlainLoop(values, hidden, highway, seed)
                plain.append(min(loop.epoch()[1] for _ in range(epochs)))
                sizes = f"model.hidden={hidden}", f"model.conv_channels={hidden}", f"model.highway={highway}"
                with trained(
                    "+experiment=paper", *sizes, f"trainer.max_epochs={epochs}", f"seed={seed}", data=values
                ) as run:
                    ours.append(run.metrics["val/rse"])
            row(name, highway, statistics.mean(plain), statistics.mean(ours), sum(ours) / sum(plain))


def paper():
    header("Horizon", "Published", "Ours", "Persistence")
    for horizon, published in PUBLISHED.items():
        with trained("+experiment=exchange_rate", f"data.horizon={horizon}") as run:
            row(horizon, published, run.metrics["test/rse"], run.metrics["test/rse_persistence"])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["parity", "paper"]:
        {"parity": parity, "paper": paper}[part]()
