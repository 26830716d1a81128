"""The `train` and `test` commands, for any task."""

from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.files import replacing
from lstnet_pl.runs import checkpoints, networks
from lstnet_pl.runs.console import say
from lstnet_pl.runs.directory import RunDirectory, versions, write_metrics
from lstnet_pl.runs.forecast_job import ForecastJob
from lstnet_pl.runs.image_job import ImageJob
from lstnet_pl.runs.keeper import Keeper
from lstnet_pl.runs.networks import Constructor
from lstnet_pl.runs.progress import ProgressBar
from lstnet_pl.runs.report import write_report
from lstnet_pl.runs.run import load_run
from lstnet_pl.runs.settings import Settings
from lstnet_pl.runs.trainers import make_trainer, tamed_lightning
from lstnet_pl.tasks.averaging import AveragedWeights

_JOBS: dict[str, type[ForecastJob | ImageJob]] = {"forecast": ForecastJob, "classify": ImageJob}


def fit(
    settings: Settings, directory: RunDirectory, source: Any = None, own: Constructor | None = None
) -> RunDirectory:
    """Train or resume, test the best checkpoint, and fill the run directory."""
    resumed, patience = settings["ckpt_path"], settings["early_stopping"]["patience"]
    require_count("seed", settings["seed"], least=0)
    require_count("trainer.max_epochs", settings["trainer"]["max_epochs"])
    if patience is not None:
        require_count("early_stopping.patience", patience)
    torch.manual_seed(settings["seed"])
    earlier = checkpoints.load(resumed) if resumed else None
    job = _JOBS[settings["task"]](settings, source, own, earlier and earlier[checkpoints.ENTRY]["problem"])
    if job.changed:
        raise UserError(f"the data has changed since {resumed} was trained; start a new run from it with init_from")
    if settings["trainer"]["precision"] in ("64-true", "64", 64):
        job.model.double()  # Lightning would do so only after a resume has rounded the weights.
    if earlier:
        checkpoints.restore(job.model, earlier)
    elif settings["init_from"]:
        donor = checkpoints.load(checkpoints.locate(settings["init_from"]))
        unmatched = checkpoints.borrow(job.model, donor, job.transferable)
        say(f"weights that did not match: {', '.join(unmatched) or 'none'}")
    del earlier

    entry = {"format": checkpoints.FORMAT, "settings": settings, "problem": job.stored(), "versions": versions()}
    keeper = Keeper(directory, entry, patience, bool(resumed))
    callbacks: list[pl.Callback] = [keeper]
    callbacks += [ProgressBar()] if settings["trainer"]["enable_progress_bar"] else []
    callbacks += [AveragedWeights(span)] if (span := settings["optimizer"]["average"]) else []
    with tamed_lightning():
        trainer = make_trainer(settings, callbacks, directory.path)
        job.describe()
        trainer.fit(job.task, datamodule=job.data, ckpt_path=resumed, weights_only=True)
        directory, trainer.optimizers = keeper.directory, []
        best = checkpoints.load(checkpoints.locate(directory.path))["state_dict"] if trainer.is_global_zero else {}
        job.task.load_state_dict(trainer.strategy.broadcast(best))
        metrics = _score(job, trainer, "val") | _score(job, trainer, "test")
    if trainer.is_global_zero:
        with replacing(directory.details) as draft:
            np.savez(draft, allow_pickle=False, **job.task.details)
        write_metrics(metrics, directory.metrics)
        write_report(load_run(directory.path, model=networks.constructor(settings["model"], own)))
    job.show(metrics)
    say(f"saved in {directory.path}")
    return directory


def test(settings: Settings, checkpoint: checkpoints.Checkpoint) -> dict[str, float]:
    """Score a checkpoint on the test split."""
    job = _JOBS[settings["task"]](settings, None, None, checkpoint[checkpoints.ENTRY]["problem"])
    checkpoints.restore(job.model, checkpoint)
    if job.changed:
        say("the data has changed since training; only what the model has not seen is scored")
    with tamed_lightning():
        trainer = make_trainer(settings, [], None)
        metrics = _score(job, trainer, "test")
    if settings["out"] and trainer.is_global_zero:
        write_metrics(metrics, Path(settings["out"]))
    job.show(metrics)
    return metrics


def _score(job: Any, trainer: pl.Trainer, split: str) -> dict[str, float]:
    job.task.tested = getattr(job.data, split)
    trainer.test(job.task, job.data.in_order(job.task.tested), verbose=False)
    return {f"{split}/{name}": value for name, value in job.task.scores.items()}
