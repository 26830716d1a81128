"""What a run prints."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numba.core import event
from rich import box
from rich.console import Console
from rich.table import Table


def console() -> Console:
    """Markup is off, since names from the user's file pass through. Of several processes, the first speaks."""
    rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or "0"
    return Console(markup=False, emoji=False, highlight=False, quiet=rank != "0")


def say(line: str) -> None:
    console().print(line, soft_wrap=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row))
    screen = console()
    screen.width = screen.width if screen.is_terminal else 240
    screen.print(table)


class _CompileNotice(event.Listener):
    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and started.data["dispatcher"].py_func.__module__.startswith("lstnet_pl."):
            self.told = True
            say("compiling kernels for this CPU, which takes some seconds and happens once")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@contextmanager
def quiet(*libraries: str) -> Iterator[None]:
    """Hold back the banners and advice of libraries, and leave logging as it was."""
    loggers = [logging.getLogger(name) for name in libraries]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="|".join(libraries))
            yield
    finally:
        for logger, level in zip(loggers, levels):
            logger.setLevel(level)
