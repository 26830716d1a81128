"""A batch of windows, held as frames and start positions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import register_pytree_node


@dataclass(frozen=True, eq=False)
class Windows:
    """Window b is `frames[starts[b] : starts[b] + length]`. Windows that overlap share their frames.

    `frames` may hold more than the windows read, such as a whole series. A window of raw history may start before
    frame 0; `Forecaster` reads those frames as missing.
    """

    frames: Tensor  # (F, ...)
    starts: Tensor  # (B,) int64
    length: int

    @classmethod
    def of(cls, x: Windows | Tensor) -> Windows:
        """A plain (B, T, ...) tensor is the case of no overlap."""
        if isinstance(x, Windows):
            return x
        return cls(x.flatten(0, 1), torch.arange(x.shape[0], device=x.device) * x.shape[1], x.shape[1])

    def __len__(self) -> int:
        return self.starts.shape[0]

    @property
    def ends(self) -> Tensor:
        """The last frame of each window: the origin of its forecast."""
        return self.starts + (self.length - 1)

    def index(self) -> Tensor:
        """The frames of each window, (B, T)."""
        return self.starts[:, None] + torch.arange(self.length, device=self.starts.device)

    def dense(self) -> Tensor:
        """One copy of every window, (B, T, ...)."""
        return self.frames.index_select(0, self.index().flatten()).unflatten(0, (-1, self.length))

    def over(self, frames: Tensor) -> Windows:
        """The same windows over the result of a per-frame computation."""
        return replace(self, frames=frames)

    def last(self, length: int) -> Windows:
        """Windows of another length that end at the same frames."""
        return Windows(self.frames, self.starts + (self.length - length), length)

    def positions(self) -> Windows:
        """The same windows over the ascending numbers of just those frames that they read."""
        if torch.compiler.is_exporting():  # A traced graph cannot take its shapes from values.
            return Windows.of(self.index())
        ordered, order = self.starts.sort()
        fresh = ordered.diff(append=ordered[-1:] + self.length).clamp(max=self.length)
        moved = fresh.cumsum(0) - fresh
        numbers = (ordered - moved).repeat_interleave(fresh)
        numbers += torch.arange(len(numbers), device=numbers.device)
        return Windows(numbers, torch.empty_like(moved).scatter_(0, order, moved), self.length)

    def compact(self) -> Windows:
        """Drop the frames that no window reads."""
        if torch.compiler.is_exporting():
            return Windows.of(self.dense())
        read = self.positions()
        absent = int((read.frames < 0).sum())
        numbers = read.frames[absent:]
        frames = self.frames if len(numbers) == len(self.frames) else self.frames.index_select(0, numbers)
        return Windows(frames, read.starts - absent, self.length)

    def split(self, parts: int) -> list[Windows]:
        """Cut into `parts` batches as `torch.tensor_split` would, each with only the frames that it reads."""
        return [replace(self, starts=starts).compact() for starts in self.starts.tensor_split(parts)]

    def to(self, *args: Any, **kwargs: Any) -> Windows:
        """As `Tensor.to`. Frames that no window reads are not copied, and `starts` stay integers."""
        probe = self.frames[:0].to(*args, **kwargs)
        if (probe.device, probe.dtype) == (self.frames.device, self.frames.dtype):
            return self
        kept = self.compact()
        return Windows(kept.frames.to(*args, **kwargs), kept.starts.to(probe.device), self.length)


register_pytree_node(
    Windows,
    lambda windows: ([windows.frames, windows.starts], windows.length),
    lambda leaves, length: Windows(*leaves, length=length),  # type: ignore[misc]
    serialized_type_name="lstnet_pl.Windows",
)
