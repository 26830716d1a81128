"""Fitting a forecaster's blend and the width of its intervals, on validation data."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lstnet_pl.models.forecaster import COVERAGES, Forecaster

_MOST_TARGETS = 400_000


class Calibration(Metric):
    """Keeps an even sample of the validation forecasts, and sets `blend` and `stretch` from it.

    Which cells of a forecast are kept depends on its origin alone, so the sample is the same however it is batched.
    """

    full_state_update = False
    kept: list[Tensor]

    def __init__(self, targets: int) -> None:
        super().__init__()
        self.stride = math.ceil(targets / _MOST_TARGETS)
        self.add_state("kept", [], dist_reduce_fx="cat")

    def update(self, model: Forecaster, origins: Tensor, scaled: Tensor, baselines: Tensor, truth: Tensor) -> None:
        scaling, count = model.scaling, truth.shape[2]
        firsts = (origins.to(truth.device) * 2_654_435_761 >> 8) % self.stride
        cells = firsts[:, None] + torch.arange(0, count, self.stride, device=truth.device)
        rows, cells = (cells < count).nonzero()[:, 0], cells[cells < count]
        offset, scale, weight, least = (
            x[cells, None] for x in (scaling.offset, scaling.scale, scaling.weight, scaling.least)
        )
        y = (truth[rows, :, cells] - offset) / scale
        facts = torch.stack([y, weight.expand_as(y), ((least - offset) / scale).expand_as(y)], dim=2)
        self.kept.append(torch.cat([facts, scaled[rows, :, :, cells], baselines[rows, :, :, cells]], dim=2))

    def compute(self) -> tuple[Tensor, Tensor]:
        """The blend (L, 3) and the stretch (L, 2)."""
        blends, stretches = zip(
            *(_fit(lead) for lead in dim_zero_cat(self.kept).cpu().double().numpy().transpose(1, 2, 0))
        )
        return torch.tensor(np.array(blends)), torch.tensor(stretches)


def _fit(sample: np.ndarray) -> tuple[np.ndarray, list[float]]:
    sample = sample[:, np.isfinite(sample[[0, 3]]).all(0)]
    if not sample.size:
        return np.array([1.0, 0.0, 0.0]), [1.0] * len(COVERAGES)
    (y, weight, least), widths, forecasts = sample[:3], sample[4:8].reshape(2, 2, -1), sample[[3, 8, 9]]
    errors = (forecasts - y) * weight
    blend = best_blend(np.einsum("it,jt->ij", errors, errors))
    point = np.einsum("i,it->t", blend, forecasts)
    # The factor at which each interval would just reach its target. Bounds below `least` are raised to it.
    above, below = np.where(y > least, y - point, 0), point - y
    needed = np.maximum(below / widths[:, 0].clip(1e-12), above / widths[:, 1].clip(1e-12))
    return blend, [max(float(np.quantile(factors, level)), 0.1) for factors, level in zip(needed, COVERAGES)]


def best_blend(products: np.ndarray) -> np.ndarray:
    """The shares, none negative and adding up to 1, that minimise squared error, given the errors' inner products."""
    count = len(products)
    best, least = np.eye(count)[0], products[0, 0]
    for size in range(1, count + 1):
        for members in map(list, itertools.combinations(range(count), size)):
            block = products[np.ix_(members, members)]
            solution = np.linalg.solve(block + np.eye(size) * (1e-9 * np.trace(block) + 1e-300), np.ones(size))
            shares = np.zeros(count)
            shares[members] = solution / solution.sum()
            if shares.min() >= 0 and (error := shares @ products @ shares) < least:
                best, least = shares, error
    return best
