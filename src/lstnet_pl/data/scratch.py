"""Arrays that may be larger than memory."""

import math
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from lstnet_pl.errors import UserError

IN_MEMORY_BYTES = 256 << 20
BLOCK_VALUES = 4 << 20

_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def allocate(shape: tuple[int, ...], on_disk: bool = False) -> np.ndarray:
    """An uninitialised float32 array. A large one lies in a nameless temporary file."""
    size = 4 * math.prod(shape)
    if size <= IN_MEMORY_BYTES and not on_disk:
        return np.empty(shape, np.float32)
    folder = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"an array of {shape} needs {size / 1e9:.1f} GB of scratch space and {folder} has {free / 1e9:.1f}; "
            "point TMPDIR at a larger disk"
        )
    with tempfile.TemporaryFile() as file:
        return watched(np.memmap(file, np.float32, "w+", shape=shape))


def watched(array: np.memmap) -> np.ndarray:
    """Have `release` cover a memory-mapped array."""
    _maps.add(array._mmap)  # type: ignore[attr-defined]
    return np.asarray(array)


def release() -> None:
    """Hand the pages of mapped arrays back to the page cache, so that the process stays small. No value is lost."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapped in list(_maps):
            mapped.madvise(mmap.MADV_DONTNEED)


def spans(start: int, stop: int, width: int) -> Iterator[slice]:
    """Cut rows of `width` values into blocks that are small enough to work on in memory."""
    rows = max(2, BLOCK_VALUES // width)
    for first in range(start, stop, rows):
        yield slice(first, min(first + rows, stop))
        release()
