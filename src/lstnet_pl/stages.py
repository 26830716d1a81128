"""A model as a list of named stages.

A staged model has `stages`, and its `forward` hands them to its `runner`: `run_stages`, until a strategy replaces it.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn


class Stage(NamedTuple):
    """A submodule, and the names of its arguments: the model's inputs, or the results of earlier stages."""

    name: str
    module: nn.Module
    reads: Sequence[str]


type Runner = Callable[..., Any]
"""Takes the stages and the named inputs, as `run_stages` does."""


def run_stages(stages: Sequence[Stage], **values: Any) -> Any:
    """Run the stages in order on the named inputs, and return the last one's result."""
    for stage in stages:
        values[stage.name] = stage.module(*(values[name] for name in stage.reads))
    return values[stages[-1].name]
