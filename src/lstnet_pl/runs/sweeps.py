"""Hydra's own front end, which serves `--multirun` and its other flags."""

import os
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from lstnet_pl.runs.settings import Request, conf_folder, plain_errors


class SweepFolder(Callback):
    """Notes where a sweep lies."""

    folder: Path | None = None

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        SweepFolder.folder = Path(config.hydra.sweep.dir)


def through_hydra(argv: list[str]) -> None:
    started, SweepFolder.folder = time.time(), None
    with (
        mock.patch.object(sys, "argv", ["lstnet_pl", *argv]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        # One of Hydra 1.3's help texts is no string, which argparse refuses.
        mock.patch("argparse.ArgumentParser._check_help", create=True),
        plain_errors(),
    ):
        hydra.main(str(conf_folder()), "config", "1.3")(_job)()
    if SweepFolder.folder is not None:
        from lstnet_pl.runs.leaderboard import publish

        publish(SweepFolder.folder, started)


def _job(config: DictConfig) -> None:
    from lstnet_pl.runs.commands import execute
    from lstnet_pl.runs.sweep_job import run_job

    state = HydraConfig.get()
    request = Request.of(config, state.overrides.task, Path(state.run.dir) if state.run.dir else None)
    if state.mode != RunMode.MULTIRUN or request.settings["command"] != "train" or request.settings["ckpt_path"]:
        execute(request)
        return
    if "BasicLauncher" not in state.launcher._target_:  # Several bars would fight over one terminal.
        request.settings["trainer"]["enable_progress_bar"] = False
    run_job(request, Path(state.sweep.dir))
