"""Forecast gridded time series with a 3D LSTNet, and train binary networks that run as real bits."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "BinaryConv2d": "layers.binary",
    "BinaryLinear": "layers.binary",
    "Forecaster": "models.forecaster",
    "LSTNet3D": "models.lstnet",
    "DDPStrategy": "strategies.ddp",
    "Pipeline": "parallel.pipeline",
    "PipelineStrategy": "strategies.pipeline",
    "ReplicateStrategy": "strategies.replicate",
    "Replicated": "parallel.replicas",
    "Shards": "parallel.devices",
    "Stack": "parallel.stacks",
    "Stage": "stages",
    "Stepwise": "parallel.cells",
    "StreamsStrategy": "strategies.streams",
    "Run": "runs.run",
    "SeasonalLSTNet": "models.seasonal",
    "UserError": "errors",
    "Windows": "windows",
    "XNORNet": "models.xnornet",
    "binarize": "models.binarize",
    "constrain": "layers.binary",
    "load_packed": "runs.packed_files",
    "load_run": "runs.run",
    "load_sweep": "runs.leaderboard",
    "pack": "models.packing",
    "save_packed": "runs.packed_files",
    "summary": "models.summary",
    "train": "runs.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
