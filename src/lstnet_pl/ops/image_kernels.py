"""Kernels over channels-last images, for convolutions on bits and the real layers around them.

Each covers a range of tiles of ROWS output pixels. `origins` (tiles, ROWS) holds where each pixel's patch starts in
the input, and `taps` the offsets within a patch. Bit c % 32 of word c // 32 is channel c, and a set bit is +1.
"""

from typing import Any

import numpy as np

from lstnet_pl.ops.threads import inlined, kernel
from lstnet_pl.ops.tiles import (
    LANES,
    MOST_COUNTS,
    ROWS,
    at_least,
    count_differing,
    full,
    load,
    mark_signs,
    spread,
    store,
    widen,
)

Array = np.ndarray

PANEL = 2 * LANES  # Output channels that are computed together.
_BLOCK = 16  # Tiles that use a panel of weights while it is in cache.


@inlined
def _emit(value: Any, tile: int, channel: int, count: int, floats: Array, bits: Array) -> None:
    """Write `count` channels of a tile to whichever output is not empty."""
    if count > 0 and floats.size:
        store(floats, tile * ROWS * floats.shape[1] + channel, floats.shape[1], count, value)
    elif count > 0:
        mark_signs(bits, tile * ROWS * bits.shape[1] + channel // 32, bits.shape[1], count, channel % 32, value)


@inlined
def _affine(value: Any, affine: Array, channel: int, count: int) -> Any:
    return value * load(affine, channel, 0, count) + load(affine, affine.shape[1] + channel, 0, count)


@inlined
def _finish(
    differing: Any,
    tile: int,
    channel: int,
    count: int,
    borders: Array,
    matching: Array,
    affine: Array,
    added: Array,
    floats: Array,
    bits: Array,
) -> None:
    value = _affine(load(matching, channel, borders[tile], count) - 2.0 * differing, affine, channel, count)
    if added.size:
        value += load(added, tile * ROWS * added.shape[1] + channel, added.shape[1], count)
    _emit(value, tile, channel, count, floats, bits)


@kernel
def binary_conv(
    first: int,
    last: int,
    words: Array,  # the padded input's bits, viewed as float32
    origins: Array,
    taps: Array,
    weight: Array,  # (groups, panels, taps, PANEL) words, viewed as float32
    borders: Array,  # (tiles, ROWS): where each pixel's row of `matching` starts
    matching: Array,  # (kinds of border, O): the sum if no bit differed
    affine: Array,  # (2, O): the scale and the shift of the sums
    added: Array,  # (pixels, O), or empty
    floats: Array,  # (pixels, O), or empty
    bits: Array,  # (pixels, words), zeroed, or empty
    group_words: int,
) -> None:
    groups, panels, depth = weight.shape[:3]
    per_group = affine.shape[1] // groups
    for block in range(first, last, _BLOCK):
        for group in range(groups):
            for panel in range(panels):
                w = (group * panels + panel) * depth * PANEL
                for tile in range(block, min(block + _BLOCK, last)):
                    rows = origins[tile]
                    low = high = full(0.0)
                    for start in range(0, depth, MOST_COUNTS):
                        low_counts = high_counts = full(0.0)
                        for k in range(start, min(start + MOST_COUNTS, depth)):
                            x = spread(words, taps[np.uintp(k)] + group * group_words, rows)
                            low_counts = count_differing(low_counts, x, load(weight, w + k * PANEL, 0, LANES))
                            high_counts = count_differing(high_counts, x, load(weight, w + k * PANEL + LANES, 0, LANES))
                        low += widen(low_counts)
                        high += widen(high_counts)
                    channel, count = group * per_group + panel * PANEL, per_group - panel * PANEL
                    if count >= PANEL:  # A constant count needs no mask.
                        _finish(low, tile, channel, LANES, borders, matching, affine, added, floats, bits)
                        _finish(high, tile, channel + LANES, LANES, borders, matching, affine, added, floats, bits)
                    else:
                        _finish(low, tile, channel, count, borders, matching, affine, added, floats, bits)
                        _finish(
                            high, tile, channel + LANES, count - LANES, borders, matching, affine, added, floats, bits
                        )


@kernel
def real_conv(
    first: int, last: int, x: Array, origins: Array, taps: Array, weight: Array, bias: Array, floats: Array
) -> None:
    """`weight` is (panels, taps, PANEL), and `floats` (pixels, O)."""
    panels, depth, channels = weight.shape[0], weight.shape[1], len(bias)
    for block in range(first, last, _BLOCK):
        for panel in range(panels):
            j, w = panel * PANEL, panel * depth * PANEL
            for tile in range(block, min(block + _BLOCK, last)):
                rows = origins[tile]
                low, high = load(bias, j, 0, channels - j), load(bias, j + LANES, 0, channels - j - LANES)
                for k in range(depth):
                    value = spread(x, taps[k], rows)
                    low += value * load(weight, w + k * PANEL, 0, LANES)
                    high += value * load(weight, w + k * PANEL + LANES, 0, LANES)
                store(floats, tile * ROWS * channels + j, channels, channels - j, low)
                store(floats, tile * ROWS * channels + j + LANES, channels, channels - j - LANES, high)


@kernel
def pool_floats(
    first: int, last: int, x: Array, sources: Array, affine: Array, relu: bool, floats: Array, bits: Array
) -> None:
    """The greatest value among each pixel's `sources` (tiles, taps, ROWS), scaled and shifted by `affine` (2, C)."""
    channels = affine.shape[1]
    for tile in range(first, last):
        for channel in range(0, channels, LANES):
            count = channels - channel
            value = load(x, channel, sources[tile, 0], count)
            for tap in range(1, sources.shape[1]):
                value = at_least(value, load(x, channel, sources[tile, tap], count))
            value = _affine(value, affine, channel, count)
            _emit(at_least(value, 0.0) if relu else value, tile, channel, count, floats, bits)


@kernel
def pool_bits(words: Array, sources: Array, flips: Array, bits: Array) -> None:
    """The greatest of signs is the OR of their bits. `flips` then inverts some channels."""
    for pixel in range(len(bits)):
        for word in range(len(flips)):
            union = np.uint32(0)
            for tap in range(sources.shape[1]):
                union |= words[np.uintp(sources[pixel // ROWS, tap, pixel % ROWS] + word)]
            bits[pixel, word] = union ^ flips[word]


@kernel
def pack_planes(
    first: int, last: int, planes: Array, affine: Array, per_group: int, bits: Array, column: Array
) -> None:
    """The signs of images (B, C, pixels) as (B, pixels, words), where each group of channels starts a new word."""
    group_words = (per_group + 31) // 32
    for job in range(first, last):
        image, word = divmod(job, bits.shape[2])
        group, within = divmod(word, group_words)
        for pixel in range(len(column)):
            column[pixel] = 0
        for bit in range(min(32, per_group - 32 * within)):
            channel = group * per_group + 32 * within + bit
            plane, scale, shift, mark = (
                planes[image, channel],
                affine[0, channel],
                affine[1, channel],
                np.uint32(1 << bit),
            )
            for pixel in range(len(column)):
                column[pixel] |= mark if plane[pixel] * scale + shift >= 0 else np.uint32(0)
        for pixel in range(len(column)):
            bits[image, pixel, word] = column[pixel]


@kernel
def pad_images(images: Array, affine: Array, top: int, left: int, padded: Array) -> None:
    """Scale and shift (B, C, H, W) into the middle of the zeroed (B, H', W' C)."""
    batch, channels, height, width = images.shape
    for image in range(batch):
        for y in range(height):
            row = padded[image, top + y]
            for channel in range(channels):
                line, scale, shift = images[image, channel, y], affine[0, channel], affine[1, channel]
                for x in range(width):
                    row[np.uintp((left + x) * channels + channel)] = line[np.uintp(x)] * scale + shift
