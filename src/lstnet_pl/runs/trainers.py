"""From settings to a Lightning trainer, with its strategy."""

import inspect
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lstnet_pl.errors import UserError, first_line, require_choice
from lstnet_pl.parallel.devices import chosen
from lstnet_pl.runs.console import quiet, say
from lstnet_pl.runs.keeper import SafeCheckpointIO
from lstnet_pl.runs.ranks import process_count
from lstnet_pl.runs.settings import Settings
from lstnet_pl.strategies.ddp import DDPStrategy
from lstnet_pl.strategies.pipeline import PipelineStrategy
from lstnet_pl.strategies.replicate import ReplicateStrategy
from lstnet_pl.strategies.streams import StreamsStrategy

_STRATEGIES: dict[str, Any] = {"pipeline": PipelineStrategy, "replicate": ReplicateStrategy, "streams": StreamsStrategy}


def make_trainer(settings: Settings, callbacks: list[Any], folder: Path | None) -> pl.Trainer:
    """A trainer that fits in `folder`, or with none, one that only tests."""
    given, (devices, nodes) = settings["trainer"], process_count(settings)
    strategy, kind = _strategy(settings["strategy"], devices * nodes)
    if kind and given["accelerator"] not in ("auto", kind, "gpu" if kind == "cuda" else kind):
        strategy, kind = _on_the_cpu(settings, devices * nodes, kind)
    if given["precision"] in ("16-true", "bf16-true"):
        raise UserError(f"trainer.precision={given['precision']} would round the data and the sums; use bf16-mixed")
    # cuDNN's autotuning picks by the clock, so a deterministic run goes without.
    arguments = {
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "benchmark": not given["deterministic"],
    } | given
    arguments |= {
        # Left to itself Lightning would take Apple's GPU, which lacks the float64 that scores are summed in.
        "accelerator": kind or (chosen(None)[0].type if given["accelerator"] == "auto" else given["accelerator"]),
        "strategy": strategy,
        "devices": given["devices"] if isinstance(given["devices"], list) else devices,
        "num_nodes": nodes,
        "callbacks": callbacks + (_instances(settings["callbacks"].values()) if folder else []),
        "logger": bool(folder and settings["logger"]) and _instances([_placed(settings["logger"], folder)]),
        # One process within a SLURM or torchrun job is no cluster.
        "plugins": [SafeCheckpointIO(), *([LightningEnvironment()] if devices * nodes == 1 else [])],
        "default_root_dir": folder,
        "enable_checkpointing": folder is not None,
        "enable_progress_bar": False,
        "use_distributed_sampler": False,
    }
    if arguments["precision"] == "auto":
        arguments["precision"] = "bf16-mixed" if folder and _has_bfloat16(arguments["accelerator"]) else "32-true"
    if unknown := arguments.keys() - inspect.signature(pl.Trainer).parameters.keys():
        raise UserError(f"trainer.{unknown.pop()} is not an argument of Lightning's Trainer; check its spelling")
    try:
        return pl.Trainer(**arguments)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer.* settings: {first_line(error)}") from error


def _strategy(settings: Settings, processes: int) -> tuple[Any, str | None]:
    """The strategy, and the kind of device that it has settled on, if any."""
    name, options = settings["name"], {key: value for key, value in settings.items() if key != "name"}
    require_choice("strategy.name", name, ["auto", "ddp", *_STRATEGIES])
    make = _STRATEGIES.get(name, DDPStrategy)
    for key in options:
        require_choice(
            "a setting of this strategy", key, set(inspect.signature(make).parameters) - {"report", "lightning"}
        )
    if processes > 1 and make is not DDPStrategy:
        raise UserError(f"strategy={name} runs in one process, not {processes}; list its devices in strategy.devices")
    if processes == 1 and make is DDPStrategy:  # With nothing to synchronise, it is the device or the pipeline alone.
        if options["devices"] is None:
            return "auto", None
        devices, *others = DDPStrategy(options["devices"]).devices or []
        if others:
            raise UserError(
                f"strategy.devices has {len(others) + 1} lists for one process; set trainer.devices to match"
            )
        make = PipelineStrategy if len(devices) > 1 else ReplicateStrategy
        options = (options if len(devices) > 1 else {}) | {"devices": devices}
    strategy = make(**options, **({"report": say} if make in (PipelineStrategy, DDPStrategy) else {}))
    if make is DDPStrategy:
        return strategy, strategy.devices and strategy.devices[0][0].type
    return strategy, strategy.root_device.type


def _on_the_cpu(settings: Settings, processes: int, kind: str) -> tuple[Any, str | None]:
    """`trainer.accelerator=cpu` holds where the strategy names no device itself."""
    accelerator, strategy = settings["trainer"]["accelerator"], settings["strategy"]
    if accelerator != "cpu" or strategy["devices"] or any(strategy.get("placement", {}).values()):
        raise UserError(
            f"trainer.accelerator={accelerator}, but the strategy's devices are {kind}; drop one of the two"
        )
    return _strategy(strategy | {"devices": ["cpu"]}, processes)


def _placed(logger: Settings, folder: Path | None) -> Settings:
    return logger | ({"save_dir": str(folder)} if logger.get("save_dir", "") is None else {})


def _instances(configs: Any) -> list[Any]:
    try:
        return [instantiate(config, _convert_="all") for config in configs]
    except InstantiationException as error:
        raise UserError(
            f"{first_line(error)} {first_line(error.__cause__ or error)}; check it, and what it needs"
        ) from error


def _has_bfloat16(accelerator: str) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


@contextmanager
def tamed_lightning() -> Iterator[None]:
    """Make Lightning safe to call from a program.

    It answers Ctrl-C by exiting and ignoring the signal from then on, and SIGTERM by exiting with success.
    """
    main = threading.current_thread() is threading.main_thread()
    on_interrupt, deterministic = signal.getsignal(signal.SIGINT), torch.are_deterministic_algorithms_enabled()
    autotuning = torch.backends.cudnn.benchmark
    try:
        with quiet("pytorch_lightning", "lightning_fabric"):
            yield
    except SystemExit as error:
        raise KeyboardInterrupt from error
    finally:
        torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.benchmark = autotuning
        if main and on_interrupt is not None:
            signal.signal(signal.SIGINT, on_interrupt)
