"""Convolution and pooling of channels-last arrays: floats (B, H, W, C), or bits (B, H, W, words).

Their twins are torch's `conv2d` and `max_pool2d`. An `affine` is (2, C): a scale and a shift per channel.
"""

from functools import lru_cache

import numpy as np

from lstnet_pl.ops import image_kernels as kernels
from lstnet_pl.ops.buffers import empty
from lstnet_pl.ops.image_kernels import PANEL
from lstnet_pl.ops.patches import Geometry, Pair, conv_patches, pool_sources
from lstnet_pl.ops.threads import over_ranges
from lstnet_pl.ops.tiles import ROWS

Array = np.ndarray

_NO_FLOATS, _NO_BITS, _EACH_PIXEL = np.empty((0, 0), np.float32), np.empty((0, 0), np.uint32), Geometry()


@lru_cache
def identity(channels: int) -> Array:
    return np.array([[1], [0]], np.float32).repeat(channels, axis=1)


def words_of(signs: Array) -> Array:
    """Booleans (..., C) as (..., words)."""
    packed = np.zeros((*signs.shape[:-1], 4 * -(-signs.shape[-1] // 32)), np.uint8)
    packed[..., : -(-signs.shape[-1] // 8)] = np.packbits(signs, axis=-1, bitorder="little")
    return packed.view("<u4")


def _outputs(tiles: int, channels: int, as_bits: bool) -> tuple[Array, Array]:
    if as_bits:
        return _NO_FLOATS, np.zeros((tiles * ROWS, -(-channels // 32)), np.uint32)
    return empty(tiles * ROWS, channels), _NO_BITS


def _images(floats: Array, bits: Array, batch: int, size: Pair) -> Array:
    return (floats if floats.size else bits)[: batch * size[0] * size[1]].reshape(batch, *size, -1)


def _panels(weight: Array, groups: int) -> Array:
    """(O, ...) 32-bit elements as (groups, panels, taps, PANEL)."""
    filters = weight.reshape(groups, len(weight) // groups, -1)
    padded = np.zeros((groups, filters.shape[1] + -filters.shape[1] % PANEL, filters.shape[2]), weight.dtype)
    padded[:, : filters.shape[1]] = filters
    panels = empty(groups, padded.shape[1] // PANEL, filters.shape[2], PANEL)
    panels.view(weight.dtype)[...] = padded.reshape(groups, -1, PANEL, filters.shape[2]).swapaxes(2, 3)
    return panels


def pool(x: Array, geometry: Geometry, affine: Array, *, relu: bool = False, as_bits: bool = False) -> Array:
    """Max-pool floats, then scale and shift them. With `as_bits` only the signs are kept."""
    if x.shape[3] != affine.shape[1]:
        raise ValueError(f"the input has {x.shape[3]} channels; this layer reads {affine.shape[1]}")
    x = np.ascontiguousarray(x)
    size, sources = pool_sources(geometry, x.shape)
    outputs = _outputs(len(sources), x.shape[3], as_bits)
    cost = 2 * sources.size * x.shape[3]
    over_ranges(
        lambda first, last: kernels.pool_floats(first, last, x, sources, affine, relu, *outputs), len(sources), cost
    )
    return _images(*outputs, len(x), size)


def pool_bits(bits: Array, geometry: Geometry, flips: Array) -> Array:
    """Max-pool bits, then invert those that are set in the words `flips`."""
    size, sources = pool_sources(geometry, bits.shape)
    pooled = np.empty((len(bits), *size, len(flips)), np.uint32)
    kernels.pool_bits(bits.ravel(), sources, flips, pooled.reshape(-1, len(flips)))
    return pooled


def signs(x: Array, affine: Array, groups: int = 1) -> Array:
    """The bits of scaled and shifted floats, which may lie channels-first in memory."""
    batch, height, width, channels = x.shape
    if channels != affine.shape[1]:
        raise ValueError(f"the input has {channels} channels; this layer reads {affine.shape[1]}")
    if x.flags.c_contiguous and (groups == 1 or channels // groups % 32 == 0):
        return pool(x, _EACH_PIXEL, affine, as_bits=True)
    planes = np.ascontiguousarray(x.transpose(0, 3, 1, 2)).reshape(batch, channels, -1)
    bits = np.empty((batch, height * width, groups * -(-channels // groups // 32)), np.uint32)
    arguments = planes, affine, channels // groups, bits

    def pack(first: int, last: int) -> None:
        kernels.pack_planes(first, last, *arguments, np.empty(height * width, np.uint32))

    over_ranges(pack, batch * bits.shape[2], 4 * x.size)
    return bits.reshape(batch, height, width, -1)


class BitConv:
    """A convolution of bits by the boolean filters (O, kernel height, kernel width, C / groups)."""

    def __init__(self, filters: Array, geometry: Geometry, groups: int) -> None:
        words = words_of(filters)
        self.geometry, self.groups, self.group_words, self.fan_in = geometry, groups, words.shape[3], filters[0].size
        self.panels = _panels(words, groups)
        self.tap_sums = 2 * np.bitwise_count(words).sum(3, dtype=np.int32) - filters.shape[3]
        self._borders: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def __call__(self, bits: Array, affine: Array, added: Array | None = None, *, as_bits: bool = False) -> Array:
        """The exact sums, scaled and shifted, plus `added`. With `as_bits` only their signs are kept."""
        (batch, height, width, words), (top, left), channels = bits.shape, self.geometry.padding, len(self.tap_sums)
        patches = conv_patches(self.geometry, bits.shape, self.group_words)
        if words != self.groups * self.group_words or (
            added is not None and added.shape != (batch, *patches.size, channels)
        ):
            raise ValueError(f"{words} words per pixel, or the shortcut, do not fit this convolution")
        if (borders := self._borders.get(bits.shape)) is None:
            # Padding is stored as -1 but stands for 0, so what it takes from a sum is added back.
            matching = self.fan_in + np.einsum("bhw,ohw->bo", ~patches.inside, self.tap_sums)
            borders = patches.borders * channels, np.ascontiguousarray(matching, np.float32)
            self._borders = dict([*self._borders.items()][-3:]) | {bits.shape: borders}
        padded = np.zeros((batch, height + 2 * top, width + 2 * left, words), np.uint32)
        padded[:, top : top + height, left : left + width] = bits
        tiles = len(patches.origins)
        extra = _NO_FLOATS if added is None else np.ascontiguousarray(added).reshape(-1, channels)
        if len(extra) % ROWS:  # The kernel reads whole tiles.
            extra = np.concatenate([extra, np.zeros((-len(extra) % ROWS, channels), np.float32)])
        outputs = _outputs(tiles, channels, as_bits)
        arguments = (
            padded.view(np.float32),
            patches.origins,
            patches.taps,
            self.panels,
            *borders,
            affine,
            extra,
            *outputs,
            self.group_words,
        )
        over_ranges(
            lambda first, last: kernels.binary_conv(first, last, *arguments),
            tiles,
            tiles * ROWS * self.panels.size // 2,
        )
        return _images(*outputs, batch, patches.size)


class RealConv:
    """A convolution by the float filters (O, kernel height, kernel width, C), of images that are scaled and shifted."""

    def __init__(self, filters: Array, bias: Array, geometry: Geometry, affine: Array) -> None:
        self.panels, self.bias, self.geometry, self.affine = _panels(filters, 1)[0], bias, geometry, affine

    def __call__(self, x: Array) -> Array:
        (batch, height, width, channels), (top, left) = x.shape, self.geometry.padding
        if channels != self.affine.shape[1]:
            raise ValueError(f"the input has {channels} channels; this layer reads {self.affine.shape[1]}")
        patches = conv_patches(self.geometry, x.shape, channels)
        padded = np.zeros((batch, height + 2 * top, width + 2 * left, channels), np.float32)
        kernels.pad_images(x.transpose(0, 3, 1, 2), self.affine, top, left, padded.reshape(*padded.shape[:2], -1))
        tiles = len(patches.origins)
        floats = empty(tiles * ROWS, len(self.bias))
        arguments = padded, patches.origins, patches.taps, self.panels, self.bias, floats
        over_ranges(
            lambda first, last: kernels.real_conv(first, last, *arguments), tiles, tiles * ROWS * self.panels.size // 2
        )
        return _images(floats, _NO_BITS, batch, patches.size)
