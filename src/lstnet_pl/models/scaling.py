"""What a forecaster knows of each cell, from the training split alone."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError, require_choice

# No cell's scale is below this share of its variable's typical one, so that a nearly constant cell stays calm.
_FLOOR = 0.1


class Scaling(nn.Module):
    """Maps the M cells of a frame, in the file's units, to the N observed ones, scaled. Every buffer is (N,)."""

    cells: Tensor  # Where each lies in the frame. A cell with no training value is masked.
    mean: Tensor
    spread: Tensor  # The standard deviation, with a floor.
    offset: Tensor
    scale: Tensor
    weight: Tensor  # Takes a scaled error back to the file's units, relative to its variable's size.
    least: Tensor  # 0 where the variable is never negative, else -inf.

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name in Scaling.__annotations__:
            self.register_buffer(name, buffers[name].clone())

    @classmethod
    def fit(cls, blocks: Iterable[np.ndarray], method: str, variables: np.ndarray, quantities: np.ndarray) -> Scaling:
        """Fit on consecutive (T, M) blocks of frames, in which NaN is missing.

        `method` is `max` (by the largest magnitude), `standard` (by mean and deviation) or `change` (by mean and the
        typical change in one step). `variables` (M,) groups the cells whose errors add up in one unit, and
        `quantities` (M,) those that measure the same thing and so share a floor and a sign.
        """
        require_choice("data.scaling", method, ["max", "standard", "change"])
        cells, (mean, deviation, change, low, high) = _moments(blocks)
        variables, quantities = variables[cells], quantities[cells]
        spread = _floored(deviation, np.abs(mean), quantities)
        if method == "max":
            peak = np.maximum(-low, high)
            offset, scale = np.zeros_like(mean), np.where(peak > 0, peak, 1)
        else:
            offset, scale = mean, spread if method == "standard" else _floored(change, spread, quantities)
        size = np.sqrt(np.bincount(variables, scale**2) / np.bincount(variables).clip(1))
        least = np.where(np.bincount(quantities, low < 0)[quantities] > 0, -np.inf, 0)
        buffers = {"mean": mean, "spread": spread, "offset": offset, "scale": scale, "least": least}
        buffers["weight"] = scale / size[variables]
        return cls(cells=torch.from_numpy(cells), **{name: torch.tensor(a).float() for name, a in buffers.items()})

    def select(self, frames: Tensor) -> Tensor:
        """The observed cells of (..., M) frames, on this module's device."""
        frames = frames.to(self.mean)
        return frames if frames.shape[-1] == len(self.cells) else frames.index_select(-1, self.cells)

    def forward(self, frames: Tensor) -> Tensor:
        return (self.select(frames) - self.offset).div_(self.scale)

    def restore(self, scaled: Tensor) -> Tensor:
        return torch.addcmul(self.offset, scaled, self.scale)


def _moments(blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The observed cells, and their mean, deviation, root mean square change, least and greatest value."""
    sums: np.ndarray | int = 0
    low = high = anchor = np.array(np.nan)
    for block in blocks:
        low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        anchor = np.where(np.isnan(anchor), low, anchor)  # Sums about a value of the cell's own lose nothing.
        x = block - anchor
        change = np.diff(x, axis=0)
        counts = [(a == a).sum(0) for a in (x, change)]
        x[x != x], change[change != change] = 0, 0
        sums = sums + np.stack([*counts, x.sum(0), *(np.einsum("tm,tm->m", a, a) for a in (x, change))])
    cells = np.flatnonzero(low == low)
    if not len(cells):
        raise UserError("the training split holds no value at all; check data.variable and data.split")
    count, changes, total, squares, change_squares = np.asarray(sums)[:, cells]
    deviation = np.sqrt((squares / count - (total / count) ** 2).clip(0))
    change = np.sqrt(change_squares / changes.clip(1))
    return cells, [anchor[cells] + total / count, deviation, change, low[cells], high[cells]]


def _floored(scale: np.ndarray, fallback: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Raise each scale to its group's floor. A group that is wholly constant takes `fallback`, or else 1."""
    live = np.bincount(groups, scale > 0)[groups]
    typical = np.bincount(groups, scale)[groups] / live.clip(1)
    return np.where(live > 0, np.maximum(scale, _FLOOR * typical), np.where(fallback > 0, fallback, 1))
