"""The progress bar."""

from typing import Any

import pytorch_lightning as pl
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from lstnet_pl.runs.console import console, say


class ProgressBar(pl.Callback):
    """One bar over the whole of training. A log file gets a line per epoch instead."""

    def on_train_start(self, trainer: pl.Trainer, task: Any) -> None:
        screen, steps = console(), trainer.estimated_stepping_batches
        self.live = screen.is_terminal or screen.is_jupyter
        columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=screen, refresh_per_second=4, disable=not self.live)
        self.row = self.bar.add_task("training", total=steps if steps > 0 else None, completed=trainer.global_step)
        self.bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.bar.update(self.row, completed=trainer.global_step)

    def on_train_epoch_end(self, trainer: pl.Trainer, task: Any) -> None:
        scores = "  ".join(f"{name} {value:.4g}" for name, value in task.epoch_scores.items())
        line = f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}  {scores}"
        self.bar.update(self.row, description=line)
        if not self.live:
            say(line)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if getattr(self, "live", False):
            self.bar.stop()

    on_exception = on_train_end
