"""Which cells of a grid lie near each other."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def stencil(grid: Sequence[int], most: int) -> list[tuple[int, ...]]:
    """Up to `most` offsets, nearest first, in whole shells of one distance. Along an axis of two cells one will do."""
    reaches = [range(-2, 3) if size > 4 else range(-1, 2) if size > 2 else range(size) for size in grid]
    offsets = sorted(itertools.product(*reaches), key=lambda offset: np.square(offset).sum())[1:]
    kept: list[tuple[int, ...]] = []
    for _, group in itertools.groupby(offsets, key=lambda offset: np.square(offset).sum()):
        shell = list(group)
        if len(kept) + len(shell) > most:
            break
        kept += shell
    return kept


def neighbour_table(grid: Sequence[int], cells: np.ndarray, most: int) -> Tensor:
    """For each offset, the neighbour of each of the N observed `cells`: (S, N). Failing one, the cell itself."""
    own, sizes = np.arange(len(cells)), np.array(grid)[:, None]
    numbers = np.full(np.prod(grid), -1)
    numbers[cells] = own
    places, rows = np.array(np.unravel_index(cells, grid)), []
    for offset in stencil(grid, most):
        moved = places + np.array(offset)[:, None]
        moved = np.where(sizes == 2, moved % 2, moved.clip(0, sizes - 1))
        found = numbers[np.ravel_multi_index(tuple(moved), grid)]
        rows.append(np.where(found < 0, own, found))
    return torch.from_numpy(np.array(rows, np.int64).reshape(-1, len(cells)))
