"""Plots of a run. Each draws on `ax`, or on a new figure, and returns the axes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from lstnet_pl.models.forecaster import BASELINES
from lstnet_pl.runs.directory import RunDirectory

# Names come from the user's file, where a dollar sign is no formula.
_TEXT: dict[str, Any] = {"parse_math": False}


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(8, 3.6), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_history(run: Any, ax: Axes | None = None) -> Axes:
    """The training loss and the validation score, by epoch."""
    ax, history = axes(ax), run.history
    for name in history.columns.intersection(["train/loss", "val/rse", "val/accuracy"]):
        ax.plot(history["epoch"] + 1, history[name], marker=".", label=name)
    ax.set(xlabel="epoch", title="Training")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def plot_forecast(run: Any, ax: Axes | None = None) -> Axes:
    """Forecast against truth over the last test targets, in the cell that varies most."""
    ax, details, layout = axes(ax), run.details, run.problem.layout
    times, forecast = run.problem.timeline.labels(details["frames"]), details["forecast"]
    if isinstance(times, pd.DatetimeIndex):
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif times.dtype == object:  # Matplotlib knows no other calendar.
        times = [date.year + (date.dayofyr - 1 + date.hour / 24) / 366 for date in times]
    for lower, label in [(3, "95% interval"), (1, "80% interval")] if forecast.shape[1] > 1 else []:
        ax.fill_between(
            times, *forecast[:, lower : lower + 2].T, color="C0", alpha=0.36 - 0.07 * lower, lw=0, label=label
        )
    ax.plot(times, details["truth"], color="black", lw=1, label="truth")
    ax.plot(times, forecast[:, 0], color="C0", lw=1.2, label="forecast")
    coords, place = layout.coordinates(), zip(layout.sizes, np.unravel_index(details["cell"], layout.grid))
    labels = [(dim, coords[dim].values[i] if dim in coords else i) for dim, i in place]
    where = "".join(
        f", {dim} {label:g}" if isinstance(label, np.floating) else f", {dim} {label}" for dim, label in labels
    )
    ax.set_title(f"Lead {run.problem.horizon}{where}", pad=22, **_TEXT)
    ax.set_ylabel(_quantity(layout, layout.variable_of_cells()[details["cell"]]), **_TEXT)
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 0.97))
    return ax


def plot_error_map(run: Any, ax: Axes | None = None) -> Axes:
    """The test RMSE of each cell of the first variable, over the grid's two longest dimensions."""
    ax, layout = axes(ax), run.problem.layout
    errors = np.ma.masked_invalid(run.details["cell_rmse"].reshape(-1, *layout.dims.values())[0])
    longest = sorted((dim for dim, size in layout.dims.items() if size > 1), key=lambda dim: -layout.dims[dim])[:2]
    dims, coords = [dim for dim in layout.dims if dim in longest], layout.coordinates()
    errors = np.ma.sqrt((errors**2).mean(tuple(axis for axis, dim in enumerate(layout.dims) if dim not in dims)))
    ticks = [coords[dim].values if dim in coords else np.arange(layout.dims[dim]) for dim in dims]
    label = f"RMSE of {_quantity(layout, 0)}"
    if len(dims) == 2:
        ordered = [
            t if t.dtype.kind in "iuf" and abs(np.sign(np.diff(t)).sum()) == len(t) - 1 else np.arange(len(t))
            for t in ticks
        ]
        mesh = ax.pcolormesh(ordered[1], ordered[0], errors, cmap="magma_r")
        ax.figure.colorbar(mesh, ax=ax).set_label(label, **_TEXT)
    else:
        heights = np.ma.filled(errors, np.nan).ravel()
        ax.stairs(heights, np.arange(len(heights) + 1) - 0.5, fill=True)
        if dims and len(heights) <= 24:
            ax.set_xticks(range(len(heights)), map(str, ticks[0]), rotation=30, **_TEXT)
    ax.set_xlabel(dims[-1] if dims else "", **_TEXT)
    ax.set_ylabel(dims[0] if len(dims) == 2 else label, **_TEXT)
    ax.set_title(f"Test error at lead {run.problem.horizon}")
    return ax


def plot_skill(run: Any, ax: Axes | None = None) -> Axes:
    """The test RSE of the model and of the baselines, by lead."""
    ax, details = axes(ax), run.details
    for name in ("model", *BASELINES):
        ax.plot(details["leads"], details[f"rse_{name}"], marker="o", label=name)
    ax.set(xlabel="lead", ylabel="test RSE (lower is better)", ylim=(0, None), title="Skill")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.legend(frameon=False)
    return ax


def plot_confusion(run: Any, ax: Axes | None = None) -> Axes:
    """How the test images of each class were labelled."""
    ax, counts = axes(ax), run.details["confusion"]
    ax.figure.colorbar(ax.imshow(counts / counts.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1), ax=ax)
    if len(counts) <= 24:
        ax.set_xticks(range(len(counts)), run.classes, rotation=45, ha="right", **_TEXT)
        ax.set_yticks(range(len(counts)), run.classes, **_TEXT)
    ax.set(xlabel="the model's label", ylabel="true class", title="Share of each class's test images")
    return ax


def plot_sweep(jobs: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The validation score by epoch of each finished job of `load_sweep`."""
    ax, varied = axes(ax), jobs.columns[: jobs.columns.get_loc("data")]
    for _, job in jobs[jobs["status"] == "done"].iterrows():
        history = pd.read_csv(RunDirectory(Path(job["path"])).history)
        for score in history.columns.intersection(["val/rse", "val/accuracy"]):
            ax.plot(
                history["epoch"] + 1,
                history[score],
                marker=".",
                label=" ".join(f"{n}={job[n]}" for n in varied) or "job",
            )
            ax.set(xlabel="epoch", ylabel=score)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 0 < len(ax.lines) <= 12:
        for text in ax.legend(frameon=False, fontsize="small").get_texts():
            text.set(**_TEXT)
    return ax


def _quantity(layout: Any, variable: int) -> str:
    name, attributes = list(layout.variables.items())[variable]
    return f"{name} ({attributes['units']})" if attributes.get("units") else name
