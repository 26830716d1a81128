"""Where the patches of a convolution or a pooling lie, as tables for the image kernels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lstnet_pl.ops.tiles import ROWS

type Pair = tuple[int, int]


class Geometry(NamedTuple):
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)

    def lines(self, height: int, width: int) -> list[np.ndarray]:
        """For each axis, the input line of each output line and tap, (outputs, taps). It may lie in the padding."""
        lines = []
        for size, kernel, stride, padding, dilation in zip((height, width), *self):
            starts = np.arange(-padding, size + padding - dilation * (kernel - 1), stride)
            if not len(starts):
                raise ValueError(f"an image of {height} x {width} is smaller than the kernel {self.kernel}; enlarge it")
            lines.append(starts[:, None] + dilation * np.arange(kernel))
        return lines


class Patches(NamedTuple):
    size: Pair  # Of the output.
    origins: np.ndarray  # (tiles, ROWS)
    taps: np.ndarray
    inside: np.ndarray  # (kinds of border, kernel height, kernel width): which taps miss the padding
    borders: np.ndarray  # (tiles, ROWS): the kind of each pixel


def _tiled(pixels: np.ndarray) -> np.ndarray:
    """(pixels, ...) as (tiles, ..., ROWS). The last tile is filled up with copies of the last pixel."""
    filled = pixels[np.arange(len(pixels) + -len(pixels) % ROWS).clip(max=len(pixels) - 1)]
    return np.ascontiguousarray(np.moveaxis(filled.reshape(-1, ROWS, *pixels.shape[1:]), 1, -1))


@lru_cache(128)
def conv_patches(geometry: Geometry, shape: tuple[int, int, int, int], depth: int) -> Patches:
    """Over a (B, H, W, C) array once it is padded. A tap reads the first `depth` of the C elements."""
    (batch, height, width, channels), (top, left) = shape, geometry.padding
    ys, xs = geometry.lines(height, width)
    line, images = (width + 2 * left) * channels, np.arange(batch)[:, None, None]
    origins = (images * (height + 2 * top) + ys[:, :1] + top) * line + (xs[:, 0] + left) * channels
    taps = (ys[0] + top)[:, None, None] * line + (xs[0] + left)[:, None] * channels + np.arange(depth)
    (y_kinds, y_of), (x_kinds, x_of) = (
        np.unique((lines >= 0) & (lines < size), axis=0, return_inverse=True)
        for lines, size in ((ys, height), (xs, width))
    )
    inside = (y_kinds[:, None, :, None] & x_kinds[None, :, None, :]).reshape(-1, *geometry.kernel)
    borders = np.broadcast_to(y_of.reshape(-1, 1) * len(x_kinds) + x_of.ravel(), origins.shape)
    return Patches((len(ys), len(xs)), _tiled(origins.ravel()), taps.ravel(), inside, _tiled(borders.ravel()))


@lru_cache(128)
def pool_sources(geometry: Geometry, shape: tuple[int, int, int, int]) -> tuple[Pair, np.ndarray]:
    """The output's size, and the pixels that each pools, (tiles, taps, ROWS). Padding repeats the edge."""
    batch, height, width, channels = shape
    ys, xs = (lines.clip(0, size - 1) for lines, size in zip(geometry.lines(height, width), (height, width)))
    within = (ys[:, None, :, None] * width + xs[None, :, None, :]).reshape(len(ys) * len(xs), -1)
    sources = (np.arange(batch)[:, None, None] * height * width + within) * channels
    return (len(ys), len(xs)), _tiled(sources.reshape(-1, within.shape[1]))
