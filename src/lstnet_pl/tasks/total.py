"""A tensor that adds up over batches and processes."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric


class Total(Metric):
    full_state_update = False
    total: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, values: Tensor, at: Any = ...) -> None:
        self.total[at] += values.to(self.total)

    def compute(self) -> Tensor:
        return self.total.cpu()
