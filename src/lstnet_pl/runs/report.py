"""Self-contained HTML reports. Everything that comes from a file or a setting is escaped."""

import base64
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lstnet_pl.files import replacing
from lstnet_pl.runs.directory import RunDirectory, versions
from lstnet_pl.runs.plots import plot_history, plot_sweep

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 54rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; display: block; overflow-x: auto; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: left }
img { max-width: 100%; margin-top: 1rem }
pre { background: #f5f5f5; padding: 1rem; overflow-x: auto }
"""


def table(frame: pd.DataFrame, **options: Any) -> str:
    return frame.to_html(
        border=0,
        na_rep="",
        float_format=lambda value: f"{value:.4g}" if abs(value) < 1e4 else f"{value:,.0f}",
        **options,
    )


def summary(run: Any) -> str:
    """A run's scores, by split."""
    scores: dict[str, dict[str, float]] = {}
    for key, value in run.metrics.items():
        split, _, name = key.partition("/")
        if "_lead_" not in name:
            scores.setdefault(split, {})[name] = value
    return f"<p><code>{escape(str(run.path))}</code></p>{table(pd.DataFrame(scores))}"


def picture(draw: Callable[[Any], Any], path: Path) -> str:
    """Save a plot as a PNG, and return it as an element that holds its own bytes."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    with replacing(path) as draft, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # A name in another script, or a very long one.
        draw(figure.subplots())
        figure.savefig(draft, dpi=110, pil_kwargs={"compress_level": 2})
    return f'<img alt="{escape(path.stem)}" src="data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}">'


def write_page(path: Path, title: str, sections: Mapping[str, str]) -> None:
    body = "".join(f"<h2>{heading}</h2>{content}" for heading, content in sections.items())
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    with replacing(path) as draft:
        draft.write_text(f'<!doctype html><html lang="en">{head}<h1>{escape(title)}</h1>{body}</html>', "utf-8")


def write_report(run: Any) -> None:
    plots = run.plots() | {"history": plot_history}
    pictures = [picture(partial(plot, run), run.path / f"{name}.png") for name, plot in plots.items()]
    origin = run.versions | {"data (SHA-256)": run.stored["fingerprint"]}
    sections = {
        "Scores": summary(run),
        "Plots": "".join(pictures),
        "Settings": f"<pre>{escape(run.directory.config.read_text('utf-8'))}</pre>",
        "Versions": table(pd.Series(origin).to_frame(), header=False),
    }
    write_page(run.path / "report.html", str(run.config["name"]), sections)


def write_sweep_report(folder: Path, jobs: pd.DataFrame, board: pd.DataFrame) -> None:
    done = [RunDirectory(Path(path)) for path in jobs["path"][jobs["status"] == "done"]]
    shown = [
        name
        for name in jobs
        if "/" not in name or name.endswith(("/rse", "/rse_persistence", "/rse_seasonal", "/accuracy"))
    ]
    sections = {
        "Leaderboard": table(board, index=False),
        "Jobs": table(
            jobs[shown].assign(path=[Path(path).name for path in jobs["path"]]).fillna({"reason": ""}), index=False
        ),
    }
    if done:
        sections["Curves"] = picture(partial(plot_sweep, jobs), folder / "curves.png")
        sections["Settings of the first job"] = f"<pre>{escape(done[0].config.read_text('utf-8'))}</pre>"
    sections["Versions"] = table(pd.Series(versions()).to_frame(), header=False)
    write_page(folder / "report.html", f"Sweep {folder.resolve().name}", sections)
