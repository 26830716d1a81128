"""Text and Parquet files as DataFrames. DuckDB finds the delimiter, the quoting and the lines to skip."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd

from lstnet_pl.data.reading import TIME_NAMES, Reading
from lstnet_pl.errors import UserError, first_line

# A table is read whole. Larger series belong in .npy, NetCDF or Zarr.
MOST_BYTES = 2 << 30

_MISSING = ["", "-", "--", ".", "?", "#n/a", "missing", "n/a", "na", "nan", "-nan", "none", "null"]
_HEAD = 60
_NUMBER = {
    "point": r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?",
    "comma": r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?",
}
# Spreadsheets in some locales group digits by a fixed space or a curly apostrophe, and write a true minus sign.
_GROUPING, _MINUS = "\u00a0\u202f\u2009\u2019", "\u2212"
_TYPESET = rf"[-+{_MINUS}]?\d+([{_GROUPING}]\d{{3}})*([.,]\d*)?([eE][-+{_MINUS}]?\d+)?"


@contextmanager
def _database(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UserError(
            f"{path} has {size / 2**30:.1f} GiB, and a table may have 2; convert it to NetCDF, Zarr or .npy"
        )
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("set enable_progress_bar = false")
            yield database
    except duckdb.Error as error:
        if re.search("Invalid unicode|not utf-8 encoded|UTF-16 BOM", str(error), re.IGNORECASE):
            raise UserError(f"{path} is not UTF-8; save it so, or set data.encoding=latin-1 or utf-16") from error
        raise UserError(
            f"cannot read {path} as a table ({first_line(error)}); "
            "see that its line ends and its rows are all alike, or set data.delimiter"
        ) from error


def read_parquet(path: Path) -> pd.DataFrame:
    with _database(path) as database:
        database.execute("set timezone = 'UTC'")
        table = database.execute("from read_parquet(?, hive_partitioning = false)", [glob.escape(str(path))]).df()
    # pandas stores a row index without a name under this one.
    return table.drop(columns=[name for name in table if name == "__index_level_0__" and table[name].dtype.kind == "i"])


def read_text(path: Path, reading: Reading) -> pd.DataFrame:
    """Columns of numbers come as floats, and all others as text."""
    with _database(path) as database:
        width = _load_cells(database, path, reading)
        everything = range(width)
        skipped, names = _header(_grid(database, "cell", everything, f"place < {_HEAD * width}"), path)
        body = f"place >= {skipped * width}"
        table = _grid(database, _as_number(reading.decimal or _decimal_mark(database, body, path)), everything, body)
        filled = _grid(database, "cell is not null", everything, body).sum().to_numpy()
        blank = _grid(database, "blank", everything, body).all(axis=1)
        if wordy := table.columns[filled > table.count()].tolist():
            texts = _grid(database, "cell", wordy, f"{body} and place % {width} in {wordy}")
            table = pd.concat([table.drop(columns=wordy), texts], axis=1).sort_index(axis=1)
    if any(names) and not names[-1] and 0 < filled[-1] < filled[0] / 2:
        raise UserError(f"{filled[-1]} rows of {path} have more fields than its header; look for a stray delimiter")
    # A column with neither a name nor a value comes from a delimiter at the end of each line.
    kept = [bool(name) or count > 0 for name, count in zip(names, filled)]
    names = [name or (f"column_{number}" if any(names) else str(number)) for number, name in enumerate(names)]
    table = table.set_axis(names, axis=1).loc[:, kept]
    inner = blank & (~blank).cummax() & (~blank)[::-1].cummax()
    if inner.any() and all(
        column.dtype.kind == "f" and name.lower() not in TIME_NAMES for name, column in table.items()
    ):
        raise UserError(
            f"{path} has no dates, so its empty row after {inner.argmax()} others may be a gap or not; "
            "remove it, or fill it with NaN"
        )
    table = table[~blank]
    if "column_0" in table and table["column_0"].dtype.kind == "f" and (table["column_0"].diff()[1:] > 0).all():
        return table.drop(columns="column_0")  # Row numbers, as pandas and R save them.
    return table


def _load_cells(database: duckdb.DuckDBPyConnection, path: Path, reading: Reading) -> int:
    """Fill the table `cells`, whose `place` counts row after row, and return how many cells make a row.

    The time to plan a query grows with the square of its columns, and a wide file has thousands. The parallel
    reader cannot both pad short rows and keep line breaks within quotes.
    """
    options = {"encoding": reading.encoding} | ({"delim": reading.delimiter} if reading.delimiter else {})
    named = "".join(f", {name} = ${name}" for name in options)
    database.execute(
        "create table lines as select [*columns(*)] as fields from read_csv($path, header = false, "
        f"all_varchar = true, null_padding = true, parallel = false, hive_partitioning = false{named})",
        options | {"path": glob.escape(str(path))},
    )
    (width,), *_ = database.sql("select coalesce(max(len(fields)), 1) from lines").fetchall()
    database.execute(
        "create table cells as select place, case "
        f"when strlen(field) > length(field) and regexp_full_match(field, '{_TYPESET}') "
        f"then translate(field, '{_MINUS}{_GROUPING}', '-') "
        f"when lower(field) not in {_MISSING} then field end as cell, "
        f"field = '' as blank from (select rowid * {width} + unnest(range({width})) as place, "
        "coalesce(trim(unnest(fields)), '') as field from lines)"
    )
    database.execute("drop table lines")
    return width


def _grid(database: duckdb.DuckDBPyConnection, value: str, columns: Sequence[int], where: str) -> pd.DataFrame:
    """An SQL expression for the cells that `where` picks, which are whole rows of `columns`."""
    found = database.sql(f"select place, {value} as value from cells where {where}").df()
    order = found["place"].to_numpy().argsort(kind="stable")  # `in` becomes a join, which keeps no order.
    return pd.DataFrame(found["value"].to_numpy()[order].reshape(-1, len(columns)), columns=columns)


def _is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    if not re.search(r"\d", cell) or re.fullmatch(r"[-+\d.eE]+(\s+[-+\d.eE]+)+", cell):
        return False
    return bool(re.fullmatch(r"[-+\d.,eE]+", cell)) or pd.notna(pd.to_datetime(cell, format="mixed", errors="coerce"))


def _header(head: pd.DataFrame, path: Path) -> tuple[int, list[str]]:
    """The rows that precede the values, and the names in the fullest of them. Titles and units are passed over."""
    rows = [[cell if isinstance(cell, str) else "" for cell in row] for row in head.to_numpy().tolist()]
    late = [row for row in rows[len(rows) // 2 :] if any(row)]
    guide = next((i for i in range(head.shape[1]) if 2 * sum(_is_value(row[i]) for row in late) > len(late)), None)
    if guide is None:
        found = f"it holds {' | '.join(late[0])[:60]!r}" if late else "it is empty"
        raise UserError(f"{path} has no column of numbers or dates: {found}; mend it, or set data.delimiter")
    numbered = [str(number) for number in range(head.shape[1])]

    def holds_values(row: list[str]) -> bool:
        if row[guide]:
            return _is_value(row[guide])
        return any(row) and all(_is_value(cell) for cell in row if cell)

    start = next(number for number, row in enumerate(rows) if holds_values(row))
    if start == 0 and len(numbered) > 1 and rows[0] in (numbered, ["", *numbered[:-1]]):  # pandas' default names
        start = 1
    above = reversed(rows[:start])
    names = max(above, key=lambda row: len(set(row) - {""}), default=[""] * len(numbered))
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}; rename one")
    return start, names


def _decimal_mark(database: duckdb.DuckDBPyConnection, where: str, path: Path) -> str:
    """The one convention under which the numbers make sense."""
    point, comma = (f"regexp_full_match(cell, '{pattern}')" for pattern in _NUMBER.values())

    def example(test: str) -> str | None:
        found = database.sql(f"select cell from cells where {where} and {test} limit 1").fetchall()
        return found[0][0] if found else None

    if not (doubtful := example(f"contains(cell, ',') and ({point} or {comma})")):
        return "point"
    only_point = example(f"{point} and not {comma}")
    if bool(only_point) != bool(example(f"{comma} and not {point}")):
        return "point" if only_point else "comma"
    raise UserError(f"in {path}, the comma of {doubtful!r} may mark decimals or not; set data.decimal=comma or point")


def _as_number(mark: str) -> str:
    """SQL for a cell's number, which is null where it is none."""
    grouping, decimal = (".", ",") if mark == "comma" else (",", ".")
    return (
        f"case when not contains(cell, '{grouping}') or regexp_full_match(cell, '{_NUMBER[mark]}') "
        f"then try_cast(replace(replace(cell, '{grouping}', ''), '{decimal}', '.') as double) end"
    )
