"""LSTNet (Lai et al. 2018) over a grid."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError, require_choice, require_count
from lstnet_pl.layers.binary import BinaryFilters
from lstnet_pl.layers.convolution import DenseConv, TemporalConv
from lstnet_pl.layers.highway import Highway
from lstnet_pl.layers.linear import Linear
from lstnet_pl.layers.readout import AttentionReadout, Readout
from lstnet_pl.layers.recurrent import SkipGRU, WindowGRU
from lstnet_pl.stages import Runner, Stage, run_stages
from lstnet_pl.windows import Windows

_ORIGINAL_NAMES = {
    "conv1": "conv.filters",
    "GRU1": "gru.cells",
    "GRUskip": "readout.skip_gru.cells",
    "linear1": "readout.linear",
}


class LSTNet3D(nn.Module):
    """Maps (B, window, *grid), or `Windows` over such frames, to (B, *grid).

    Args:
        grid: The shape of one frame.
        window: Frames read per forecast.
        conv: `temporal`, the paper's convolution, or `dense`, the original 3D model's.
        conv_channels: Features that the convolution makes per step.
        conv_kernel: Steps that it spans.
        hidden: The size of the GRU's state.
        skip: The period of the skip-GRU; 0 leaves it out.
        skip_hidden: The size of its state, per phase.
        highway: Last values that the highway reads; 0 leaves it out.
        dropout: Drawn on the convolution's features and on the states.
        output: `sigmoid`, `tanh` or None.
        candidate: The activation of the GRUs' candidate state, `tanh` or `relu`.
        attention: Attend over the GRU's states, in place of the skip-GRU.
        layers: GRUs stacked on each other.
        binary: Give the convolution and the readout, which grow with the grid, binary weights. Inputs stay real.
    """

    def __init__(
        self,
        grid: Sequence[int],
        window: int = 168,
        conv: str = "temporal",
        conv_channels: int = 100,
        conv_kernel: int = 6,
        hidden: int = 100,
        skip: int = 24,
        skip_hidden: int = 5,
        highway: int = 24,
        dropout: float = 0.2,
        output: str | None = None,
        candidate: str = "tanh",
        attention: bool = False,
        layers: int = 1,
        binary: bool = False,
    ) -> None:
        super().__init__()
        skip = 0 if attention else skip
        _check_sizes(
            window, conv_kernel, skip, skip_hidden, highway, conv_channels=conv_channels, hidden=hidden, layers=layers
        )
        require_choice("conv", conv, ["temporal", "dense"])
        require_choice("output", output, [None, "sigmoid", "tanh"])
        require_choice("candidate", candidate, ["tanh", "relu"])
        if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
            raise UserError(f"dropout={dropout} is not a probability; give at least 0 and less than 1")

        self.grid, self.window, self.output = tuple(grid), window, output
        cells, relu = math.prod(grid), candidate == "relu"
        dense = BinaryFilters if binary else Linear
        sizes = cells, conv_channels, conv_kernel, dropout, dense
        self.conv = TemporalConv(*sizes) if conv == "temporal" else DenseConv(*sizes, window)
        self.gru = WindowGRU(conv_channels, hidden, layers, relu, every_state=attention)
        skip_gru = SkipGRU(conv_channels, skip_hidden, skip, relu) if skip else None
        self.readout = (
            AttentionReadout(hidden, cells, dropout, dense)
            if attention
            else Readout(hidden, cells, dropout, dense, skip_gru)
        )
        self.highway = Highway(highway) if highway else None
        self.runner: Runner = run_stages

    @property
    def stages(self) -> list[Stage]:
        attends = isinstance(self.readout, AttentionReadout)
        stages = [
            Stage("conv", self.conv, reads=["input"]),  # Windows over (F, C)
            Stage("gru", self.gru, reads=["conv"]),  # (B, H)
            Stage("readout", self.readout, reads=["gru"] if attends else ["conv", "gru"]),  # (B, M)
        ]
        if self.highway is not None:
            stages.append(Stage("highway", self.highway, reads=["input", "readout"]))  # (B, M)
        return stages

    def forward(self, x: Windows | Tensor) -> Tensor:
        x = Windows.of(x)
        cells = math.prod(self.grid)
        if x.length != self.window or x.frames.shape[1:] not in (self.grid, (cells,)):
            raise UserError(
                f"got windows of {(x.length, *x.frames.shape[1:])}; this network reads {(self.window, *self.grid)}"
            )
        y = self.runner(self.stages, input=x.over(x.frames.reshape(-1, cells)))
        return (getattr(torch, self.output)(y) if self.output else y).unflatten(1, self.grid)

    def load_original(self, state_dict: Mapping[str, Tensor]) -> None:
        """Load weights that are named and shaped as in the original code: conv1, GRU1, GRUskip, linear1, highway."""
        renamed = {}
        for name, value in state_dict.items():
            layer, _, field = name.partition(".")
            weight = torch.as_tensor(value)
            renamed[f"{_ORIGINAL_NAMES.get(layer, layer)}.{field}"] = weight.flatten(1) if weight.ndim > 2 else weight
        self.load_state_dict(renamed)


def _check_sizes(window: int, kernel: int, skip: int, skip_hidden: int, highway: int, **positive: int) -> None:
    for name, value in {"window": window, "conv_kernel": kernel, **positive}.items():
        require_count(name, value)
    require_count("skip", skip, least=0)
    require_count("skip_hidden", skip_hidden, least=1 if skip else 0)
    require_count("highway", highway, least=0)
    for name, steps in {"conv_kernel": kernel, "highway": highway}.items():
        if steps > window:
            raise UserError(f"{name}={steps} reads more steps than window={window} holds; lower it or widen the window")
    if skip > window - kernel:
        raise UserError(
            f"skip={skip} is longer than the {window - kernel} steps that window={window} leaves after "
            f"conv_kernel={kernel}; lower it or widen the window"
        )
