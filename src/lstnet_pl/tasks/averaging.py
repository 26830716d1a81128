"""A running average of the weights, which is what gets validated and saved."""

from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor


class AveragedWeights(pl.Callback):
    """Keeps an exponential average over about the last `span` share of the steps so far.

    Unlike Lightning's `WeightAveraging` it keeps each average on its weight's device, as a pipeline needs.
    """

    def __init__(self, span: float) -> None:
        self.span = span
        self.averages: list[Tensor] = []
        self.step = 0

    def on_train_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        stored = self.averages or [p.detach() for p in task.parameters()]
        self.averages = [average.to(p, copy=True) for average, p in zip(stored, task.parameters(), strict=True)]
        self.step = trainer.global_step

    @torch.no_grad()
    def on_train_batch_end(self, trainer: pl.Trainer, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.global_step > self.step:
            self.step = trainer.global_step
            weights: list[Tensor] = list(task.parameters())
            self.averages = [average.to(weight) for average, weight in zip(self.averages, weights)]  # A stage may move.
            torch._foreach_lerp_(self.averages, weights, min(1.0, 1 / (self.span * self.step)))

    def on_validation_start(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self._swap(task)

    def on_validation_end(self, trainer: pl.Trainer, task: pl.LightningModule) -> None:
        self._swap(task)

    def on_save_checkpoint(self, trainer: pl.Trainer, task: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        """The model of a checkpoint is the average. The weights that training goes on from lie beside it."""
        names = [name for name, _ in task.named_parameters()]
        if self.averages:
            checkpoint["raw_weights"] = {name: checkpoint["state_dict"][name] for name in names}
            checkpoint["state_dict"].update(zip(names, self.averages))

    def on_load_checkpoint(self, trainer: pl.Trainer, task: pl.LightningModule, checkpoint: dict[str, Any]) -> None:
        if "raw_weights" in checkpoint:
            self.averages = [checkpoint["state_dict"][name] for name, _ in task.named_parameters()]
            task.load_state_dict(checkpoint["raw_weights"], strict=False)

    @torch.no_grad()
    def _swap(self, task: pl.LightningModule) -> None:
        if task.trainer.state.fn == "fit":
            for average, weight in zip(self.averages, task.parameters()):
                held = weight.clone()
                weight.copy_(average)
                average.copy_(held)
