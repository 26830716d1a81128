"""Turning a batch of stored images into a network's input."""

import numpy as np
import torch
from torch import Tensor


def as_floats(images: np.ndarray) -> Tensor:
    """(B, H, W, C) uint8 as (B, C, H, W) in [0, 1]."""
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def augment(images: np.ndarray, shifts: np.ndarray, flips: np.ndarray) -> np.ndarray:
    """Move each of (B, H, W, C) by its `shifts` (B, 2), repeating the edge, and mirror those in `flips` (B,)."""
    batch, height, width, channels = images.shape
    ys, xs = ((np.arange(size) + shifts[:, axis, None]).clip(0, size - 1) for axis, size in enumerate((height, width)))
    xs = np.where(flips[:, None], xs[:, ::-1], xs)
    pixels = (np.arange(batch)[:, None, None] * height + ys[:, :, None]) * width + xs[:, None]
    return images.reshape(-1, channels).take(pixels, axis=0)
