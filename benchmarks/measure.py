"""What the benchmarks share: their data, a quiet way to train, and their tables."""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from lstnet_pl import train
from lstnet_pl.data.downloads import cache_folder


def real_file(name):
    """A data file that has no download, from the folder LSTNET_PL_DATA."""
    path = cache_folder() / name
    if not path.exists():
        raise SystemExit(f"{path} is missing; docs/benchmarks.md says where it comes from")
    return path


@contextlib.contextmanager
def trained(*overrides, **arguments):
    """A run that prints nothing, in a directory that is removed afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.redirect_stdout(io.StringIO()):
            run = train(*overrides, run_dir=Path(folder), **arguments)
        yield run


def seconds(call, repeats=5, warm_up=1):
    """The median time of a call."""
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
