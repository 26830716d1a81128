"""Forecast gridded time series with a 3D LSTNet, and train binary networks that run as real bits."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that `--help` does not wait for torch.
_HOMES = {
    "Forecaster": "models.forecaster",
    "LSTNet3D": "models.lstnet",
    "Run": "runs.run",
    "SeasonalLSTNet": "models.seasonal",
    "UserError": "errors",
    "Windows": "windows",
    "load_run": "runs.run",
    "train": "runs.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
