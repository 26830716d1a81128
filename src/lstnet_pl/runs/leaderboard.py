"""Reading a sweep, and ranking its jobs."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from lstnet_pl.data.writers import as_text
from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing
from lstnet_pl.runs.console import say, show_table
from lstnet_pl.runs.directory import RunDirectory, read_metrics

RECORD = "job.json"
# By task: the score that ranks jobs, always one of validation, and whether higher is better.
OBJECTIVES = {"forecast": ("val/rse", False), "classify": ("val/accuracy", True)}
_FACTS = ["data", "horizon", "status", "reason", "path"]


def _records(folder: Path) -> dict[Path, dict[str, Any]]:
    return {path.parent: json.loads(path.read_text()) for path in folder.glob(f"*/{RECORD}")}


def load_sweep(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A row per job, failed and running ones too: what was varied, its data, status, reason, path and metrics."""
    records = sorted(_records(Path(path).expanduser().resolve()).items(), key=lambda item: item[1]["time"])
    if not records:
        raise UserError(f"{path} holds no job; give the folder of a sweep, such as multirun/DATE")
    settings = pd.DataFrame([record["settings"] for _, record in records]).map(
        lambda v: str(v) if isinstance(v, list | dict) else v
    )
    varied = settings.loc[:, settings.nunique(dropna=False) > 1]
    facts = pd.DataFrame([record | {"path": str(folder)} for folder, record in records])[_FACTS]
    metrics = pd.DataFrame([read_metrics(RunDirectory(folder).metrics) for folder, _ in records])
    return pd.concat([varied, facts, metrics], axis=1)


def leaderboard(jobs: pd.DataFrame) -> pd.DataFrame:
    """Finished jobs, with mean and spread over seeds, ranked by validation within each data set and horizon."""
    varied = [name for name in jobs.columns[: jobs.columns.get_loc("data")] if name not in ("seed", "data.horizon")]
    boards = []
    for objective, higher_is_better in OBJECTIVES.values():
        if objective in jobs:
            done = jobs[(jobs["status"] == "done") & jobs[objective].notna()]
            scores = [objective, objective.replace("val/", "test/")]
            groups = done.groupby(["data", "horizon", *varied], dropna=False)
            board = (
                groups[scores]
                .agg(["mean", "std"])
                .set_axis([f"{s}{part}" for s in scores for part in ("", " ±")], axis=1)
            )
            board = board.assign(seeds=groups.size()).reset_index()
            ranks = board.groupby(["data", "horizon"], dropna=False)[objective].rank(
                "min", ascending=not higher_is_better
            )
            boards.append(board.assign(rank=ranks.astype(int)).sort_values(["data", "horizon", "rank"]))
    return pd.concat(boards, ignore_index=True).dropna(axis=1, how="all") if boards else pd.DataFrame()


def publish(folder: Path, started: float) -> None:
    """Print and save the leaderboard, and raise if a job has failed since `started`."""
    from lstnet_pl.runs.report import write_sweep_report

    if not _records(folder):
        return
    jobs = load_sweep(folder)
    board = leaderboard(jobs)
    with replacing(folder / "leaderboard.csv") as draft:
        board.map(as_text).to_csv(draft, index=False)
    write_sweep_report(folder, jobs, board)
    show_table(list(board), board.astype(object).where(board.notna(), "").to_numpy().tolist())
    say(f"saved in {folder.resolve()}")
    if failed := sum(
        record["status"] == "failed" and record["time"] >= started for record in _records(folder).values()
    ):
        raise UserError(
            f"{failed} of the sweep's jobs failed; mend them, and run it again with hydra.sweep.dir={folder}"
        )
