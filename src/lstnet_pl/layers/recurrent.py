"""Recurrent layers over windows."""

from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor, nn

from lstnet_pl.ops.gru import cudnn_is_faster, gathered, gru
from lstnet_pl.ops.linear import linear
from lstnet_pl.ops.onnx_gru import onnx_gru
from lstnet_pl.windows import Windows


def run_layers(layer: "WindowGRU", frames: Tensor, starts: Tensor, steps: range) -> Tensor:
    """Run a stack one layer after another. Sequence b reads `frames[starts[b] + t]` for each t in `steps`."""
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        states = reduce(partial(onnx_gru, relu=layer.relu), layer.weights, gathered(frames, starts, steps))
        return states if layer.every_state else states[:, -1]
    if cudnn_is_faster(layer.weights[0][1], layer.relu):
        states, last = layer.cells(gathered(frames, starts, steps))
        return states if layer.every_state else last[-1]

    for depth, (weight_ih, weight_hh, bias_ih, bias_hh) in enumerate(layer.weights, start=1):
        below_top = depth < layer.cells.num_layers
        inputs = linear(frames, weight_ih, bias_ih)
        states = gru(
            inputs, starts, steps, weight_hh, bias_hh, relu=layer.relu, every_state=below_top or layer.every_state
        )
        if below_top:
            above = Windows.of(states)
            frames, starts, steps = above.frames, above.starts, range(above.length)
    return states


class WindowGRU(nn.Module):
    """A GRU over each window of (F, C) frames, giving its last state (B, H), or with `every_state` all (B, T, H).

    `relu` replaces the candidate's tanh, as in the LSTNet paper. A strategy may replace `runner`.
    """

    def __init__(
        self, inputs: int, hidden: int, layers: int = 1, relu: bool = False, every_state: bool = False
    ) -> None:
        super().__init__()
        self.relu, self.every_state = relu, every_state
        self.cells = nn.GRU(inputs, hidden, layers, batch_first=True)
        self.runner: Callable[[WindowGRU, Tensor, Tensor, range], Tensor] = run_layers

    @property
    def weights(self) -> list[list[Tensor]]:
        """Per layer: the input weight, the recurrent weight, and their biases."""
        return self.cells.all_weights  # type: ignore[return-value]

    def forward(self, x: Windows) -> Tensor:
        return self.runner(self, x.frames, *self.sequences(x))

    def sequences(self, x: Windows) -> tuple[Tensor, range]:
        """Sequence b reads the frames `starts[b] + t` for each t in the range."""
        return x.starts, range(x.length)


class SkipGRU(WindowGRU):
    """A GRU over every `skip`-th frame, once per phase, giving (B, skip * H).

    A sequence depends only on the frame that it ends at, so overlapping windows share sequences.
    """

    def __init__(self, inputs: int, hidden: int, skip: int, relu: bool = False) -> None:
        super().__init__(inputs, hidden, relu=relu)
        self.skip = skip

    def forward(self, x: Windows) -> Tensor:
        ends = x.last(self.skip).positions()
        return ends.over(self.runner(self, x.frames, ends.frames, self._steps(x))).dense().flatten(1)

    def sequences(self, x: Windows) -> tuple[Tensor, range]:
        return x.last(self.skip).positions().frames, self._steps(x)

    def _steps(self, x: Windows) -> range:
        cycles = (x.length - 1) // self.skip  # As published, the first step of a window is never read.
        return range(-(cycles - 1) * self.skip, 1, self.skip)
