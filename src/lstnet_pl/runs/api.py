"""Training from Python."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from lstnet_pl.errors import require_choice
from lstnet_pl.runs import commands
from lstnet_pl.runs.networks import Constructor, constructor
from lstnet_pl.runs.run import load_run
from lstnet_pl.runs.settings import compose


def train(
    *overrides: str,
    run_dir: str | os.PathLike[str] | None = None,
    data: Any = None,
    model: Constructor | None = None,
    config_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Train, test, and return the `Run`.

    Args:
        overrides: As on the command line.
        run_dir: Where the run goes; by default a new folder under runs/.
        data: An array (time first), DataArray, Dataset or DataFrame, in place of `data.path`.
        model: A class of your own, in place of the built-in network. It gets `grid` and `window` if it names them.
        config_dir: A folder of your own experiments and models, as with `--config-dir`.
    """
    request = compose(overrides, config_dir)
    require_choice("command", request.settings["command"], ["train"])
    if run_dir is not None:
        request = replace(request, run_dir=Path(run_dir).expanduser())
    if model is not None:
        asked = {key: value for key, value in request.settings["model"].items() if f"model.{key}" in request.asked}
        request.settings["model"] = {"name": f"own:{getattr(model, '__name__', 'model')}"} | asked
    directory = commands.train(request, data, model)
    own = constructor(request.settings["model"], None) if "_target_" in request.settings["model"] else model
    return load_run(directory.path, model=own, data=data)
