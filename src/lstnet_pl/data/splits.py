"""Cutting a series by time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lstnet_pl.errors import UserError


class Splits(NamedTuple):
    """The frames whose values are the targets of each split. Inputs may reach back over a boundary."""

    train: range
    val: range
    test: range


def split_frames(frames: int, shares: Sequence[float]) -> Splits:
    """Of T frames and shares (a, b, c), targets below int(a T) train, and those from int((a + b) T) test."""
    numbers = isinstance(shares, Sequence) and all(isinstance(share, int | float) and share > 0 for share in shares)
    if not (numbers and len(shares) == 3 and math.isclose(sum(shares), 1, abs_tol=1e-6)):
        raise UserError(f"data.split={shares} is not allowed; give three positive shares that add up to 1")
    val, test = int(shares[0] * frames), int(round(shares[0] + shares[1], 12) * frames)
    return Splits(range(val), range(val, test), range(test, frames))
