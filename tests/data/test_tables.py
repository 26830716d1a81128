import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lstnet_pl import UserError
from lstnet_pl.data.reading import Reading
from lstnet_pl.data.sources import read_series

TIMES = pd.date_range("2021-01-30", periods=80, freq="6h", name="date")
TABLE = pd.DataFrame({"a": np.arange(80) * 0.25, "b": 1000.5 + np.arange(80)}, TIMES)
CLEAN = TABLE.to_csv()

SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(decimal=","),
    "thousands": TABLE.to_csv(float_format="{:,.2f}".format),
    "tabs": TABLE.to_csv(sep="\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Station export, 2021\n\n" + CLEAN,
    "padded title": "Station export,,\n,,\n" + CLEAN,
    "title over semicolons": "Station export\n" + TABLE.to_csv(sep=";", decimal=","),
    "units": CLEAN.replace("date,a,b\n", "date,a,b\nUTC,m,m\n"),
    "empty rows": CLEAN.replace("\n2021-02-03 00", "\n\n,,\n2021-02-03 00") + "\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", "),
    "newest first": TABLE[::-1].to_csv(),
    "exact repeats": pd.concat([TABLE, TABLE[:30]]).to_csv(),
    "row numbers": TABLE.reset_index().to_csv(),
    "day first": TABLE.to_csv(date_format="%d.%m.%Y %H:%M"),
    "month first": TABLE.to_csv(date_format="%m/%d/%Y %I:%M %p"),
    "short years": TABLE.to_csv(date_format="%d/%m/%y %H:%M"),
    "month names": TABLE.to_csv(date_format="%d %b %Y %H:%M"),
    "digits": TABLE.to_csv(date_format="%Y%m%d%H"),
    "date and time apart": TABLE.to_csv(date_format="%Y-%m-%d|%H:%M").replace("|", ",").replace("date", "date,time"),
    "parts": TABLE.assign(year=TIMES.year, month=TIMES.month, day=TIMES.day, hour=TIMES.hour).to_csv(index=False),
    "a spreadsheet's days": TABLE.set_axis((TIMES - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).to_csv(),
    "a note column": TABLE.assign(note="checked").to_csv(),
    "long": TABLE.melt(ignore_index=False, var_name="site").sample(frac=1, random_state=0).to_csv(),
}


def read(tmp_path, text, variable=None, **reading):
    (tmp_path / "a [1].csv").write_bytes(text.encode())
    return read_series(tmp_path / "a [1].csv", variable, Reading(**reading))


@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, way):
    series = read(tmp_path, SAVED[way])
    assert_array_equal(series.values, TABLE)
    assert list(series.timeline.labels(range(80))) == list(TIMES)
    assert next(iter(series.layout.coords.values()))["data"] == ["a", "b"]


