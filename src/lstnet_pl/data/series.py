"""A series on a regular time axis, and assembling one from labelled parts."""

from __future__ import annotations

import hashlib
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from lstnet_pl.data import scratch
from lstnet_pl.data.layout import Layout
from lstnet_pl.data.reading import Reading
from lstnet_pl.data.timeline import Timeline, regularise
from lstnet_pl.errors import UserError

MOST_CELLS = 2_000_000
MOST_FRAMES = 50_000_000


@dataclass(frozen=True, eq=False)
class Series:
    values: np.ndarray  # (T, M) float32, NaN where missing; on disk if large
    layout: Layout
    timeline: Timeline

    def __len__(self) -> int:
        return len(self.values)

    def blocks(self, frames: range) -> Iterator[np.ndarray]:
        return (self.values[span] for span in scratch.spans(frames.start, frames.stop, self.layout.cells))

    def has_values(self, frames: range, cells: np.ndarray) -> bool:
        return any(np.isfinite(block[:, cells]).any() for block in self.blocks(frames))

    @cached_property
    def checksums(self) -> np.ndarray:
        """One per frame."""
        return np.array([zlib.crc32(frame) for block in self.blocks(range(len(self))) for frame in block], np.int64)

    def fingerprint(self) -> str:
        return hashlib.sha256(self.checksums.tobytes() + str(self.timeline.clock).encode()).hexdigest()


def assemble(parts: Sequence[xr.Dataset], time: str, reading: Reading, layout: Layout, tail: int | None) -> Series:
    """Join parts in time: sorted, with gaps as NaN and repeats collapsed. `tail` keeps only that many last frames."""
    if not 0 < layout.cells <= MOST_CELLS:
        raise UserError(f"the grid {layout.sizes} has {layout.cells:,} cells; give 1 to {MOST_CELLS:,}")
    parts = [layout.align(part, time) for part in parts]
    lengths = [part.sizes[time] for part in parts]
    if not sum(lengths):
        raise UserError(f"the data has no step along {time}; give a longer series")
    if all(time in part.indexes for part in parts):
        times = parts[0].indexes[time].append([part.indexes[time] for part in parts[1:]])
        timeline, frames = regularise(time, times, reading.timezone, reading.resample)
    else:
        timeline, frames = Timeline(time), np.arange(sum(lengths))
    if frames.max() >= MOST_FRAMES:
        raise UserError(
            f"the series has {frames.max() + 1:,} steps, over the {MOST_FRAMES:,} allowed; set data.resample"
        )
    dropped = max(0, int(frames.max()) + 1 - tail) if tail else 0
    timeline, frames = timeline.after(dropped), frames - dropped

    values = scratch.allocate((int(frames.max()) + 1, layout.cells))
    grid = values.reshape(len(values), len(layout.variables), *layout.dims.values())
    merge = _Merge(grid, frames, timeline, "mean" if reading.resample is not None else reading.duplicates)
    for part, own in zip(parts, np.split(frames, np.cumsum(lengths)[:-1])):
        if (own >= 0).any():
            kept = slice(int((own >= 0).argmax()), len(own) - int((own >= 0)[::-1].argmax()))
            for number, variable in enumerate(part.isel({time: kept}).values()):
                for steps, *place in _blocks(variable):
                    merge.add(own[kept][steps], (number, *place), _floats(variable[(steps, *place)]))
                    scratch.release()
    return Series(values, layout, timeline)


def _blocks(variable: xr.DataArray) -> Iterator[tuple[slice, ...]]:
    """Blocks of whole chunks of the file, so that none is decompressed twice."""
    chunks = variable.encoding.get("preferred_chunks", {})
    shape = [min(chunks.get(dim, 1), size) for dim, size in variable.sizes.items()]
    for axis in reversed(range(len(shape))):
        shape[axis] = min(variable.shape[axis], shape[axis] * max(1, scratch.BLOCK_VALUES // math.prod(shape)))
    cuts = ([slice(at, at + step) for at in range(0, size, step)] for size, step in zip(variable.shape, shape))
    return itertools.product(*cuts)


def _floats(block: xr.DataArray) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            values = block.values.astype(np.float32)
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(f"the values of {block.name} cannot be read ({error}); get a sound copy of the file") from error
    # NetCDF's default fill value, 9.97e36, marks unwritten cells without saying so. NaN also gets one bit pattern.
    values[~(np.abs(values) < 9.9e36)] = np.nan
    return values


class _Merge:
    """Writes rows into their frames. Where rows share a frame, `rule` settles the cells on which they differ."""

    def __init__(self, grid: np.ndarray, frames: np.ndarray, timeline: Timeline, rule: str) -> None:
        self.grid, self.timeline, self.rule = grid, timeline, rule
        rows = np.bincount(frames[frames >= 0], minlength=len(grid))
        self.shared = rows > 1
        self.slots = self.shared.cumsum() - 1
        self.counts = scratch.allocate((int(self.shared.sum()), *grid.shape[1:]))
        for span in scratch.spans(0, len(grid), grid[0].size):
            grid[span][rows[span] != 1] = np.nan
            self.counts[self.slots[span][self.shared[span]]] = 0

    def add(self, frames: np.ndarray, place: tuple[int | slice, ...], rows: np.ndarray) -> None:
        grid, counts = self.grid[(slice(None), *place)], self.counts[(slice(None), *place)]
        alone = (frames >= 0) & ~self.shared[frames.clip(0)]
        grid[frames[alone]] = rows if alone.all() else rows[alone]
        waiting = np.flatnonzero((frames >= 0) & ~alone)
        while len(waiting):  # Each round takes the next row of every frame.
            at, turn = np.unique(frames[waiting], return_index=True)
            old, new = grid[at], rows[waiting[turn]]
            counts[self.slots[at]] += new == new
            grid[at] = np.where(old != old, new, np.where(new != new, old, self._settle(at, old, new, counts)))
            waiting = np.delete(waiting, turn)

    def _settle(self, frames: np.ndarray, old: np.ndarray, new: np.ndarray, counts: np.ndarray) -> np.ndarray:
        if self.rule == "mean":
            return old + (new - old) / counts[self.slots[frames]].clip(1)
        if self.rule == "refuse" and len(clashes := np.argwhere(np.abs(old - new) > 0)):
            clash = tuple(clashes[0])
            raise UserError(
                f"{self.timeline.name}={self.timeline.labels(frames[[clash[0]]])[0]} is repeated with other values "
                f"({old[clash]:g} and {new[clash]:g}); set data.duplicates=first, last or mean, or for local time "
                "across a clock change data.timezone=Europe/Paris, say"
            )
        return new if self.rule == "last" else old
