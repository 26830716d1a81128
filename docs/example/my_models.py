"""A forecasting network of your own."""

from torch import Tensor, nn


class CellMLP(nn.Module):
    """Maps scaled frames (B, window, *grid) to the scaled forecast (B, *grid), one cell at a time."""

    def __init__(self, window: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(window, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x[:, -1] + self.layers(x.movedim(1, -1))[..., 0]
