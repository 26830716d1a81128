"""What the benchmarks share: their data, a quiet way to train, and their tables."""

import contextlib
import os
import statistics
import sys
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
def _silence():
    """By descriptor, so that it holds for DDP's processes too."""
    kept = os.dup(1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextlib.contextmanager
def trained(*overrides, **arguments):
    """A run that prints nothing, in a directory that is removed afterwards."""
    with tempfile.TemporaryDirectory() as folder:
        with _silence():
            run = train(*overrides, run_dir=Path(folder), **arguments)
        yield run


def side_by_side(calls, repeats=5, warm_up=1):
    """The median time of each call. They take turns, so that a machine whose speed drifts treats them alike."""
    times = [[] for _ in calls]
    for _ in range(warm_up + repeats):
        for call, own in zip(calls, times):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[warm_up:]) for own in times]


def seconds(call, repeats=5, warm_up=1):
    """The median time of a call."""
    return side_by_side([call], repeats, warm_up)[0]


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
