"""The `train` and `test` commands, for any task."""

import inspect
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from hydra.utils import instantiate
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lstnet_pl.errors import UserError, first_line, require_count
from lstnet_pl.files import replacing
from lstnet_pl.runs import checkpoints, networks
from lstnet_pl.runs.console import quiet, say
from lstnet_pl.runs.directory import RunDirectory, write_metrics
from lstnet_pl.runs.forecast_job import ForecastJob
from lstnet_pl.runs.image_job import ImageJob
from lstnet_pl.runs.keeper import Keeper, SafeCheckpointIO
from lstnet_pl.runs.networks import Constructor
from lstnet_pl.runs.progress import ProgressBar
from lstnet_pl.runs.report import write_report
from lstnet_pl.runs.run import load_run
from lstnet_pl.runs.settings import Settings
from lstnet_pl.tasks.averaging import AveragedWeights

_JOBS = {"forecast": ForecastJob, "classify": ImageJob}
_LIBRARIES = "lstnet_pl", "torch", "pytorch-lightning", "numba", "numpy", "xarray"


def fit(settings: Settings, directory: RunDirectory, source: Any = None, own: Constructor | None = None) -> RunDirectory:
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
    if earlier:
        checkpoints.restore(job.model, earlier)
    elif settings["init_from"]:
        donor = checkpoints.load(checkpoints.locate(settings["init_from"]))
        say(f"weights that did not match: {', '.join(checkpoints.borrow(job.model, donor, job.transferable)) or 'none'}")
    del earlier

    entry = {"format": checkpoints.FORMAT, "settings": settings, "problem": job.stored()}
    entry["versions"] = {name: version(name) for name in _LIBRARIES}
    keeper = Keeper(directory, entry, patience, bool(resumed))
    callbacks = [keeper, *(instantiate(callback) for callback in settings["callbacks"].values())]
    callbacks += [ProgressBar()] if settings["trainer"]["enable_progress_bar"] else []
    callbacks += [AveragedWeights(span)] if (span := settings["optimizer"]["average"]) else []
    with _lightning():
        trainer = _trainer(settings, callbacks, directory.path)
        job.describe()
        trainer.fit(job.task, datamodule=job.data, ckpt_path=resumed, weights_only=True)
        directory, trainer.optimizers = keeper.directory, []
        trainer.strategy.barrier()
        checkpoints.restore(job.model, checkpoints.load(checkpoints.locate(directory.path)))
        metrics = _score(job, trainer, "val") | _score(job, trainer, "test")
    if trainer.is_global_zero:
        with replacing(directory.details) as draft:
            np.savez(draft, **job.task.details)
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
    with _lightning():
        trainer = _trainer(settings, [], None)
        metrics = _score(job, trainer, "test")
    if settings["out"] and trainer.is_global_zero:
        write_metrics(metrics, Path(settings["out"]))
    job.show(metrics)
    return metrics


def _score(job: Any, trainer: pl.Trainer, split: str) -> dict[str, float]:
    job.task.tested = getattr(job.data, split)
    trainer.test(job.task, job.data.in_order(job.task.tested), verbose=False)
    return {f"{split}/{name}": value for name, value in job.task.scores.items()}


def _trainer(settings: Settings, callbacks: list[Any], folder: Path | None) -> pl.Trainer:
    logged = folder is not None and "_target_" in settings["logger"]
    place = {"save_dir": str(folder)} if settings["logger"].get("save_dir", "") is None else {}
    fixed = {
        "callbacks": callbacks,
        "logger": logged and instantiate(settings["logger"], **place),
        "plugins": [SafeCheckpointIO()],
        "default_root_dir": folder,
        "enable_checkpointing": any(isinstance(callback, Keeper) for callback in callbacks),
        "enable_progress_bar": False,
        "use_distributed_sampler": False,
    }
    # cuDNN's autotuning picks by the clock, so a deterministic run goes without.
    usual = {"enable_model_summary": False, "num_sanity_val_steps": 0, "benchmark": not settings["trainer"]["deterministic"]}
    arguments = usual | settings["trainer"] | fixed
    if arguments["precision"] == "auto":
        arguments["precision"] = "bf16-mixed" if folder and _has_bfloat16(arguments["accelerator"]) else "32-true"
    if unknown := arguments.keys() - inspect.signature(pl.Trainer).parameters.keys():
        raise UserError(f"trainer.{unknown.pop()} is not an argument of Lightning's Trainer; check its spelling")
    try:
        return pl.Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer.* settings: {first_line(error)}") from error


def _has_bfloat16(accelerator: str) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def _lightning() -> Iterator[None]:
    """Make Lightning safe to call from a program.

    It answers Ctrl-C by exiting and ignoring the signal from then on, and SIGTERM by exiting with success.
    """
    main = threading.current_thread() is threading.main_thread()
    on_interrupt, deterministic = signal.getsignal(signal.SIGINT), torch.are_deterministic_algorithms_enabled()
    try:
        with quiet("pytorch_lightning", "lightning_fabric"):
            yield
    except SystemExit as error:
        raise KeyboardInterrupt from error
    finally:
        torch.use_deterministic_algorithms(deterministic)
        if main and on_interrupt is not None:
            signal.signal(signal.SIGINT, on_interrupt)
