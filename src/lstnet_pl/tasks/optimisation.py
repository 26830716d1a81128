"""Optimisers, schedules and clipping, as every task uses them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lstnet_pl.errors import UserError, require_choice

_WARM_UP = 0.1


def one_cycle(progress: float) -> float:
    """The factor on the learning rate: it rises over the first tenth of training, then falls on a cosine."""
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * min(1.0, (progress - _WARM_UP) / (1 - _WARM_UP)))


@dataclass(frozen=True)
class Optimisation:
    """The `optimizer.*` settings: Adam, whose weight decay is decoupled as in AdamW and spares biases and norms."""

    lr: float = 1e-3
    weight_decay: float = 0.0
    schedule: str = "constant"

    def __post_init__(self) -> None:
        require_choice("optimizer.schedule", self.schedule, ["constant", "one_cycle"])
        for name, value in {"lr": self.lr, "weight_decay": self.weight_decay}.items():
            if not isinstance(value, int | float) or value < 0:
                raise UserError(f"optimizer.{name}={value} is not allowed; give a number of at least 0")

    def groups(self, parameters: Iterable[nn.Parameter]) -> list[dict[str, Any]]:
        trained = [p for p in parameters if p.requires_grad]
        return [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
        ]

    def adam(self, parameters: Iterable[nn.Parameter], trainer: pl.Trainer) -> torch.optim.Optimizer:
        groups = self.groups(parameters)
        # The fused step undoes float16's loss scaling itself, too late for clipping.
        fused = trainer.precision != "16-mixed" and all(type(p) is nn.Parameter for g in groups for p in g["params"])
        return torch.optim.AdamW(groups, self.lr, fused=fused)

    def scheduled(self, optimizer: torch.optim.Optimizer, trainer: pl.Trainer) -> Any:
        """What `configure_optimizers` returns. The schedule follows the step alone, so a longer resume stretches it."""
        if self.schedule == "constant":
            return optimizer
        steps = trainer.estimated_stepping_batches
        if not 0 <= steps < math.inf:
            raise UserError("optimizer.schedule=one_cycle needs an end; set trainer.max_epochs")
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: one_cycle(step / max(steps, 1)))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
