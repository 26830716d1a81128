"""Batches of forecasts to make, cut from a series without copying it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.data import scratch
from lstnet_pl.data.covariates import Covariate
from lstnet_pl.data.series import Series
from lstnet_pl.windows import Windows

# Steps between the windows of a run. They still share most of their frames, but are not near copies, which learn worse.
_SPACING = 3


class Inputs(NamedTuple):
    """The arguments of a `Forecaster`."""

    history: Windows
    clock: Tensor | None
    covariates: list[Tensor]


@dataclass(frozen=True, eq=False)
class Examples:
    """Forecasts of the frames `targets` at each of `leads`, from histories of `length` frames."""

    series: Series
    covariates: Sequence[Covariate]
    targets: range
    leads: Sequence[int]
    length: int

    @property
    def origins(self) -> range:
        """Every origin from which some lead reaches a target."""
        return range(self.targets.start - self.leads[-1], self.targets.stop - self.leads[0])

    def inputs(self, origins: np.ndarray) -> Inputs:
        scratch.release()
        history = Windows(
            torch.from_numpy(self.series.values), torch.from_numpy(origins - self.length + 1), self.length
        )
        clock, variables = self.series.timeline.clock, len(self.series.layout.variables)
        covariates = [covariate.around(origins, variables) for covariate in self.covariates]
        return Inputs(history, None if clock is None else torch.from_numpy(origins + clock), covariates)

    def truth(self, origins: np.ndarray) -> Tensor:
        """(B, L, M), NaN where a value is missing or is no target."""
        frames = origins[:, None] + np.asarray(self.leads)
        values = self.series.values[frames.clip(0, len(self.series) - 1)]
        values[(frames < self.targets.start) | (frames >= self.targets.stop)] = np.nan
        return torch.from_numpy(values)


def in_order(origins: range, batch_size: int, most: int | None = None) -> list[np.ndarray]:
    """Batches of neighbouring origins. `most` thins them evenly to about that many origins."""
    every = np.arange(origins.start, origins.stop)
    if most is not None and len(every) > most:
        every = every[np.linspace(0, len(every) - 1, most).round().astype(int)]
    return np.split(every, range(batch_size, len(every), batch_size))


def shuffled(origins: range, batch_size: int, run: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch, with each origin once. A batch is made of runs of `run` origins that lie close together."""
    every, span = np.arange(origins.start, origins.stop), run * _SPACING
    place = np.arange(len(every)) + rng.integers(span)
    runs = place // span * _SPACING + place % _SPACING
    ranks = rng.permutation(math.ceil((len(every) + span) / span) * _SPACING)
    order = every[np.argsort(ranks[runs], kind="stable")]
    return np.split(order, range(batch_size, len(order), batch_size))
