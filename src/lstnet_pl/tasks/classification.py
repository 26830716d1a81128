"""The classification LightningModule."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from lstnet_pl.data.image_data import NO_LABEL, ImageBatch
from lstnet_pl.layers.binary import real_weights
from lstnet_pl.ops.signs import is_positive
from lstnet_pl.tasks.optimisation import Optimisation
from lstnet_pl.tasks.task import Task
from lstnet_pl.tasks.total import Total

# Further classes share the last row and column of the confusion matrix.
_MOST_CONFUSED = 200


class ClassificationTask(Task):
    """Fits a network that gives class scores, by negative log-likelihood."""

    monitor, higher_is_better = "val/accuracy", True

    def __init__(
        self, model: nn.Module, optimisation: Optimisation, classes: int, label_smoothing: float = 0.0
    ) -> None:
        super().__init__(model, optimisation)
        self.classes, self.label_smoothing = classes, label_smoothing
        self.signs: list[Tensor] = []

    def on_train_epoch_start(self) -> None:
        self.signs = [is_positive(weight) for weight in real_weights(self.model)]

    def training_step(self, batch: ImageBatch) -> Tensor:
        return self.step_loss(self._nll(self.model(batch.images), batch.labels, self.label_smoothing), batch.size)

    def on_validation_epoch_start(self) -> None:
        top = {"accuracy": 1, "top5": min(5, self.classes)}
        accuracies: Any = {
            name: MulticlassAccuracy(self.classes, k, "micro", validate_args=False) for name, k in top.items()
        }
        self.meters = {
            "accuracies": MetricCollection(accuracies, compute_groups=False).to(self.device),
            "sums": Total(2).to(self.device),  # The loss, and the images.
            "confusion": Total(*[min(self.classes, _MOST_CONFUSED)] * 2).to(self.device),
        }

    def validation_step(self, batch: ImageBatch) -> None:
        counted = batch.labels != NO_LABEL
        scores, labels = self.model(batch.images).to(self.device, self.dtype)[counted], batch.labels[counted]
        if len(labels):
            self.meters["accuracies"].update(scores, labels)
        self.meters["sums"].update(torch.stack([self._nll(scores, labels), counted.sum()]))
        size = len(self.meters["confusion"].total)
        pairs = labels.clamp(max=size - 1) * size + scores.argmax(1).clamp(max=size - 1)
        self.meters["confusion"].update(pairs.bincount(minlength=size * size).view(size, size))

    def on_validation_epoch_end(self) -> None:
        scores = {f"val/{name}": value for name, value in self._results().items()}
        if self.signs:
            flips = sum(
                int((is_positive(w) != before).sum()) for w, before in zip(real_weights(self.model), self.signs)
            )
            scores["train/flipped"] = flips / sum(signs.numel() for signs in self.signs)
        self.report_epoch(scores)

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self.scores, self.details = self._results(), {"confusion": self.meters["confusion"].compute().numpy()}

    def _results(self) -> dict[str, float]:
        loss, count = self.meters["sums"].compute().tolist()
        return {name: float(value) for name, value in self.meters["accuracies"].compute().items()} | {
            "loss": loss / count
        }

    def _nll(self, scores: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        return F.cross_entropy(
            scores, labels.to(scores.device), ignore_index=NO_LABEL, reduction="sum", label_smoothing=smoothing
        )
