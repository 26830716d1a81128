"""Seeing what the streams do: as planned, and as they ran."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C._profiler import _ExperimentalConfig

from lstnet_pl.files import replacing
from lstnet_pl.parallel.plan import Plan, timeline


def plot_timeline(plan: Plan, ax: Any = None) -> Any:
    """Streams against time, where every launch takes one unit. An arrow is a wait, and a colour a step."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(9, 2.8), layout="constrained")[1]
    spans, streams = timeline(plan), {launch.task: launch.stream for launch in plan}
    for task, stream, waits, _ in plan:
        start, end = spans[task]
        ax.barh(stream, 0.9 * (end - start), 0.5, left=start, color=f"C{task.step % 10}", alpha=0.45)
        ax.text(start + 0.45, stream, f"{task.op}\n{task.step}", ha="center", va="center", size=7, parse_math=False)
        for other in waits:
            ax.annotate(
                "", (start, stream), (spans[other][1] - 0.1, streams[other]), arrowprops={"arrowstyle": "->", "lw": 0.8}
            )
    ax.set(xlabel="time, in launches", ylabel="stream", yticks=sorted(set(streams.values())))
    ax.invert_yaxis()
    return ax


@contextmanager
def traced(path: str | os.PathLike[str]) -> Iterator[None]:
    """Profile the block on all threads and streams, and write a trace that Perfetto or chrome://tracing opens."""
    with torch.profiler.profile(
        experimental_config=_ExperimentalConfig(profile_all_threads=True), acc_events=True
    ) as profile:
        yield
    with replacing(path) as draft:
        profile.export_chrome_trace(str(draft))
