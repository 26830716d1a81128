"""Building a network from its settings."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from hydra.utils import get_object
from torch import nn

from lstnet_pl.errors import UserError, first_line

type Constructor = Callable[..., nn.Module]

# Stored files name a model by a key of this table, never by anything that could be imported.
_BUILT_IN = {"lstnet3d": "LSTNet3D", "seasonal": "SeasonalLSTNet", "xnornet": "XNORNet"}


def constructor(settings: Mapping[str, Any], own: Constructor | None) -> Constructor:
    """The class of `model.*`: the caller's, the one that the caller's own config targets, or a built-in one."""
    if own is not None:
        return own
    if "_target_" in settings:
        try:
            return get_object(settings["_target_"])
        except ImportError as error:
            raise UserError(f"cannot import {settings['_target_']} ({first_line(error)}); check PYTHONPATH") from error
    if settings.get("name") not in _BUILT_IN:
        raise UserError(
            f"the model {settings.get('name')} is not built in; supply it again, with --config-dir and its "
            "model= or +experiment=, or with load_run(path, model=TheClass)"
        )
    return getattr(import_module("lstnet_pl"), _BUILT_IN[settings["name"]])


def classifier(make: Constructor, settings: Mapping[str, Any], problem: Mapping[str, Any]) -> nn.Module:
    return build(
        make,
        settings,
        classes=len(problem["classes"]),
        **{name: problem[name] for name in ("shape", "mean", "deviation")},
    )


def whole_model(settings: Mapping[str, Any], problem: dict[str, Any], own: Constructor | None) -> nn.Module:
    """The module that a stored run describes, with fresh weights."""
    make = constructor(settings["model"], own)
    if settings["task"] == "classify":
        return classifier(make, settings["model"], problem)
    from lstnet_pl.runs.problem import Problem

    return Problem.from_plain(problem).forecaster(settings["model"], make)


def build(make: Constructor, settings: Mapping[str, Any], **facts: Any) -> nn.Module:
    """Call `make` with the settings, and with those facts about the data that it names."""
    signature = inspect.signature(make)
    arguments = {name: value for name, value in settings.items() if name not in ("name", "_target_")}
    arguments |= {name: value for name, value in facts.items() if name in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(f"the model {error}; its settings are {', '.join(signature.parameters)}") from error
    return make(**arguments)
