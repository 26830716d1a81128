"""The dense layer, on the tiled kernel."""

from torch import Tensor, nn

from lstnet_pl.ops.linear import linear


class Linear(nn.Linear):
    """`nn.Linear` over a matrix. Each output row reads `taps` consecutive input rows, and is rectified if `relu`."""

    def __init__(self, inputs: int, outputs: int, *, taps: int = 1, relu: bool = False) -> None:
        super().__init__(taps * inputs, outputs)
        self.taps, self.relu = taps, relu

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, taps=self.taps, relu=self.relu)
