import numpy as np
import pandas as pd
import pytest

from lstnet_pl.data.named import exchange_rate, nyc_taxi
from lstnet_pl.data.periods import infer_periods, strongest
from lstnet_pl.data.sources import read_series


@pytest.mark.parametrize(
    ("step", "frames", "periods"),
    [
        ("h", 446, [24]),
        ("30min", 2592, [48, 336]),
        ("D", 2000, [7, 365.2425]),
        ("MS", 32, [12]),
        ("YS", 99, []),
        ("h", 40, []),
    ],
)
def test_the_calendar_gives_the_periods_that_fit(step, frames, periods):
    series = read_series(pd.Series(np.zeros(frames), pd.date_range("1990-01-01", periods=frames, freq=step)))
    assert infer_periods(series, frames) == periods


@pytest.mark.parametrize("period", [5, 17, 24, 100])
def test_the_autocorrelation_finds_a_season_under_noise_and_trend(period):
    rng, t = np.random.default_rng(period), np.arange(1200)[:, None]
    values = np.sin(2 * np.pi * t / period + rng.uniform(0, 6, 6)) + 0.4 * rng.standard_normal((1200, 6)) + t / 300
    assert infer_periods(read_series(values), 1200) == [period]


@pytest.mark.parametrize("seed", range(5))
def test_noise_walks_and_constants_have_no_season(seed):
    noise = np.random.default_rng(seed).standard_normal((1000, 4))
    for values in (noise, noise.cumsum(0), 0 * noise):
        assert infer_periods(read_series(values), 1000) == []


def test_real_series_without_dates(real_data):
    real_data("nyc_taxi"), real_data("exchange_rate.txt.gz")
    taxi = read_series(nyc_taxi().values)
    assert infer_periods(taxi, 2592) == [48, 336]
    assert strongest(taxi, 2592, [48, 336]) == 336
    assert infer_periods(read_series(exchange_rate()), 4552) == []
