"""Finding the seasons of a series, from its training split."""

import numpy as np

from lstnet_pl.data import scratch
from lstnet_pl.data.series import Series

_SAMPLED_CELLS = 128
# Cycles that the training split must hold: of the shortest season, and of each longer one.
_LEAST_CYCLES = 2, 4


def infer_periods(series: Series, stop: int) -> list[float]:
    """Seasons in steps, shortest first: the calendar's, or for frames with no dates the autocorrelation's."""
    if not series.timeline.cycles():
        return _autocorrelated(_sample(series, stop))
    periods: list[float] = []
    for period in series.timeline.cycles():
        if period >= 2 and period * _LEAST_CYCLES[bool(periods)] <= stop:
            periods.append(round(period) if period == round(period) else round(period, 4))
    return periods


def strongest(series: Series, stop: int, periods: list[float]) -> float:
    """The period at which a mean of past cycles errs least, which the seasonal baseline takes; 1 if there is none."""
    if len(periods) < 2:
        return next(iter(periods), 1)
    x, errors = _sample(series, stop), []
    cycles = int(min(4, max(1, stop // (2 * max(periods)))))
    targets = np.arange(min(round(cycles * max(periods)), stop - 1), stop)
    for period in periods:
        mean = np.mean([x[(targets - round(cycle * period)).clip(0)] for cycle in range(1, cycles + 1)], axis=0)
        errors.append(np.square(x[targets] - mean).sum())
    return periods[int(np.argmin(errors))]


def _sample(series: Series, stop: int) -> np.ndarray:
    """A few observed cells about their means, with zeros for gaps."""
    seen = np.zeros(series.layout.cells, bool)
    for block in series.blocks(range(stop)):
        seen |= (block == block).any(0)
    cells = np.random.default_rng(0).permutation(np.flatnonzero(seen))
    cells = cells[: min(_SAMPLED_CELLS, max(1, scratch.BLOCK_VALUES // stop))]
    x = np.concatenate([block[:, cells] for block in series.blocks(range(stop))]).astype(np.float64)
    return np.nan_to_num(x - np.nanmean(x, 0))


def _autocorrelated(x: np.ndarray) -> list[float]:
    """A season is a peak of the autocorrelation that rises well above the trough before it, and does so again."""
    steps = len(x)
    trend = np.linspace(-1, 1, steps)[:, None]
    x = x - trend * (trend * x).sum(0) / np.square(trend).sum()
    power = np.square(np.abs(np.fft.rfft(x / x.std(0).clip(1e-300), 2 * steps, axis=0))).sum(1)
    lagged = np.fft.irfft(power)[:steps] / np.arange(steps, 0, -1)
    if lagged[0] <= 0:
        return []
    acf, lags = lagged / lagged[0], np.arange(2, steps // 4 + 1)
    rise = max(0.1, 4 / np.sqrt(steps))
    peaks = [
        lag
        for lag in lags[(acf[lags] > acf[lags - 1]) & (acf[lags] >= acf[lags + 1]) & (acf[lags] > rise)].tolist()
        if all(acf[k * lag] - acf[(k - 1) * lag + 1 : k * lag].min() > rise for k in (1, 2))
        and acf[lag] >= acf[lag - lag // 3 : lag + lag // 3 + 1].max()
    ]
    if not peaks:
        return []
    short = next(lag for lag in peaks if acf[lag] >= 0.7 * acf[peaks].max())
    # A long period's peak is flat. Its multiples place it more finely.
    near = np.arange(short - short // 20, short + short // 20 + 1)
    short = int(near[acf[near[:, None] * np.arange(1, min(6, steps // 2 // near[-1]) + 1)].sum(1).argmax()])
    longer = [lag for lag in range(2 * short, steps // 4 + 1, short) if acf[lag] > acf[short] + 0.02]
    if not longer:
        return [short]
    return [short, next(lag for lag in longer if acf[lag] >= (acf[short] + acf[longer].max()) / 2)]
