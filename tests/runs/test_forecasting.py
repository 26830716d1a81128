import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.testing import assert_close

from lstnet_pl import UserError, load_run, train

both_models = pytest.mark.parametrize("kind", ["forecast", "paper"])


@both_models
def test_scores_are_exact_over_the_observed_targets(fit, field, kind):
    field[:, 0, 0] = field[200:203, 1, 1] = np.nan
    run = fit(field, kind=kind)
    forecast, truth = run.backtest().sel(lead=2).astype(float), field[192:].astype(float)
    assert_array_equal(forecast.time, truth.time)

    def rse(forecast):
        return np.sqrt(((forecast - truth) ** 2).sum() / ((truth - truth.mean()) ** 2).sum())

    past = [field.shift(time=24 * cycle)[192:] for cycle in range(1, 9)]
    seasonal = sum(0.8**k * x.fillna(0) for k, x in enumerate(past)) / sum(
        0.8**k * x.notnull() for k, x in enumerate(past)
    )
    last = field.copy(data=pd.DataFrame(field.values.reshape(240, -1)).ffill().to_numpy().reshape(field.shape))
    expected = {
        "rse": rse(forecast),
        "rae": abs(forecast - truth).sum() / abs(truth - truth.mean()).sum(),
        "corr": xr.corr(forecast, truth, "time").mean(),
        "mae": abs(forecast - truth).mean(),
        "rmse": np.sqrt(((forecast - truth) ** 2).mean()),
        "rse_persistence": rse(last.shift(time=2)[192:]),
        "rse_seasonal": rse(seasonal),
        "targets": 48 * 11 - 3,
        "left_out": 48 + 3,
    }
    assert {name: run.metrics[f"test/{name}"] for name in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}, rel=1e-4
    )
    assert forecast[:, 0, 0].isnull().all()
    assert int(forecast.isnull().sum()) == 48


