"""The timestep executor on CPU threads."""

import statistics

import torch
from torch import nn

from benchmarks.measure import header, row, seconds
from lstnet_pl import Stack, Windows
from lstnet_pl.layers.recurrent import WindowGRU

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


def main():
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


if __name__ == "__main__":
    main()
