"""The timestep executor: on CPU threads, or with the argument `gpu` on CUDA streams."""

import statistics
import sys

import torch
from torch import nn

from benchmarks.measure import header, row, seconds
from benchmarks.plain_lstnet import PlainLSTNet
from lstnet_pl import LSTNet3D, Stack, Stepwise, Windows
from lstnet_pl.layers.recurrent import WindowGRU
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.streamed import StreamRunner

STEPS, HIDDEN, LAYERS = 512, 128, 4


def timed(net, x, training, threads=2, repeats=15, warm_up=4):
    def call():
        with torch.set_grad_enabled(training):
            y = net(x)
            y = y[0] if isinstance(y, tuple) else y
            if training:
                y.sum().backward()
        if y.is_cuda:
            torch.cuda.synchronize()

    torch.set_num_threads(threads)
    return seconds(call, repeats, warm_up)


def in_turns(cases, training):
    """The median time of each (net, input, threads). They take turns, in case the machine's speed drifts."""
    rounds = [[timed(net, x, training, threads, 3, 1) for net, x, threads in cases] for _ in range(9)]
    return [statistics.median(times) for times in zip(*rounds)]


def cpu():
    header(
        "Batch",
        "Pass",
        "Two streams, ms",
        "One stream, one thread",
        "One stream, two threads",
        "`nn.GRU`, two threads",
        "Nothing to overlap: cost",
    )
    rnn, single = nn.GRU(HIDDEN, HIDDEN, LAYERS, batch_first=True), WindowGRU(HIDDEN, HIDDEN, every_state=True)
    for batch in (1, 4, 8):
        x = torch.randn(batch, STEPS, HIDDEN)
        for training in (False, True):
            cases = (Stack(rnn, 2), x, 2), (Stack(rnn, 1), x, 1), (Stack(rnn, 1), x, 2), (rnn, x, 2)
            ours, *others = in_turns(cases, training)
            through, direct = in_turns([(Stack(single.cells, 2), x, 2), (single, Windows.of(x), 2)], training)
            row(
                batch,
                "training" if training else "forward",
                f"{1e3 * ours:.1f}",
                *(f"{t / ours:.2f}×" for t in others),
                f"{through / direct - 1:+.1%}",
            )


def gpu():
    """A training step of LSTNet, and of a stack of cells that cuDNN does not know."""
    sizes = {"grid": (384,), "window": 168, "conv": "temporal", "conv_channels": 100, "conv_kernel": 6, "hidden": 100}
    sizes |= {"skip": 24, "skip_hidden": 5, "highway": 24}
    x = Windows(torch.randn(400, 384, device="cuda"), torch.arange(128, device="cuda"), 168)
    plain, net = PlainLSTNet(**sizes).cuda(), LSTNet3D(**sizes).cuda()
    cells, steps = (
        [Stepwise(nn.GRUCell(HIDDEN, HIDDEN)).cuda() for _ in range(LAYERS)],
        torch.randn(8, STEPS, HIDDEN, device="cuda"),
    )

    def loop(x):
        for cell in cells:
            x = cell(x, None)[0]
        return x

    header("", "LSTNet, against the plain model on cuDNN", "A cell of one's own, against a Python loop")
    bases = timed(plain, x.dense(), True), timed(loop, steps, True)
    row("auto", f"{bases[0] / timed(net, x, True):.2f}×", "")
    for streams in (1, 2, 4):
        for replay in (False, True):
            net.runner = StreamRunner(Executor(streams), 41, replay)
            times = timed(net, x, True), timed(Stack(cells, streams, chunk=32, replay=replay), steps, True)
            row(
                f"{streams} streams{', replayed' * replay}",
                *(f"{base / time:.2f}×" for base, time in zip(bases, times)),
            )


if __name__ == "__main__":
    if sys.argv[1:] == ["gpu"] and not torch.cuda.is_available():
        raise SystemExit("there is no CUDA device")
    gpu() if sys.argv[1:] == ["gpu"] else cpu()
