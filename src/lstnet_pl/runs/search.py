"""An Optuna search over settings, for the best validation score.

Hydra's own plugin needs `optuna<3`. The sampler is seeded, so a search that is run again proposes the same trials,
finds them done, and goes on from there.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.runs.console import quiet
from lstnet_pl.runs.leaderboard import OBJECTIVES, publish
from lstnet_pl.runs.settings import Request, compose
from lstnet_pl.runs.sweep_job import run_job


def search(request: Request, overrides: Sequence[str], config_dir: str | os.PathLike[str] | None, folder: Path) -> None:
    try:
        import optuna
    except ImportError as error:
        raise UserError(
            "a search needs the sweeps extra; run pip install '.[sweeps]' in the project's folder"
        ) from error
    settings, started = request.settings["search"], time.time()
    require_count("search.trials", settings["trials"])
    objective, higher_is_better = OBJECTIVES[request.settings["task"]]
    space = {name: values for name, values in settings["space"].items() if name not in request.asked}
    with quiet("optuna"):
        sampler = optuna.samplers.TPESampler(seed=request.settings["seed"])
        study = optuna.create_study(sampler=sampler, direction="maximize" if higher_is_better else "minimize")
        for _ in range(settings["trials"]):
            trial = study.ask()
            chosen = [f"{name}={_suggest(trial, name, values)}" for name, values in space.items()]
            metrics = run_job(compose([*overrides, *chosen], config_dir), folder)
            study.tell(
                trial, metrics[objective] if metrics else None, None if metrics else optuna.trial.TrialState.FAIL
            )
    publish(folder, started)


def _suggest(trial: Any, name: str, values: Any) -> Any:
    """`values` is a list of choices, or `low`, `high` and perhaps `log`."""
    if isinstance(values, list):
        return trial.suggest_categorical(name, values)
    if isinstance(values["low"], int) and isinstance(values["high"], int):
        return trial.suggest_int(name, **values)
    return f"{trial.suggest_float(name, **values):.3g}"
