"""The settings that say how to read a file."""

from dataclasses import dataclass
from typing import Any

from lstnet_pl.errors import require_choice

TIME_NAMES = {"time", "times", "t", "date", "datetime", "timestamp", "ds", "step", "year", "month", "day", "hour"}


@dataclass(frozen=True)
class Reading:
    """Each is the `data.*` setting of the same name; conf/config.yaml explains them."""

    time: str | int | None = None
    keys: list[str] | None = None
    delimiter: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    decimal: str | None = None
    timezone: str | None = None
    duplicates: str = "refuse"
    resample: str | float | None = None

    def __post_init__(self) -> None:
        require_choice("data.duplicates", self.duplicates, ["refuse", "first", "last", "mean"])
        require_choice("data.decimal", self.decimal, [None, "point", "comma"])


def listed(value: Any) -> list[Any]:
    """A setting that may be nothing, one thing or a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
