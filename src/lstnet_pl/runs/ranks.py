"""Starting the processes of a DDP job from its resolved settings.

Lightning would run the command line again for each, which repeats a sweep and cannot work from a notebook.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
import torch

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.files import replacing
from lstnet_pl.runs.settings import Settings


def launched() -> bool:
    """Whether this process is one of several that torchrun, SLURM or `across_ranks` started."""
    by_slurm = "SLURM_PROCID" in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    return by_slurm or ("LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1)


def process_count(settings: Settings) -> tuple[int, int]:
    """Processes per node, and nodes. Left at one, they are what the launcher started."""
    devices, nodes = settings["trainer"]["devices"], settings["trainer"]["num_nodes"]
    devices = (
        len(devices)
        if isinstance(devices, list)
        else max(torch.cuda.device_count(), 1)
        if devices in ("auto", -1)
        else devices
    )
    require_count("trainer.devices", devices)
    require_count("trainer.num_nodes", nodes)
    if not launched():
        if nodes > 1:
            raise UserError(f"trainer.num_nodes={nodes} needs a launcher; start each node with torchrun or srun")
        return devices, 1
    world = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_STEP_NUM_TASKS"])
    local = int(os.environ.get("LOCAL_WORLD_SIZE") or world // int(os.environ.get("SLURM_STEP_NUM_NODES", 1)))
    if devices not in (1, local) or nodes not in (1, world // local):
        raise UserError(
            f"trainer.devices={devices} on {nodes} nodes, but {local} on {world // local} were started; make them agree"
        )
    return local, world // local


def across_ranks(settings: Settings, call: Callable[[], Any]) -> Any:
    """Make the call here, or in `trainer.devices` new processes, and give the first one's result."""
    count = process_count(settings)[0]
    if count == 1 or launched():
        return call()
    if settings["strategy"]["name"] not in ("auto", "ddp"):
        raise UserError(
            f"strategy={settings['strategy']['name']} runs in one process, not {count}; use strategy.devices"
        )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "WORLD_SIZE": count,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_RANK": 0,
    }
    shared |= {"TORCHELASTIC_RUN_ID": "lstnet_pl", "OMP_NUM_THREADS": max(1, torch.get_num_threads() // count)}
    shared["PYTHONPATH"] = os.pathsep.join(sys.path)
    with TemporaryDirectory() as name:
        folder, ranks = Path(name), []
        (folder / "call").write_bytes(cloudpickle.dumps(call))
        try:
            for rank in range(count):
                environment = os.environ | {
                    key: str(value) for key, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()
                }
                ranks.append(
                    subprocess.Popen(
                        [sys.executable, "-m", __name__, name],
                        stdin=subprocess.PIPE,
                        env=environment,
                        start_new_session=True,
                    )
                )
            while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                time.sleep(0.05)
        finally:  # Checkpoints are written whole or not at all, so a kill loses no more than the current epoch.
            for process in ranks:
                process.kill()
                process.communicate()
        if not any(codes):
            return pickle.loads((folder / "result").read_bytes())
        failures = sorted(folder.glob("error*"), key=lambda path: path.stat().st_mtime_ns)
        killed = [rank for rank, code in enumerate(codes) if code and not (folder / f"error{rank}").exists()]
        if killed or not failures:
            raise UserError(
                f"rank {killed[0]} died with status {codes[killed[0]]}; resume with ckpt_path=RUN/checkpoints/last.ckpt"
            )
        kind, text = pickle.loads(failures[0].read_bytes())
        raise kind(text)


def _serve(folder: Path) -> None:
    def outlive_nobody() -> None:
        os.read(sys.stdin.fileno(), 1)  # The pipe closes when the parent dies.
        os._exit(1)

    threading.Thread(target=outlive_nobody, daemon=True).start()
    rank, status = os.environ["RANK"], 0
    try:
        result = pickle.loads((folder / "call").read_bytes())()
        if rank == "0":
            (folder / "result").write_bytes(pickle.dumps(result))
    except Exception as error:
        report = (
            (UserError, str(error))
            if isinstance(error, UserError)
            else (RuntimeError, f"rank {rank} failed:\n{traceback.format_exc()}")
        )
        with replacing(folder / f"error{rank}") as draft:
            draft.write_bytes(pickle.dumps(report))
        status = 1
    sys.stdout.flush()
    os._exit(status)  # A process group's destructor may wait for a rank that is gone.


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
