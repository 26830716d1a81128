"""The forecasting DataModule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lstnet_pl.data.batches import Examples, Inputs, in_order, shuffled
from lstnet_pl.data.loader import Loader, Share


class Batch:
    """No container that Lightning knows, since it would cast and move the history, which spans the whole series."""

    def __init__(self, inputs: Inputs, truth: Tensor, observed: int) -> None:
        self.inputs = inputs
        self.truth = truth  # (B, L, N)
        self.observed = observed  # The targets in the whole batch, over all processes.

    def to(self, device: torch.device, **options: Any) -> "Batch":
        """The forecaster itself moves the frames that it gathers."""
        return Batch(self.inputs, self.truth.to(device, **options), self.observed)


@dataclass(frozen=True)
class Batching:
    size: int  # Windows per training step, over all processes.
    evaluation_size: int
    run: int
    earliest: int  # The first origin that has enough history to train on.
    epoch_size: int | None  # The most windows in a training epoch, and in the validation after it.
    seed: int


class ForecastData(pl.LightningDataModule):
    """Serves the three splits of a series. `cells` are those that the model forecasts."""

    def __init__(self, train: Examples, val: Examples, test: Examples, cells: Tensor, batching: Batching) -> None:
        super().__init__()
        self.train, self.val, self.test, self.cells, self.batching = train, val, test, cells, batching

    def train_dataloader(self) -> Loader:
        batching, origins = self.batching, range(self.batching.earliest, self.train.origins.stop)
        steps = batching.epoch_size and -(-batching.epoch_size // batching.size)

        def plan(epoch: int) -> list[np.ndarray]:
            rng = np.random.default_rng([batching.seed, epoch])
            return shuffled(origins, batching.size, batching.run, rng)[:steps]

        return self._loader(self.train, plan)

    def val_dataloader(self) -> Loader:
        return self.in_order(self.val, self.batching.epoch_size)

    def test_dataloader(self) -> Loader:
        return self.in_order(self.test)

    def in_order(self, examples: Examples, most: int | None = None) -> Loader:
        return self._loader(examples, lambda _: in_order(examples.origins, self.batching.evaluation_size, most))

    def _loader(self, examples: Examples, plan: Callable[[int], list[np.ndarray]]) -> Loader:
        def observed(origins: np.ndarray) -> Tensor:
            truth = examples.truth(origins)
            return truth if truth.shape[2] == len(self.cells) else truth.index_select(2, self.cells)

        def build(share: Share) -> Batch:
            truth = observed(share.own)
            whole = (truth if len(share.own) == len(share.whole) else observed(share.whole)).numpy()
            count = int(np.count_nonzero(whole == whole))
            return Batch(examples.inputs(share.own), truth if share.counts else truth * torch.nan, count)

        return Loader(self.trainer, plan, build)