class LastPlusThree(nn.Module):
    """On a ramp, the exact forecast three steps ahead."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return x[:, -1] + 3 * (x[:, -1] - x[:, -2]) + 0 * self.unused


def test_a_ramp_shows_that_the_horizon_counts_from_the_last_frame(tmp_path):
    ramp = np.arange(100.0)[:, None]
    run = train(
        "data.horizon=3", "data.window=5", "trainer.max_epochs=1", data=ramp, model=LastPlusThree, run_dir=tmp_path
    )
    assert run.metrics["test/mae"] < 1e-3
    assert run.metrics["test/rse_persistence"] == pytest.approx(3 / np.arange(20).std())
    assert_allclose(run.backtest().values.ravel(), np.arange(80, 100), atol=1e-3)
    assert (run.forecast(ramp).time.item(), run.forecast(ramp).item()) == (102, pytest.approx(102, abs=1e-3))
    with pytest.raises(UserError, match="not built in; supply it again"):
        load_run(run.path)


def test_the_default_model_learns_every_lead_of_a_ramp(fit):
    run = fit(np.arange(300.0), "data.horizon=3", "trainer.max_epochs=40", "data.batch_size=16")
    assert_allclose(run.forecast(np.arange(300.0)), [300, 301, 302], atol=0.25)


@pytest.mark.parametrize(("kind", "horizon"), [("paper", 2), ("forecast", 2), ("forecast", 30)])
@pytest.mark.parametrize("dated", [True, False])
def test_the_test_part_changes_no_weight_and_no_earlier_forecast(fit, field, kind, horizon, dated):
    field = field - 270
    variants = field, field.copy(), field.copy()
    for variant, start in zip(variants[1:], (192, 215)):
        variant[start:] *= -7
        variant[start + 1 :: 3, 1] = np.nan
    first, *others = (fit(v if dated else v.values, f"data.horizon={horizon}", kind=kind) for v in variants)
    for other in others:
        assert_close(other.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)
        assert other.metrics["val/rse"] == first.metrics["val/rse"]
    before, after = first.backtest(), others[1].backtest()
    earlier = np.arange(192, 240)[:, None] - before.lead.values < 215
    assert_allclose(after.values[earlier], before.values[earlier], rtol=1e-6)
    assert earlier.all() or not np.allclose(after.values[~earlier], before.values[~earlier])


@both_models
def test_the_seed_decides_the_metrics(fit, field, kind):
    first, again, other = (fit(field, f"seed={seed}", kind=kind).metrics for seed in (1, 1, 2))
    assert first == again != other


def test_the_score_is_the_same_in_any_unit(fit, field):
    centred = field - 280
    scores = [fit(v).metrics["test/rse"] for v in (centred, centred * 1e-9, centred * 1e9, field)]
    assert scores == pytest.approx([scores[0]] * 4, rel=1e-3)


def test_counts_are_never_forecast_negative_and_dead_cells_do_no_harm(fit, field):
    counts = (field - 281).clip(0).round()
    counts[:, 0, 0], counts[:, 0, 1] = 0, 5
    run = fit(counts)
    result = run.backtest(intervals=True)
    assert result.to_dataarray().min() == 0
    assert_allclose(result.temp[:, :, 0, :2].mean(["time", "lead"]), [0, 5], atol=0.05)
    assert run.metrics["test/rse"] < run.metrics["test/rse_persistence"]


def test_intervals_nest_and_cover_what_they_claim(fit, field):
    run = fit(field, "trainer.max_epochs=5")
    result, truth = run.backtest(intervals=True).sel(lead=2), field[192:]
    bounds = [result[f"temp{name}"] for name in ("_lower_95", "_lower_80", "", "_upper_80", "_upper_95")]
    assert (np.diff(bounds, axis=0) >= 0).all()
    for level in (80, 95):
        covered = float(((result[f"temp_lower_{level}"] <= truth) & (truth <= result[f"temp_upper_{level}"])).mean())
        assert covered == pytest.approx(run.metrics[f"test/coverage_{level}"], abs=0.005)
        assert covered == pytest.approx(level / 100, abs=0.05)


def test_a_network_that_loses_is_blended_and_the_run_says_so(fit, field, capsys):
    run = fit(field, "optimizer.lr=0")
    assert "seasonal baseline is better than the network" in capsys.readouterr().out
    assert run.metrics["val/rse"] <= run.metrics["val/rse_seasonal"] < run.metrics["val/rse_network"]


@both_models
@pytest.mark.parametrize("cut", [200, 213, 238])
def test_a_forecast_equals_the_backtest_from_the_same_origin(fit, field, kind, cut):
    field[195:199, 0, 0] = field[150:212, 1, 1] = np.nan
    run = fit(field, kind=kind)
    forecast, backtest = run.forecast(field[:cut]), run.backtest()
    assert list(forecast.time.values) == [field.time.values[cut - 1 + lead] for lead in run.model.leads]
    for step, lead in zip(forecast, run.model.leads):
        assert_allclose(step, backtest.sel(time=step.time, lead=lead), atol=1e-4, rtol=0)
    xr.testing.assert_allclose(run.forecast(field[:cut][-run.history_needed :]), forecast)


def test_the_module_reads_no_more_than_the_history_that_it_needs(fit, field):
    run = fit(field)
    x, clock = torch.tensor(np.stack([field[:220], field[20:]])), torch.tensor([5, 25])
    assert_close(run.model(x[:, -run.history_needed :], clock), run.model(x, clock))
    short = x[:, -run.model.window :]
    assert_close(run.model(short, clock)[1:], run.model(short[1:], clock[1:]))


def test_a_bare_array_is_forecast_without_an_absolute_phase(fit, field):
    run = fit(field)
    bare = run.forecast(field.values)
    assert (bare.time.values.tolist(), bare.dims, bare.units) == ([240, 241], field.dims, "K")
    assert_allclose(bare, run.forecast(field), atol=0.3)


def test_a_cell_that_lacks_its_last_readings_is_forecast_near_them(fit, field):
    run, gappy = fit(field), field.copy()
    gappy[-2:, 0, 0] = np.nan
    assert_allclose(run.forecast(gappy), run.forecast(field), atol=1.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda field: field[:10], "10 steps.* reads 52"),
        (lambda field: field.where(field.time < field.time[150]), "last 52 steps .* missing"),
        (lambda field: field[::2], "2:00:00.*1:00:00"),
        (lambda field: field.convert_calendar("noleap"), "noleap.*standard"),
    ],
)
def test_an_unsuitable_history_is_refused(fit, field, change, message):
    run = fit(field, "trainer.max_epochs=1")
    with pytest.raises(UserError, match=message):
        run.forecast(change(field))


def test_several_variables_are_each_forecast_on_their_own_scale(fit, field, tmp_path):
    data = xr.Dataset({"temp": field, "trace": ((field - 280) * 1e-8).assign_attrs(units="mol")})
    run = fit(data, "data.variable=[temp,trace]")
    assert run.metrics["test/rse/trace"] == pytest.approx(run.metrics["test/rse/temp"], rel=0.1)
    assert run.forecast(data, out=tmp_path / "out.nc").dims == ("time", "variable", "lat", "lon")
    assert xr.load_dataset(tmp_path / "out.nc").trace.units == "mol"


@pytest.fixture
def sales():
    """Sales that jump on days which only the calendar of promotions tells."""
    rng = np.random.default_rng(0)
    promotion, rain = rng.random(402) < 0.3, rng.random(402)
    columns = {"sales": 10 + 5 * promotion + 0.1 * rng.random(402), "promotion": promotion, "rain": rain}
    table = pd.DataFrame(columns, pd.date_range("2020-01-01", periods=402, name="time"))
    table.iloc[-2:, 0] = np.nan
    return table


def test_future_covariates_are_used_and_past_ones_stop_at_the_origin(fit, sales):
    settings = "data.covariates.future=[promotion]", "data.covariates.past=[rain]", "data.batch_size=16"
    run = fit(sales, *settings, "trainer.max_epochs=25")
    assert run.metrics["test/rse"] < 0.25
    forecast = run.forecast(sales)
    assert list(forecast.time.values) == list(sales.index[-2:])
    assert_allclose(forecast, 10 + 5 * sales.promotion[-2:], atol=1)
    xr.testing.assert_equal(run.forecast(sales.assign(rain=sales.rain.where(sales.sales.notna(), 99))), forecast)
    with pytest.raises(UserError, match="promotion has no value for 2021-02-05"):
        run.forecast(sales[:-1])


@pytest.mark.parametrize("shape", [(12,), (40, 1), (30, 2, 1, 3)])
def test_tiny_series_train(fit, shape):
    assert np.isfinite(fit(np.random.default_rng(0).random(shape)).backtest()).all()


def test_a_constant_series_is_forecast_as_that_constant(fit):
    assert_allclose(fit(np.full((60, 2), 7.0)).backtest(), 7, rtol=1e-4)


def test_the_original_model_beats_persistence_on_the_plume(cli):
    assert cli("+experiment=lstnet3d", "trainer.max_epochs=5", "hydra.run.dir=run")[0] == 0
    metrics = load_run("run").metrics
    assert metrics["test/rse"] < metrics["test/rse_persistence"]


def test_one_epoch_on_taxi_beats_persistence(cli, real_data):
    real_data("nyc_taxi")
    code, out, _ = cli("+experiment=nyc_taxi", "trainer.max_epochs=1", "hydra.run.dir=run")
    metrics = load_run("run").metrics
    assert (code, "[48, 336]" in out, "persistence" in out) == (0, True, True)
    assert metrics["test/rse_persistence"] == pytest.approx(0.361, abs=5e-4)
    assert metrics["test/rse"] < metrics["test/rse_seasonal"] < 0.18
