"""LSTNet's autoregressive shortcut."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lstnet_pl.ops.buffers import kernels_apply
from lstnet_pl.windows import Windows


class Highway(nn.Linear):
    """Adds one linear filter, shared by all cells, over each cell's last `lags` values.

    It starts as persistence. Neighbouring lags are nearly collinear, so from a random start Adam needs thousands of
    steps just to get there.
    """

    def __init__(self, lags: int) -> None:
        super().__init__(lags, 1)
        self.load_state_dict({"weight": torch.eye(lags)[-1:], "bias": torch.zeros(1)})

    def forward(self, x: Windows, y: Tensor) -> Tensor:  # type: ignore[override]
        recent = x.last(self.in_features)
        if kernels_apply(x.frames):  # Sums the frames where they lie.
            taps = self.weight.expand(len(x), -1)
            return y + F.embedding_bag(recent.index(), x.frames, per_sample_weights=taps, mode="sum") + self.bias
        return y + torch.einsum("btm,t->bm", recent.dense(), self.weight[0]) + self.bias
