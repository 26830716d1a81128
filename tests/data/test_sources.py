import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from lstnet_pl import UserError
from lstnet_pl.data import scratch
from lstnet_pl.data.reading import Reading
from lstnet_pl.data.sources import read_series

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def field():
    coords = {"time": pd.date_range("2021-03-01", periods=30, freq="h"), "lat": [52.1, 51.1, 50.1], "lon": [0.5, 1.5]}
    return xr.DataArray(np.arange(180, dtype=np.float32).reshape(30, 3, 2), coords, name="temp", attrs={"units": "K"})


def flat(field):
    return field.values.reshape(len(field), -1)


SAVERS = {
    "a.nc": lambda field, path: field.to_netcdf(path),
    "time last.nc": lambda field, path: field.rename(time="valid").transpose("lat", "lon", "valid").to_netcdf(path),
    "newest [first].nc": lambda field, path: field[::-1].to_netcdf(path),
    "packed.nc": lambda field, path: field.to_netcdf(
        path, encoding={"temp": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 90.0, "_FillValue": -999}}
    ),
    "level.nc": lambda field, path: field.expand_dims(level=[850]).to_netcdf(path),
    "bounds.nc": lambda field, path: xr.Dataset(
        {"temp": field.assign_attrs(grid_mapping="crs"), "crs": 0, "time_bnds": (("time", "nv"), np.zeros((30, 2)))}
    ).to_netcdf(path),
    "a.zarr": lambda field, path: field.to_zarr(path, encoding={"temp": {"chunks": (7, 2, 1)}}),
    "a.npy": lambda field, path: np.save(path, field.values),
    "a.npz": lambda field, path: np.savez(path, temp=field.values, lat=field.lat.values, time=field.time.values),
}


@pytest.mark.parametrize("small_memory", [False, True])
@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_values(field, tmp_path, monkeypatch, name, small_memory):
    if small_memory:
        monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 1)
        monkeypatch.setattr(scratch, "BLOCK_VALUES", 20)
    SAVERS[name](field, tmp_path / name)
    assert_array_equal(read_series(tmp_path / name).values, flat(field))


def test_files_join_in_time_and_their_overlap_collapses(field, tmp_path):
    field[12:].isel(lat=[2, 0, 1]).to_netcdf(tmp_path / "a.nc")
    field[:15].to_netcdf(tmp_path / "b.nc")
    assert_array_equal(read_series([tmp_path / "b.nc", tmp_path / "a.nc"]).values, flat(field))


def test_a_glob_of_files_without_times_joins_in_natural_order(tmp_path):
    for number in (1, 2, 10):
        np.save(tmp_path / f"part{number}.npy", [number])
    assert read_series(tmp_path / "part*.npy").values.ravel().tolist() == [1, 2, 10]


def test_missing_timestamps_and_infinities_become_gaps(field):
    field[3, 0, 0] = np.inf
    expected = flat(field).copy()
    expected[[10, 11, 20]] = expected[3, 0] = np.nan
    assert_array_equal(read_series(field.drop_isel(time=[10, 11, 20])).values, expected)


@pytest.mark.parametrize(("rule", "value"), [("first", 30), ("last", 33), ("mean", 31.5)])
def test_a_timestamp_repeated_with_other_values_is_refused_until_settled(field, rule, value):
    repeated = xr.concat([field, field[5:6] + 3], "time")
    with pytest.raises(UserError, match="2021-03-01 05:00:00 .* data.duplicates"):
        read_series(repeated)
    assert read_series(repeated, reading=Reading(duplicates=rule)).values[5, 0] == value


def test_an_irregular_axis_is_refused_until_resampled():
    minutes = [0, 61, 117, 130, 185, 244, 299, 371]
    series = pd.Series(np.arange(8.0), pd.Timestamp("2020-01-01") + pd.to_timedelta(minutes, "min"))
    with pytest.raises(UserError, match="irregular.* data.resample"):
        read_series(series)
    assert_array_equal(
        read_series(series, reading=Reading(resample="1h")).values.ravel(), [0, 1.5, 3, 4, 5.5, np.nan, 7]
    )


def test_a_mistyped_year_is_refused_before_anything_is_allocated(field):
    times = field.time.values.copy()
    times[-1] += np.timedelta64(36500, "D")
    with pytest.raises(UserError, match="2121.* wrong date"):
        read_series(field.assign_coords(time=times))


