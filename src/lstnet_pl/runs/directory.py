"""The files of a run directory."""

import csv
import json
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from lstnet_pl.errors import UserError, first_line
from lstnet_pl.files import DRAFT_PREFIX, replacing


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def fresh(cls, name: str) -> "RunDirectory":
        return cls(Path("runs", name, f"{datetime.now():%Y-%m-%d_%H-%M-%S.%f}"[:-3]).resolve())

    @classmethod
    def holding(cls, checkpoint: Path) -> "RunDirectory | None":
        return cls(checkpoint.parents[1]) if checkpoint.parent.name == "checkpoints" else None

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.json"

    @property
    def history(self) -> Path:
        return self.path / "history.csv"

    @property
    def details(self) -> Path:
        """The arrays behind the plots."""
        return self.path / "details.npz"

    def require_unused(self) -> None:
        if self.last.exists() or self.best.exists():
            raise UserError(
                f"{self.path} already holds a run; choose another directory, or resume with ckpt_path={self.last}"
            )
        if self.config.exists():
            raise UserError(f"{self.path} already holds a config.yaml; choose another directory")

    def write_config(self, settings: Mapping[str, Any], claim: bool) -> None:
        """Of two new runs that claim one directory at once, one is refused."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.config.touch(exist_ok=not claim)
        except OSError as error:
            raise UserError(
                f"cannot start a run in {self.path} ({first_line(error)}); choose another directory"
            ) from error
        for leftover in self.path.rglob(f"{DRAFT_PREFIX}*"):  # Of a write that was killed.
            shutil.rmtree(leftover, ignore_errors=True)
        with replacing(self.config) as draft:
            draft.write_text(yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True), "utf-8")

    def write_history(self, rows: Sequence[Mapping[str, float]]) -> None:
        with replacing(self.history) as draft, draft.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(["epoch", *(name for row in rows for name in row)])))
            writer.writeheader()
            writer.writerows(rows)


def versions() -> dict[str, str]:
    """Of the libraries that decide a run's numbers."""
    return {name: version(name) for name in ("lstnet_pl", "torch", "pytorch-lightning", "numba", "numpy", "xarray")}


def write_metrics(metrics: Mapping[str, float], path: Path) -> None:
    """A score that is undefined, such as the RSE of a constant, is null."""
    with replacing(path) as draft:
        draft.write_text(json.dumps({k: v if math.isfinite(v) else None for k, v in metrics.items()}, indent=2) + "\n")


def read_metrics(path: Path) -> dict[str, float]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: math.nan if value is None else value for name, value in stored.items()}
