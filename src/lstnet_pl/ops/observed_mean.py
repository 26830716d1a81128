"""A weighted mean of chosen frames that passes over missing values."""

import numpy as np
import torch
from torch import Tensor

from lstnet_pl.ops.buffers import as_array, empty, kernels_apply
from lstnet_pl.ops.threads import kernel, over_ranges


def observed_mean(frames: Tensor, numbers: Tensor, weights: Tensor) -> Tensor:
    """Row r is the mean of `frames[numbers[r]]` under `weights`: (F, M), (R, K) and (K,) give (R, M).

    Negative numbers and values that are not finite are missing. Where all K are, the mean is NaN.
    """
    if not kernels_apply(frames, weights) or frames.requires_grad or not numbers.numel():
        return observed_mean_twin(frames, numbers, weights)
    if numbers.max() >= len(frames) or numbers.shape[1:] != weights.shape:
        raise IndexError(
            f"cannot read frame {numbers.max()} of {len(frames)}, or weigh {numbers.shape} by {weights.shape}"
        )
    out = empty(len(numbers), frames.shape[1])
    arguments = as_array(frames), as_array(numbers), as_array(weights), out
    cost = 16 * out.size * len(weights)
    over_ranges(lambda first, last: _means(first, last, *arguments, empty(out.shape[1])), len(out), cost)
    return torch.from_numpy(out)


def observed_mean_twin(frames: Tensor, numbers: Tensor, weights: Tensor) -> Tensor:
    """`observed_mean` in plain torch."""
    values = frames[numbers.clamp(min=0)]  # (R, K, M)
    observed = values.isfinite() & (numbers >= 0)[..., None]
    shares = observed * weights.to(frames)[:, None]
    return (values.where(observed, 0) * shares).sum(1) / shares.sum(1)


@kernel
def _means(
    first: int,
    last: int,
    frames: np.ndarray,
    numbers: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    shares: np.ndarray,
) -> None:
    cells, zero = frames.shape[1], np.float32(0)
    for row in range(first, last):
        sums = out[row]
        for cell in range(cells):
            sums[cell] = shares[cell] = zero
        for k in range(len(weights)):
            if numbers[row, k] >= 0:
                frame, weight = frames[numbers[row, k]], weights[k]
                for cell in range(cells):
                    observed = abs(frame[cell]) < np.float32(np.inf)
                    sums[cell] += weight * frame[cell] if observed else zero
                    shares[cell] += weight if observed else zero
        for cell in range(cells):
            sums[cell] /= shares[cell]
