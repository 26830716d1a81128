"""Carrying out a request. Each command imports only what it needs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lstnet_pl.data.sources import paths_of
from lstnet_pl.errors import UserError, require_choice
from lstnet_pl.runs import checkpoints
from lstnet_pl.runs.console import say
from lstnet_pl.runs.directory import RunDirectory
from lstnet_pl.runs.networks import Constructor
from lstnet_pl.runs.ranks import across_ranks, launched
from lstnet_pl.runs.run import from_checkpoint
from lstnet_pl.runs.settings import Request, Settings

# They shape the weights or what those mean, so a trained model keeps them.
_FIXED = "size", "horizon", "window", "periods", "scaling", "non_negative", "val_share", "test_share"


def execute(request: Request) -> None:
    command = request.settings["command"]
    require_choice("command", command, ["train", "test", "predict", "export"])
    if command == "train":
        train(request)
        return
    if not request.settings["ckpt_path"]:
        raise UserError(f"command={command} needs a model; add ckpt_path=RUN/checkpoints/best.ckpt")
    path = checkpoints.locate(request.settings["ckpt_path"])
    checkpoint = checkpoints.load(path)
    # The devices that trained a model need not be at hand.
    settings = _on_top(replace(request, asked=[*request.asked, "strategy", "trainer"]), checkpoint)
    if settings["out"] is not None:
        settings["out"] = str(Path(str(settings["out"])).expanduser())
    if command == "test":
        from lstnet_pl.runs import training

        if settings["out"] and not settings["out"].endswith(".json"):
            raise UserError(f"out={settings['out']} will hold the metrics; end it in .json")
        across_ranks(settings, partial(training.test, settings, checkpoint))
        return
    if not settings["out"]:
        raise UserError(f"command={command} needs somewhere to write; add out=FILE")
    run = from_checkpoint(checkpoint, path, settings)
    if command == "predict":
        run.predict(settings["data"]["path"], settings["out"])
    else:
        run.export(settings["out"])
    say(f"wrote {settings['out']}")


def train(request: Request, source: Any = None, own: Constructor | None = None) -> RunDirectory:
    settings = request.settings
    if settings["out"] is not None:
        raise UserError(f"out={settings['out']} is for command=test, predict or export; place a run with hydra.run.dir")
    if settings["ckpt_path"]:
        path = checkpoints.locate(settings["ckpt_path"], "last.ckpt")
        settings = _on_top(request, checkpoints.load(path)) | {"ckpt_path": str(path)}
        directory = RunDirectory.holding(path)
        if directory is None or (request.run_dir and request.run_dir.resolve() != directory.path):
            raise UserError(f"ckpt_path={path} resumes a run in its own directory; to start a new one use init_from")
    else:
        directory = RunDirectory(request.run_dir.resolve()) if request.run_dir else RunDirectory.fresh(settings["name"])
        if not launched():  # Of several processes, the first may have claimed it by now.
            directory.require_unused()
        if settings["data"]["path"] is None and settings["data"]["name"] is None and source is None:
            raise UserError("there is no data; give data.path=FILE, or try +experiment=plume (--help lists the others)")
    _anchor(settings["data"], source)
    from lstnet_pl.runs import training

    return across_ranks(settings, partial(training.fit, settings, directory, source, own))


def _anchor(data: Settings, source: Any) -> None:
    """Make the settings name the data from any working directory, and nothing that was not used."""
    if source is not None:
        data["path"], data["name"] = [str(path) for path in paths_of(source)] or None, None
    for holder in (data, data.get("covariates")):
        if isinstance(holder, dict) and holder["path"] is not None:
            names = holder["path"] if isinstance(holder["path"], list) else [holder["path"]]
            paths_of(list(map(str, names)))
            paths = [str(Path(str(name)).expanduser().resolve()) for name in names]
            holder["path"] = paths if len(paths) > 1 else paths[0]


def _on_top(request: Request, checkpoint: checkpoints.Checkpoint) -> Settings:
    stored = checkpoint[checkpoints.ENTRY]["settings"]
    settings = request.over(stored)
    for key in (*_FIXED, *(["split"] if settings["command"] == "train" else [])):
        if (asked := settings["data"].get(key)) != (trained := stored["data"].get(key)):
            raise UserError(f"data.{key}={asked} differs from the checkpoint's {trained}; drop it, or train anew")
    return settings
