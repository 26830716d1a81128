"""What the LightningModules of all tasks share."""

import math
from typing import Any, ClassVar

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError
from lstnet_pl.tasks.optimisation import Optimisation


class Task(pl.LightningModule):
    """Trains `model`. After each validation, `epoch_scores` holds the epoch's figures, and after a test `scores`."""

    monitor: ClassVar[str]  # The entry of `epoch_scores` that picks the best epoch.
    higher_is_better: ClassVar[bool] = False

    def __init__(self, model: nn.Module, optimisation: Optimisation) -> None:
        super().__init__()
        self.model, self.optimisation = model, optimisation
        self.epoch_scores: dict[str, float] = {}
        self.scores: dict[str, float] = {}
        self.details: dict[str, np.ndarray] = {}  # What the plots of a test show.
        self.tested: Any = None  # The split that the next test is of.
        # Metrics sit in a dict, out of reach of the casts and moves that Lightning applies to submodules.
        self.meters: dict[str, Any] = {}
        self._losses: list[float] = []

    @property
    def network(self) -> nn.Module:
        """The part that holds the weights, and whose arguments can be cut along the batch."""
        return getattr(self.model, "network", self.model)

    def configure_optimizers(self) -> Any:
        return self.optimisation.scheduled(self.optimisation.optimizer(self.model, self.trainer), self.trainer)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning's own clipping refuses a fused optimiser under mixed precision. The norm spans all devices."""
        if gradient_clip_val:
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip([p for group in optimizer.param_groups for p in group["params"]], gradient_clip_val)

    def step_loss(self, total: Tensor, count: int) -> Tensor:
        """The mean loss, from this process's sum and the whole batch's count. DDP averages over the processes."""
        loss = total * (self.trainer.world_size / max(count, 1))
        if not math.isfinite(value := loss.item()):
            raise UserError(f"the loss became {value} in epoch {self.current_epoch + 1}; lower optimizer.lr")
        self._losses.append(value)
        return loss

    def report_epoch(self, scores: dict[str, float]) -> None:
        if self._losses:
            mean = torch.tensor(self._losses, dtype=torch.float64, device=self.device).mean()
            scores = {"train/loss": float(self.trainer.strategy.reduce(mean))} | scores
            self._losses.clear()
        self.epoch_scores = scores
        self.log_dict(scores)
