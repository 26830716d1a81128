"""The classification DataModule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lstnet_pl.data.augment import as_floats, augment
from lstnet_pl.data.image_sets import ImageSet
from lstnet_pl.data.loader import Loader, Share

NO_LABEL = -1


class ImageBatch(NamedTuple):
    images: Tensor  # (B, C, H, W) in [0, 1]
    labels: Tensor
    size: int  # Of the whole batch, over all processes.


class ImageData(pl.LightningDataModule):
    """Serves the images whose numbers are in `splits`. Training ones move by up to `shift` pixels, and may `flip`."""

    def __init__(
        self, images: ImageSet, splits: Sequence[np.ndarray], batch_size: int, shift: int, flip: bool, seed: int
    ) -> None:
        super().__init__()
        self.images, self.batch_size, self.shift, self.flip, self.seed = images, batch_size, shift, flip, seed
        self.train, self.val, self.test = splits

    def train_dataloader(self) -> Loader:
        def plan(epoch: int) -> list[np.ndarray]:
            """A row per image: its number, its shifts and its flip, so that they are the same on any device."""
            rng, count = np.random.default_rng([self.seed, epoch]), len(self.train)
            moves = rng.integers(-self.shift, self.shift + 1, (count, 2)), rng.integers(1 + self.flip, size=count)
            rows = np.column_stack([rng.permutation(self.train), *moves])
            # Batch norm needs more than one image, so a last one alone joins the batch before.
            return np.split(rows, range(self.batch_size, count - 1, self.batch_size))

        def build(share: Share) -> ImageBatch:
            numbers = share.own[:, 0]
            return self._batch(augment(self.images.images[numbers], share.own[:, 1:3], share.own[:, 3]), numbers, share)

        return Loader(self.trainer, plan, build)

    def val_dataloader(self) -> Loader:
        return self.in_order(self.val)

    def test_dataloader(self) -> Loader:
        return self.in_order(self.test)

    def in_order(self, numbers: np.ndarray) -> Loader:
        batches = np.split(numbers, range(self.batch_size, len(numbers), self.batch_size))
        return Loader(
            self.trainer, lambda _: batches, lambda share: self._batch(self.images.images[share.own], share.own, share)
        )

    def _batch(self, images: np.ndarray, numbers: np.ndarray, share: Share) -> ImageBatch:
        labels = self.images.labels[numbers] if share.counts else np.full(len(numbers), NO_LABEL)
        return ImageBatch(as_floats(images), torch.from_numpy(labels), len(share.whole))
