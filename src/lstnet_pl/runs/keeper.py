"""Keeping a run's checkpoints and history, so that it can stop at any moment and go on as if it had not."""

import math
import shutil
import time
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins import TorchCheckpointIO

from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing
from lstnet_pl.runs import checkpoints
from lstnet_pl.runs.directory import RunDirectory


class SafeCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        checkpoints.save(checkpoint, path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoints.load(path)


class Keeper(Checkpoint):
    """Writes last.ckpt every epoch and best.ckpt when the score improves, and stops after `patience` epochs without.

    Its whole state is the history, which each checkpoint carries. `entry` goes into each too.
    """

    def __init__(self, directory: RunDirectory, entry: dict[str, Any], patience: int | None, resumed: bool) -> None:
        self.directory, self.entry, self.patience, self.resumed = directory, entry, patience, resumed
        self.history: list[dict[str, float]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = list(state_dict["history"])

    def on_save_checkpoint(self, trainer: pl.Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.ENTRY] = self.entry

    def on_fit_start(self, trainer: pl.Trainer, task: Any) -> None:
        self.directory = trainer.strategy.broadcast(self.directory)
        if trainer.is_global_zero:
            self.directory.write_config(self.entry["settings"], claim=not self.resumed)

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
        if trainer.is_global_zero:  # Scores of an earlier ending would pass for this one's.
            self.directory.metrics.unlink(missing_ok=True)
        if not self.resumed:
            trainer.save_checkpoint(self.directory.last, weights_only=False)
        trainer.should_stop = self._out_of_patience(task)

    def on_train_epoch_start(self, trainer: pl.Trainer, task: Any) -> None:
        # An epoch's random numbers follow from the seed and its number, so no generator's state needs saving.
        seeds = np.random.SeedSequence([self.entry["settings"]["seed"], trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        task.epoch_scores, self.started = {}, time.perf_counter()

    def on_train_epoch_end(self, trainer: pl.Trainer, task: Any) -> None:
        scores = task.epoch_scores
        if not (math.isfinite(scores.get(task.monitor, 0)) and all(p.sum().isfinite() for p in task.parameters())):
            raise UserError(f"the model turned NaN in epoch {trainer.current_epoch + 1}; lower optimizer.lr")
        self.history.append({"epoch": trainer.current_epoch, **scores, "seconds": time.perf_counter() - self.started})
        # best.ckpt goes first: killed between the two, a resumed run repeats this epoch and loses nothing.
        improved = self._best(task) == len(self.history) - 1
        trainer.save_checkpoint(self.directory.best if improved else self.directory.last, weights_only=False)
        if trainer.is_global_zero:
            if improved:
                with replacing(self.directory.last) as draft:
                    shutil.copyfile(self.directory.best, draft)
            self.history[-1]["seconds"] = round(time.perf_counter() - self.started, 4)  # Now with the saving.
            self.directory.write_history(self.history)
        trainer.should_stop |= self._out_of_patience(task)

    def _best(self, task: Any) -> int:
        """The first epoch with the best score, or the latest while none has been validated."""
        scored = [(row[task.monitor], number) for number, row in enumerate(self.history) if task.monitor in row]
        sign = -1 if task.higher_is_better else 1
        return min(scored, key=lambda pair: sign * pair[0], default=(0, len(self.history) - 1))[1]

    def _out_of_patience(self, task: Any) -> bool:
        return self.patience is not None and len(self.history) - 1 - self._best(task) >= self.patience
