"""Bop, the binary optimiser of Helwegen et al. (2019)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lstnet_pl.ops.xnor import is_positive


class Bop(torch.optim.AdamW):
    """Flips each of the `binary` weights once its gradient's running mean has opposed it by more than `threshold`.

    The mean moves at the rate `adaptivity`, which a schedule lowers with the learning rate. AdamW trains `groups`.
    """

    def __init__(
        self, groups: list[dict[str, Any]], binary: Sequence[Tensor], lr: float, adaptivity: float, threshold: float
    ) -> None:
        super().__init__([*groups, {"params": binary, "lr": adaptivity, "threshold": threshold}], lr)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        group = self.param_groups[-1]
        with torch.no_grad():
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight] = self.state[weight] or {
                    "step": torch.zeros(()),
                    "mean": torch.zeros_like(weight),
                }
                mean = state["mean"].lerp_(weight.grad, group["lr"])
                weight.copy_(weight.where(mean.where(is_positive(weight), -mean) <= group["threshold"], -weight))
                weight.grad = None  # So that AdamW passes it by.
        super().step()
        return loss