AXES = {
    "month starts": lambda n: pd.date_range("2019-01-01", periods=n, freq="MS"),
    "month ends": lambda n: pd.date_range("2019-01-31", periods=n, freq="ME"),
    "mid-months": lambda n: pd.date_range("2019-01-01", periods=n, freq="MS") + pd.Timedelta(days=14),
    "quarters": lambda n: pd.date_range("2019-01-01", periods=n, freq="QS"),
    "years": lambda n: pd.date_range("1850-01-01", periods=n, freq="YS"),
    "four weeks": lambda n: pd.date_range("2019-01-07", periods=n, freq="28D"),
    "360 days": lambda n: xr.date_range("2000-02-01", periods=n, freq="D", calendar="360_day"),
    "no leap": lambda n: xr.date_range("2000-02-01", periods=n, freq="D", calendar="noleap"),
    "no-leap months": lambda n: xr.date_range("0001-01-01", periods=n, freq="MS", calendar="noleap"),
    "local hours": lambda n: pd.date_range("2021-10-30 12:00", periods=n, freq="h", tz="Europe/Paris"),
    "numbers": lambda n: pd.Index(5 + 0.25 * np.arange(n)),
}


@pytest.mark.parametrize("kind", AXES)
def test_the_future_continues_the_axis(kind):
    series = read_series(xr.DataArray(np.arange(26.0), {"time": AXES[kind](26)}))
    assert len(series) == 26
    assert list(series.timeline.labels(range(40))) == list(AXES[kind](40))


def test_times_stored_as_floats_keep_their_step(tmp_path):
    days = xr.Variable("time", (100 + np.arange(500) / 24).astype(np.float32), {"units": "days since 2000-01-01"})
    xr.DataArray(np.arange(500.0), {"time": days}).to_netcdf(tmp_path / "a.nc")
    assert read_series(tmp_path / "a.nc").timeline.describe_step() == "1:00:00"


def test_months_since_an_epoch_are_understood(tmp_path):
    months = xr.Variable("T", np.arange(24) + 0.5, {"units": "months since 1960-01-01", "calendar": "360"})
    xr.DataArray(np.arange(24.0), {"T": months}).to_netcdf(tmp_path / "a.nc")
    assert read_series(tmp_path / "a.nc").timeline.labels([24])[0] == pd.Timestamp("1962-01-01")


def test_several_variables_are_listed_until_chosen(field):
    data = xr.Dataset({"temp": field, "salt": -field})
    with pytest.raises(UserError, match=r"'temp', 'salt'.* data.variable"):
        read_series(data)
    assert_array_equal(read_series(data, "salt").values, -flat(field))
    assert read_series(data, ["salt", "temp"]).layout.grid == (2, 3, 2)


def test_labels_in_another_order_or_precision_are_matched(field):
    other = field.isel(lat=[2, 0, 1]).transpose("lon", "time", "lat")
    other = other.assign_coords(lat=other.lat.astype(np.float32))
    assert_array_equal(read_series(other, like=read_series(field).layout, tail=4).values, flat(field)[-4:])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda field: field.assign_attrs(units="degC"), "'degC'.*'K'"),
        (lambda field: field.rename("salt"), "temp.*salt"),
        (lambda field: field[:, :2], "2 labels.* 3 from"),
        (lambda field: field.assign_coords(lon=[0.5, 2.5]), "2.5.*1.5"),
        (lambda field: field.values.transpose(0, 2, 1), r"\(2, 3\).*\(3, 2\)"),
    ],
)
def test_another_grid_variable_or_unit_is_refused_with_both_values(field, change, message):
    with pytest.raises(UserError, match=message):
        read_series(change(field), like=read_series(field).layout)


@pytest.mark.parametrize("name", ["a.nc", "a.npy", "a.npz", "a.parquet", "a.zarr", "a.xlsx", "a.csv"])
@pytest.mark.parametrize("content", [b"", b"\x93NUMPY\x01\x00\xff nonsense"])
def test_a_broken_file_is_refused_by_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        read_series(tmp_path / name)


def test_a_pickled_array_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(UserError, match="cannot read"):
        read_series(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "shape", "step", "mean"),
    [
        ("era5_uk_t2m_2019_03.nc", (744, 33, 49), "1:00:00", 281),
        ("ostia_monthly.nc", (54, 18, 432), "1 months", 301),
        ("A1B_north_america.nc", (240, 37, 49), "12 months", 286),
        ("ETTh1.csv", (17420, 7), "1:00:00", 4.6),
        ("exchange_rate.txt.gz", (7588, 8), "1 frames", 0.69),
    ],
)
def test_real_files_need_no_setting(real_data, name, shape, step, mean):
    series = read_series(real_data(name))
    assert ((len(series), *series.layout.grid), series.timeline.describe_step()) == (shape, step)
    assert_allclose(np.nanmean(series.values), mean, rtol=0.01)
