"""A trained run."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from lstnet_pl.errors import UserError
from lstnet_pl.runs import checkpoints
from lstnet_pl.runs.directory import RunDirectory, read_metrics
from lstnet_pl.runs.networks import Constructor, whole_model
from lstnet_pl.runs.settings import Settings, inert

type PathLike = str | os.PathLike[str]


class Config(dict[str, Any]):
    """Settings, read by key or as attributes. Unlike OmegaConf, it never evaluates what a stored string says."""

    def __init__(self, settings: Settings) -> None:
        super().__init__({key: Config(value) if isinstance(value, dict) else value for key, value in settings.items()})

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Run:
    """What `train` and `load_run` return.

    Attributes:
        path: The run directory, or the folder of a checkpoint that lies outside one.
        config: The settings.
        metrics: The contents of metrics.json; empty until the run has finished.
        model: The torch module, on the CPU and in evaluation mode.
    """

    model: nn.Module

    def __init__(
        self, checkpoint: checkpoints.Checkpoint, path: Path, settings: Settings, own: Constructor | None, data: Any
    ) -> None:
        self.directory = RunDirectory.holding(path)
        self.path = self.directory.path if self.directory else path.parent
        self.checkpoint_path, self.config = path, Config(settings)
        self.metrics = read_metrics(self.directory.metrics) if self.directory else {}
        self.versions: dict[str, str] = checkpoint[checkpoints.ENTRY]["versions"]
        self.stored: dict[str, Any] = checkpoint[checkpoints.ENTRY]["problem"]
        self._history, self._data = checkpoint["callbacks"]["Keeper"]["history"], data
        with torch.random.fork_rng(devices=[]):  # Building a network draws weights.
            self.model = whole_model(settings, self.stored, own).eval()
        checkpoints.restore(self.model, checkpoint)

    @property
    def history(self) -> pd.DataFrame:
        """A row per epoch."""
        if self.directory and self.directory.history.exists():
            return pd.read_csv(self.directory.history)
        return pd.DataFrame(self._history)

    @property
    def details(self) -> dict[str, np.ndarray]:
        """The arrays behind the plots."""
        if not (self.directory and self.directory.details.exists()):
            raise UserError(f"{self.path} holds no test results; resume the run to finish it")
        with np.load(self.directory.details) as arrays:
            return dict(arrays)

    def plots(self) -> dict[str, Any]:
        """The functions that draw this kind of run, by name."""
        raise NotImplementedError

    def predict(self, source: Any, out: PathLike) -> Any:
        """What `command=predict` does."""
        raise NotImplementedError

    def export(self, out: PathLike) -> None:
        """Write the model as packed bits (.safetensors) or as a graph (.onnx)."""
        from lstnet_pl.runs.exporting import export

        export(self, Path(out))

    def example(self) -> tuple[Any, ...]:
        """Arguments that the model takes, for a batch of two."""
        raise NotImplementedError

    def signature(self) -> dict[str, list[str]]:
        """The names of an exported graph's inputs and outputs."""
        raise NotImplementedError

    def __repr__(self) -> str:
        scores = "".join(
            f", {name}={self.metrics[name]:.4g}" for name in ("test/rse", "test/accuracy") if name in self.metrics
        )
        return f"Run({str(self.path)!r}{scores})"

    def _repr_html_(self) -> str:
        from lstnet_pl.runs.report import summary

        return summary(self)


def load_run(path: PathLike, model: Constructor | None = None, data: Any = None) -> Any:
    """Open a run directory, with its best checkpoint, or a single checkpoint, as a `Run`.

    Args:
        model: The network's class, where it is your own.
        data: The array that trained the run, where it came from no file and `backtest` is wanted.
    """
    found = checkpoints.locate(path)
    checkpoint = checkpoints.load(found)
    return from_checkpoint(checkpoint, found, inert(checkpoint[checkpoints.ENTRY]["settings"]), model, data)


def from_checkpoint(
    checkpoint: checkpoints.Checkpoint, path: Path, settings: Settings, own: Constructor | None = None, data: Any = None
) -> Run:
    from lstnet_pl.runs.forecast_run import ForecastRun
    from lstnet_pl.runs.image_run import ImageRun

    return {"forecast": ForecastRun, "classify": ImageRun}[settings["task"]](checkpoint, path, settings, own, data)
