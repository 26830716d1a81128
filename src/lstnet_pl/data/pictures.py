"""Ordinary picture files, read as they are needed."""

import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from lstnet_pl.errors import UserError, first_line

_SUFFIXES = {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Decoded pictures are kept for the next epoch until they fill this.
_CACHE_BYTES = 512 << 20


def find_pictures(folder: Path) -> list[Path]:
    """The pictures under a folder, in order of name. Hidden and stray files are passed over."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [
            Path(parent, name) for name in names if not name.startswith(".") and Path(name).suffix.lower() in _SUFFIXES
        ]
    return sorted(found)


def read_picture(path: Path, shape: Sequence[int]) -> np.ndarray:
    """Upright, over white where it is transparent, scaled to fill (C, H, W) and cut about its centre: (H, W, C)."""
    channels, height, width = shape
    try:
        with Image.open(path) as file:
            file.draft(None, (2 * max(height, width),) * 2)  # JPEG can decode straight to a smaller size.
            picture = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot read the picture {path} ({first_line(error)}); mend or remove it") from error
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = ImageOps.fit(picture.convert("L" if channels == 1 else "RGB"), (width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels)


class Pictures:
    """Indexed by an array of numbers, gives those files as (B, H, W, C) uint8."""

    def __init__(self, files: Sequence[Path], shape: Sequence[int], keep: bool = True) -> None:
        self.files, self.shape, self.keep = files, tuple(shape), keep
        self._kept: dict[int, np.ndarray] = {}

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        fresh = [number for number in numbers.tolist() if number not in self._kept]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            read = dict(zip(fresh, pool.map(lambda number: read_picture(self.files[number], self.shape), fresh)))
        if self.keep and len(self._kept) * np.prod(self.shape) < _CACHE_BYTES:
            self._kept |= read
        return np.stack([read[number] if number in read else self._kept[number] for number in numbers.tolist()])

    @cached_property
    def marks(self) -> np.ndarray:
        """What each file is known by without reading it: a checksum of its name and size."""
        return np.array(
            [zlib.crc32(os.fsencode(f"{file.name} {file.stat().st_size}")) for file in self.files], np.int64
        )
