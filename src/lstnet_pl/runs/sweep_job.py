"""One job of a sweep. It is known by its resolved settings and the hash of its data, not by its number."""

import gc
import hashlib
import json
import time
import traceback
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lstnet_pl.data.sources import paths_of
from lstnet_pl.errors import UserError, first_line
from lstnet_pl.files import replacing
from lstnet_pl.runs import commands
from lstnet_pl.runs.console import say
from lstnet_pl.runs.directory import RunDirectory, read_metrics
from lstnet_pl.runs.leaderboard import RECORD
from lstnet_pl.runs.settings import Request, Settings


def run_job(request: Request, sweep: Path) -> dict[str, float] | None:
    """Train, resume or skip, and give the metrics. A failure is recorded with its reason, and gives None."""
    settings, data = request.settings, _data_hash(request.settings["data"])
    identity = settings | {"search": None, "trainer": settings["trainer"] | {"enable_progress_bar": None}}
    key = hashlib.sha256(json.dumps([identity, data], sort_keys=True, default=str).encode()).hexdigest()[:10]
    directory = RunDirectory(sweep.resolve() / key)
    asked = {"name": settings["name"]} | {
        name: _lookup(settings, name) for name in request.asked if name.split(".")[0] != "search"
    }
    source = settings["data"]["path"] or settings["data"]["name"]
    facts = {
        "settings": asked,
        "data": f"{Path(str(source)).name} {data[:6]}",
        "horizon": settings["data"].get("horizon"),
    }

    def record(status: str, reason: str | None = None) -> None:
        with replacing(directory.path / RECORD) as draft:
            draft.write_text(
                json.dumps(facts | {"status": status, "reason": reason, "time": time.time()}, indent=2, default=str)
            )

    label = " ".join(f"{name}={value}" for name, value in asked.items())
    if directory.metrics.exists():
        say(f"job {key} is done already: {label}")
    else:
        say(f"job {key}: {label}")
        record("running")
        try:
            if directory.last.exists():
                request = replace(
                    request, settings=settings | {"ckpt_path": str(directory.last)}, asked=["callbacks", "logger"]
                )
            else:
                directory.config.unlink(missing_ok=True)
            commands.train(replace(request, run_dir=directory.path))
        except KeyboardInterrupt:
            record("interrupted")
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}"
            (directory.path / "error.txt").write_text(traceback.format_exc(), "utf-8")
            say(f"job {key} failed: {reason}")
            record("failed", reason)
            return None
        finally:
            gc.collect()  # A trainer and its model refer to each other, and would outlive the job.
    record("done")
    return read_metrics(directory.metrics)


def _lookup(settings: Settings, name: str) -> Any:
    value: Any = settings
    for part in name.split("."):
        value = value.get(part)
    return value.get("name", value) if isinstance(value, dict) else value


def _data_hash(data: Settings) -> str:
    try:
        paths = [path for holder in (data, data.get("covariates") or {}) for path in paths_of(holder.get("path"))]
    except (UserError, AttributeError):  # The job itself says what is wrong.
        paths = []
    files = sorted(file for path in paths for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file())
    digests = [_digest(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return hashlib.sha256(f"{data['name']}{data.get('variable')}{digests}".encode()).hexdigest()


@cache
def _digest(file: Path, *_version: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
