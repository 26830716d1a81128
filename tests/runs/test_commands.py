import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from lstnet_pl import UserError
from lstnet_pl.data import scratch

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def run(fit, field, cli):
    field.to_netcdf("field.nc")
    return fit("field.nc")


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("+experiment=lstnet3d model.skip=9", "skip=9"),
        ("+experiment=lstnet3d model.highway=11", "highway=11"),
        ("+experiment=lstnet3d data.window=800 model.conv_channels=999", "GB"),
        ("+experiment=paper data.path=short.npy", "50 steps"),
        ("+experiment=paper data.path=absent.npy", "no file absent.npy"),
        ("+experiment=forecast", "data.path=FILE"),
        ("+experiment=plum", "choose from"),
        ("experiment=plume", "+experiment="),
        ("+experiment=plume data.horizn=3", "data.horizn"),
        ("+experiment=plume data.horizon=0", "data.horizon=0"),
        ("+experiment=plume data.horizon=1,2", "--multirun"),
        ("+experiment=plume data.split=[0.5,0.5]", "data.split"),
        ("+experiment=plume data.periods=[1]", "data.periods"),
        ("+experiment=plume data.batch_size=many", "data.batch_size=many"),
        ("+experiment=plume +model.colour=red", "colour"),
        ("+experiment=plume +trainer.colour=red", "trainer.colour"),
        ("+experiment=plume trainer.precision=7", "7"),
        ("+experiment=plume loss=l3", "loss=l3"),
        ("+experiment=plume name=a(b", "quote"),
        ("command=test", "ckpt_path"),
        ("command=test ckpt_path=short.npy", "damaged"),
        ("command=fly", "command=fly"),
    ],
)
def test_a_bad_setting_gets_one_line_before_anything_is_written(cli, arguments, message):
    np.save("short.npy", np.ones((50, 2)))
    code, _, errors = cli(*arguments.split())
    assert (code, errors.count("\n")) == (1, 1)
    assert message in errors
    assert list(Path().iterdir()) == [Path("short.npy")]


def test_testing_a_checkpoint_repeats_the_scores_and_alters_nothing(run, cli):
    before = files()
    assert cli("command=test", f"ckpt_path={run.directory.best}", "out=scores.json")[0] == 0
    assert json.loads(Path("scores.json").read_text()) == {
        k: v for k, v in run.metrics.items() if k.startswith("test/")
    }
    assert {path: time for path, time in files().items() if path.name != "scores.json"} == before


@pytest.mark.parametrize(
    ("dated", "cut", "steps"),
    [(True, slice(200), 8), (True, slice(100, 200), 8), (False, slice(200), 8), (False, slice(100, 200), 8)],
)
def test_a_changed_file_is_named_and_only_unseen_targets_are_scored(fit, field, cli, dated, cut, steps):
    def save(field):
        field.to_netcdf("a.nc") if dated else np.save("a.npy", field.values)

    save(field)
    run = fit("a.nc" if dated else "a.npy")
    save(field[cut])
    code, out, _ = cli("command=test", f"ckpt_path={run.path}")
    assert (code, "has changed" in out, f"scored {steps * 12} test" in out) == (0, True, True)
    save(field[:150])
    assert "after those that trained" in cli("command=test", f"ckpt_path={run.path}")[2]


@pytest.mark.parametrize("out", ["f.nc", "f.zarr", "f.csv", "f.npy", "f.npz"])
def test_predict_needs_only_the_checkpoint_and_recent_history(run, field, cli, out):
    expected = run.forecast(field, intervals=True)
    run.directory.best.rename("alone.ckpt")
    Path("field.nc").unlink()
    field.isel(lon=[3, 1, 0, 2]).to_netcdf("été [v=2], new.nc")
    assert cli("command=predict", "ckpt_path=alone.ckpt", "data.path=été [v=2], new.nc", f"out={out}")[0] == 0
    assert list(expected.time.values) == list(pd.date_range("2021-03-11", periods=2, freq="h"))
    assert expected.temp.units == "K"
    if out == "f.csv":
        xr.testing.assert_allclose(
            pd.read_csv(out, index_col=[0, 1, 2], parse_dates=[0]).to_xarray().reindex_like(expected), expected
        )
    elif out == "f.npy":
        assert_allclose(np.load(out), expected.temp)
    elif out == "f.npz":
        assert_allclose(np.load(out)["upper_95"], expected.temp_upper_95)
    else:
        xr.testing.assert_identical(xr.load_dataset(out), expected)


@pytest.mark.parametrize("out", ["b.nc", "b.zarr"])
def test_a_backtest_streams_to_disk_in_blocks(run, monkeypatch, out):
    expected = run.backtest(intervals=True)
    monkeypatch.setattr(scratch, "BLOCK_VALUES", 600)
    for _ in range(2):  # The second replaces the first.
        xr.testing.assert_identical(run.backtest(intervals=True, out=out), expected)
    xr.testing.assert_identical(xr.load_dataset(out), expected)


def test_another_calendar_comes_back_in_the_forecast(fit, cli):
    times = xr.date_range("2000-01-01", periods=62, freq="D", calendar="360_day")
    fit(xr.DataArray(np.sin(np.arange(59.0)), {"day": times[:59]})).forecast(out="f.nc")
    assert list(xr.load_dataset("f.nc").day.values) == list(times[59:61])


def test_out_never_overwrites_the_input(run, cli):
    Path("link.nc").symlink_to("field.nc")
    before = files()
    for out in ("field.nc", "link.nc"):
        assert "would overwrite the input" in cli("command=predict", f"ckpt_path={run.path}", f"out={out}")[2]
    with pytest.raises(UserError, match="would overwrite"):
        run.backtest(out="field.nc")
    assert files() == before


def test_a_write_that_fails_leaves_no_half_file(fit, field, cli):
    run = fit(field.rename(" unnameable "))
    before = files()
    with pytest.raises(UserError, match="cannot name"):
        run.forecast(out="f.nc")
    assert files() == before


@pytest.mark.report
def test_names_stay_text_in_spreadsheets_pages_and_plots(fit, field, cli):
    names = ["=SUM(A1)", "<script>x</script>", "$\\oops$"]
    table = pd.DataFrame(field.values[:, :, 0], field.time.to_index(), names)
    run = fit(table, "data.variable=['=SUM(A1)','<script>x</script>']")
    assert "<script>" not in (run.path / "report.html").read_text() + run._repr_html_()
    fit(table).forecast(table[names[::-1]], out="f.csv")
    assert list(pd.read_csv("f.csv")) == ["time", "'=SUM(A1)", *names[1:]]
