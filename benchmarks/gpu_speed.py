"""LSTNet and the timestep executor on one GPU. Arguments pick `steps`, `streams` or `epochs`."""

import copy
import sys

import torch
from torch import nn

from benchmarks.executor_speed import HIDDEN, LAYERS, STEPS, timed
from benchmarks.lstnet_speed import CASES, EPOCHS, plain_epoch
from benchmarks.measure import header, row, trained
from benchmarks.plain_loop import BATCH, WINDOW, PlainLoop
from benchmarks.plain_lstnet import PlainLSTNet
from lstnet_pl import LSTNet3D, Stack, Stepwise, Windows
from lstnet_pl.data.sources import read_series
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.streamed import StreamRunner


def lstnets(cells, hidden, batch):
    """The plain model and ours, each with its input: neighbouring windows, three steps apart."""
    sizes = {"grid": (cells,), "window": WINDOW, "conv": "temporal", "conv_channels": hidden, "conv_kernel": 6}
    sizes |= {"hidden": hidden, "skip": 24, "skip_hidden": 5, "highway": 24}
    x = Windows(torch.randn(WINDOW + 3 * batch, cells), 3 * torch.arange(batch), WINDOW).to("cuda")
    return (PlainLSTNet(**sizes).cuda(), x.dense()), (LSTNet3D(**sizes).cuda(), x)


def steps():
    header("Cells", "Hidden", "Batch", "Plain training step, ms", "Ours, ms", "Ratio", "Forward ratio")
    for sizes in [(384, 32, BATCH), (384, 100, BATCH), (384, 100, 1024), (10_000, 100, BATCH), (384, 256, BATCH)]:
        (plain, ours), (plain_forward, forward) = (
            [timed(*case, train) for case in lstnets(*sizes)] for train in (True, False)
        )
        row(*sizes, 1e3 * plain, 1e3 * ours, f"{plain / ours:.2f}×", f"{plain_forward / forward:.2f}×")


def streams():
    """Training steps of LSTNet, of stacked GRUs, and of stacked cells that cuDNN does not know."""
    plain, (net, windows) = lstnets(384, 100, BATCH)
    x, rnn = torch.randn(8, STEPS, HIDDEN).cuda(), nn.GRU(HIDDEN, HIDDEN, LAYERS, batch_first=True).cuda()
    cells = [Stepwise(nn.GRUCell(HIDDEN, HIDDEN)).cuda() for _ in range(LAYERS)]

    def loop(x):
        for cell in cells:
            x = cell(x, None)[0]
        return x

    def step(net, x):
        return timed(net, x, True, repeats=5)

    header("", "LSTNet, against the plain model", "GRU stack, against cuDNN", "Own cells, against a Python loop")
    bases = step(*plain), step(rnn, x), step(loop, x)
    row("Peer, ms", *(1e3 * base for base in bases))
    row("`auto`", f"{bases[0] / step(net, windows):.2f}×", "", "")
    for count in (1, 2, 4):
        for replay in (False, True):
            streamed = copy.deepcopy(net)
            streamed.runner = StreamRunner(Executor(count), replay=replay)
            times = step(streamed, windows), *(step(Stack(own, count, replay=replay), x) for own in (rnn, cells))
            row(f"{count} streams{', replayed' * replay}", *(f"{base / time:.2f}×" for base, time in zip(bases, times)))


def epochs():
    """Whole epochs. The plain loop keeps its series on the GPU."""
    header("Data", "Plain epoch, s", "Ours, s", "Ratio", "Ours on the CPU, s")
    for name in ("taxi", "16x16x8", "321_series"):
        values, ours = read_series(CASES[name][0]()).values, []
        for accelerator in ("gpu", "cpu"):
            settings = f"trainer.max_epochs={EPOCHS}", f"trainer.accelerator={accelerator}"
            with trained("+experiment=paper", *settings, data=values) as run:
                ours.append(run.history["seconds"][1:].median())
        plain = plain_epoch(PlainLoop(values, 100, device="cuda"))
        row(name, plain, ours[0], f"{plain / ours[0]:.2f}×", ours[1])


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise SystemExit("there is no CUDA device")
    for part in sys.argv[1:] or ["steps", "streams", "epochs"]:
        globals()[part]()
