"""Optimisers, schedules and clipping, as every task uses them."""

import math
from dataclasses import dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lstnet_pl.errors import UserError, require_choice
from lstnet_pl.layers.binary import constrain, real_weights
from lstnet_pl.tasks.optimisers import Bop, Muon, hidden_weights

_WARM_UP = 0.1


def one_cycle(progress: float) -> float:
    """The factor on the learning rate: it rises over the first tenth of training, then falls on a cosine."""
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * min(1.0, (progress - _WARM_UP) / (1 - _WARM_UP)))


@dataclass(frozen=True)
class Optimisation:
    """The `optimizer.*` settings, which conf/config.yaml explains."""

    name: str = "adam"
    lr: float = 1e-3
    weight_decay: float = 0.0
    schedule: str = "constant"
    average: float = 0.0
    bop_adaptivity: float = 1e-3
    bop_threshold: float = 1e-6

    def __post_init__(self) -> None:
        require_choice("optimizer.name", self.name, ["adam", "muon", "bop"])
        require_choice("optimizer.schedule", self.schedule, ["constant", "one_cycle"])
        for name, value in vars(self).items():
            if name not in ("name", "schedule") and not (isinstance(value, int | float) and value >= 0):
                raise UserError(f"optimizer.{name}={value} is not allowed; give a number of at least 0")

    def optimizer(self, model: nn.Module, trainer: pl.Trainer) -> torch.optim.Optimizer:
        """Weight decay is decoupled, as in AdamW, and spares biases and norms."""
        trained = [p for p in model.parameters() if p.requires_grad]
        apart = {"adam": [], "muon": hidden_weights(model), "bop": real_weights(model)}[self.name]
        rest = [p for p in trained if not any(p is other for other in apart)]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
        ]
        if self.name == "bop":
            if not apart:
                raise UserError("optimizer.name=bop flips binary weights, and this model has none; use adam")
            return Bop(
                [*groups, {"params": apart, "lr": self.bop_adaptivity, "threshold": self.bop_threshold}], self.lr
            )
        # The fused step undoes float16's loss scaling itself, too late for clipping.
        fused = trainer.precision != "16-mixed" and all(type(p) is nn.Parameter for p in trained)
        groups += [{"params": apart, "weight_decay": self.weight_decay}] if apart else []
        optimizer = (Muon if apart else torch.optim.AdamW)(groups, self.lr, fused=fused)
        constrain(model, optimizer)
        return optimizer

    def scheduled(self, optimizer: torch.optim.Optimizer, trainer: pl.Trainer) -> Any:
        """What `configure_optimizers` returns. The schedule follows the step alone, so a longer resume stretches it."""
        if self.schedule == "constant":
            return optimizer
        steps = trainer.estimated_stepping_batches
        if not 0 <= steps < math.inf:
            raise UserError("optimizer.schedule=one_cycle needs an end; set trainer.max_epochs")
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: one_cycle(step / max(steps, 1)))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
