"""Reading raw history: gaps are filled, and seasons averaged, from frames at or before the origin alone."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lstnet_pl.models.scaling import Scaling
from lstnet_pl.ops.observed_mean import observed_mean
from lstnet_pl.windows import Windows

# A gap takes the cell's last value from up to this many frames before; past that, the cell's training mean.
REACH = 31
# A seasonal profile is a mean of this many cycles, each weighing DECAY times the one after it.
CYCLES, DECAY = 8, 0.8


def profile_reach(period: float) -> int:
    """Frames before its own that a profile reads."""
    return round(CYCLES * period)


class History:
    """Scaled views of raw windows. Only the frames asked for are gathered, so the windows may span a whole series.

    Early in a series a profile has few cycles, and would teach a network to distrust it. So in training alone,
    the first `loop` frames, all within the training split, form a ring: a cycle from before frame 0 is taken from
    their far end, unless it would land on a target or before it.
    """

    def __init__(self, raw: Windows | Tensor, length: int, scaling: Scaling, loop: int = 0) -> None:
        raw = Windows.of(raw)
        raw = raw.over(raw.frames.flatten(1))
        if raw.length < length:  # What lies before a window is not part of it.
            raw = Windows.of(F.pad(raw.dense(), (0, 0, length - raw.length, 0), value=math.nan))
        self.raw, self.scaling, self.loop = raw, scaling, loop

    def recent(self, length: int) -> Windows:
        """The last `length` frames of each window, with no gaps, over (F, N)."""
        read = self._positions(length)
        frames = self._read(read.frames)
        if not _complete(frames):
            read = self._positions(length + REACH)
            frames = self._read(read.frames)
            for shift in (2**power for power in range(REACH.bit_length())):
                frames = frames.where(frames == frames, F.pad(frames[:-shift], (0, 0, shift, 0), value=math.nan))
            frames = frames.where(frames == frames, (self.scaling.mean - self.scaling.offset) / self.scaling.scale)
        return Windows(frames, read.starts.to(frames.device), read.length).last(length)

    def profile(
        self, period: float, offsets: Sequence[int], cycles: int = CYCLES, decay: float = DECAY, dropout: float = 0
    ) -> Tensor:
        """A weighted mean of the last values at the phase of each offset from the origin, (B, offsets, N).

        It reads frames before the offset's own, and at or before the origin. It is NaN where they are all missing.
        """
        skipped = torch.tensor([max(0, math.ceil((offset - 0.499) / period) - 1) for offset in offsets])
        lags = ((skipped[:, None] + torch.arange(1, cycles + 1)).double() * period).round().long()
        numbers = self.raw.ends[:, None, None] + (torch.tensor(offsets)[:, None] - lags).to(self.raw.starts.device)
        if self.loop:
            later = numbers + self.loop
            numbers = later.where((numbers < 0) & (later > self.raw.ends[:, None, None] + max(offsets)), numbers)
        if dropout:
            numbers = numbers.where(torch.rand(len(numbers), 1, cycles, device=numbers.device) >= dropout, -1)
        means = observed_mean(self.raw.frames, numbers.flatten(0, 1), decay ** torch.arange(cycles))
        return self.scaling(means).unflatten(0, (-1, len(offsets)))

    def _positions(self, length: int) -> Windows:
        return self.raw.last(length).positions()

    def _read(self, numbers: Tensor) -> Tensor:
        frames = self.scaling(self.raw.frames.index_select(0, numbers.clamp(min=0)))
        if not torch.compiler.is_exporting() and numbers[0] >= 0 and _complete(frames):
            return frames
        return frames.where(frames.isfinite() & (numbers >= 0).to(frames.device)[:, None], math.nan)


def _complete(frames: Tensor) -> bool:
    return not torch.compiler.is_exporting() and bool(frames.sum().isfinite())
