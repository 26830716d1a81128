"""What a Lightning trainer iterates over."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl


class Share(NamedTuple):
    """One process's part of a batch."""

    own: np.ndarray  # The samples that it computes.
    whole: np.ndarray  # The samples of all processes, by which a loss is divided.
    counts: bool  # False where the batch has none to spare: it computes a stand-in, to keep in step with the others.


class Loader:
    """Builds whole batches from the samples that `plan` lists for an epoch. Nothing is padded in or dropped."""

    def __init__(
        self, trainer: pl.Trainer | None, plan: Callable[[int], list[np.ndarray]], build: Callable[[Share], Any]
    ) -> None:
        self.trainer, self.plan, self.build = trainer, plan, build
        self.length = len(plan(0))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        # This runs at the first `next`, by which time a resumed trainer knows its epoch.
        trainer = self.trainer
        epoch, rank, ranks = (trainer.current_epoch, trainer.global_rank, trainer.world_size) if trainer else (0, 0, 1)
        for whole in self.plan(epoch):
            own = np.array_split(whole, ranks)[rank]
            yield self.build(Share(own if len(own) else whole[:1], whole, len(own) > 0))