def test_parquet_and_tables_without_a_header_are_read(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    TABLE.to_csv(tmp_path / "a.txt.gz", header=False, index=False)
    pd.DataFrame(TABLE.values).to_csv(tmp_path / "a.csv", index=False)
    for name in ("a.parquet", "a.txt.gz", "a.csv"):
        assert_array_equal(read_series(tmp_path / name).values, TABLE)


def two_sites(first, second, stray):
    rows = [f"2021-01-{day},{site},{day}.{n}" for day in range(10, 30) for n, site in enumerate([first, second])]
    return "\n".join(["date,site,value", rows[0].replace(first, stray), *rows[1:]])


@pytest.mark.parametrize("stray", ["CAF\u00c9", "caf\u00e9.", "cafe\u0301", "\uff43af\u00e9"])
def test_a_misspelt_label_does_not_cut_its_series_in_two(tmp_path, stray):
    with pytest.raises(UserError, match="site holds .* may be one series"):
        read(tmp_path, two_sites("caf\u00e9", "mill", stray))


@pytest.mark.parametrize("first", ["Mill", '"old\nmill"'])
def test_labels_that_share_times_are_series_of_their_own(tmp_path, first):
    assert read(tmp_path, two_sites(first, "mill", first)).values.shape == (20, 2)


def grouped(mark, minus="-"):
    return f"date;a;b\n2021-01-01;1{mark}911,25;1,5\n2021-01-02;{minus}2{mark}440{mark}000;{minus}2,5\n"


@pytest.mark.parametrize("mark", "\u00a0\u202f\u2009\u2019")
def test_typeset_numbers_are_numbers(tmp_path, mark):
    assert read(tmp_path, grouped(mark, "\u2212")).values.tolist() == [[1911.25, 1.5], [-2440000, -2.5]]


@pytest.mark.parametrize("mark", " '`\u00b7\u2003")
def test_a_column_of_numbers_in_an_unknown_spelling_is_never_dropped(tmp_path, mark):
    with pytest.raises(UserError, match="column a holds"):
        read(tmp_path, grouped(mark))


@pytest.mark.parametrize("word", ["", "NA", "NaN", "n/a", "null", "-", "inf"])
def test_words_for_missing_are_gaps(tmp_path, word):
    assert np.argwhere(np.isnan(read(tmp_path, CLEAN.replace(",0.5,", f",{word},")).values)).tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",0.5,", ",oops,"), "column a holds 'oops'"),
        (CLEAN.replace("2021-02-03 06", "2021-02-31 06"), "2021-02-31"),
        (CLEAN.replace("date,a,b", "date,a,a"), "two columns named a"),
        ("date;a\n2021-01-01;1,234\n2021-01-02;2,345\n", "'1,234'.* data.decimal"),
        ("date,a\n" + "".join(f"01/0{day}/2021,1\n" for day in range(1, 9)), "day or the month.* data.date_format"),
        ("a,b\n1,2\n,\n3,4\n", "empty row after 1 others"),
        (CLEAN.replace(",0.5,", ",0,5,"), "more fields than its header"),
        (CLEAN.replace("\n", "\r\n", 9), "line ends"),
        ("1.5 2.5\n3.5 4.5\n", "data.delimiter"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_a_long_table_of_coordinates_becomes_a_grid(tmp_path):
    index = pd.MultiIndex.from_product([TIMES, [50.5, 51.5], [1, 2, 3]], names=["time", "lat", "lon"])
    table = pd.DataFrame({"rain": np.arange(480.0) % 2}, index)
    series = read(tmp_path, table.drop(index[7]).to_csv())
    assert series.layout.dims == {"lat": 2, "lon": 3}
    assert_array_equal(series.values.ravel(), table["rain"].where(index != index[7]))


def test_stations_with_coordinates_are_one_dimension(tmp_path):
    long = TABLE.melt(ignore_index=False, var_name="station")
    long = long.assign(lat=np.where(long.station == "a", 50.5, 51.5), lon=np.where(long.station == "a", 3.5, 1.5))
    assert sorted(read(tmp_path, long.to_csv()).values[0]) == [0, 1000.5]


@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
def test_local_time_runs_evenly_across_a_clock_change(tmp_path, start):
    table = pd.DataFrame(
        {"a": np.arange(72.0)}, pd.date_range(start, periods=72, freq="h", tz="Europe/Paris", name="t")
    )
    assert_array_equal(read(tmp_path, table.to_csv()).values, table)
    assert_array_equal(read(tmp_path, table.tz_localize(None).to_csv(), timezone="Europe/Paris").values, table)
    daily = table.set_axis(pd.date_range(start, periods=72, tz="Europe/Paris", name="t"))
    assert_array_equal(read(tmp_path, daily.to_csv()).values, table)


def test_without_dates_a_row_of_nan_is_a_gap(tmp_path):
    assert_array_equal(read(tmp_path, "1,2\nnan,nan\n3,4\n,\n").values, [[1, 2], [np.nan, np.nan], [3, 4]])


def test_named_columns_are_variables(tmp_path):
    series = read(tmp_path, CLEAN, ["b"])
    assert list(series.layout.variables) == ["b"]
    assert_allclose(series.values[:, 0], TABLE["b"])


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_refused_until_named(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(CLEAN.replace("date,a", "date,°C").encode(encoding))
    with pytest.raises(UserError, match="data.encoding"):
        read_series(tmp_path / "a.csv")
    assert_array_equal(read_series(tmp_path / "a.csv", reading=Reading(encoding=encoding)).values, TABLE)


def test_a_named_delimiter_is_used(tmp_path):
    assert_array_equal(read(tmp_path, "1.5 2.5\n3.5 4.5\n", delimiter=" ").values, [[1.5, 2.5], [3.5, 4.5]])


@pytest.mark.parametrize("shape", [(400_000, 2), (30, 2000)])
def test_a_long_or_wide_table_keeps_its_order(tmp_path, shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    text = pd.DataFrame(values).add_prefix("c").assign(note="checked").to_csv(index=False)
    assert_array_equal(read(tmp_path, text).values, values)
