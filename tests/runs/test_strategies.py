import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.testing import assert_close

from lstnet_pl import load_run, train
from lstnet_pl.runs.directory import read_metrics

STRATEGIES = {
    "auto": ["strategy=auto", "trainer.devices=1"],
    "pipeline": ["strategy=pipeline", "trainer.devices=1", "strategy.devices=[cpu:0,cpu:1,cpu:2]"],
    "replicate": ["strategy=replicate", "trainer.devices=1", "strategy.devices=[cpu:0,cpu:1,cpu:2]"],
    "streams": ["strategy=streams", "trainer.devices=1", "strategy.chunk=4", "strategy.max_streams=2"],
    "ddp": ["strategy=ddp", "trainer.devices=2"],
}
PIPELINES_IN_RANKS = ["trainer.devices=2", "strategy.devices=[[cpu:0,cpu:1],[cpu:2]]"]
EXACT = "trainer.precision=64-true", "model.dropout=0", "optimizer.schedule=constant"
# The last batch of each holds one window, which leaves a rank or a replica with none.
MODELS = {
    "forecast": ("forecast", "data.batch_size=23"),
    "paper": ("paper", "data.batch_size=33"),
    "lstnet3d": ("paper", "data.batch_size=33", "model.conv=dense"),
}


def assert_same_run(run, expected):
    assert_close(*(torch.load(r.directory.last)["state_dict"] for r in (run, expected)), rtol=1e-9, atol=1e-9)
    assert run.metrics == pytest.approx(expected.metrics, rel=1e-7)
    assert list(run.history["train/loss"]) == pytest.approx(list(expected.history["train/loss"]), rel=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_every_strategy_trains_and_scores_as_one_device_does(fit, gappy, model):
    kind, *settings = MODELS[model]
    expected = fit(gappy, *EXACT, *settings, kind=kind)
    for name, strategy in list(STRATEGIES.items())[1:]:
        strategy = PIPELINES_IN_RANKS if (name, model) == ("ddp", "paper") else strategy
        assert_same_run(fit(gappy, *EXACT, *settings, *strategy, kind=kind), expected)


def test_a_checkpoint_of_any_strategy_resumes_under_any_other(fit, gappy, tmp_path):
    expected = fit(gappy, *EXACT, kind="paper")
    halves = {
        name: fit(gappy, *EXACT, *strategy, "trainer.max_epochs=1", kind="paper")
        for name, strategy in STRATEGIES.items()
    }
    for first, second in itertools.permutations(STRATEGIES, 2):
        folder = shutil.copytree(halves[first].path, tmp_path / f"{first}-{second}")
        assert_same_run(train(f"ckpt_path={folder}", *STRATEGIES[second], "trainer.max_epochs=2", data=gappy), expected)


def test_a_classifier_trains_under_each_strategy_and_tests_alike(fit, pictures, cli):
    one = fit(pictures, "trainer.precision=64-true", "model.dropout=0", kind="classify")
    piped = fit(
        pictures,
        "trainer.precision=64-true",
        "model.dropout=0",
        *STRATEGIES["pipeline"],
        "strategy.micro_batches=1",
        kind="classify",
    )
    assert_same_run(piped, one)
    for name in ("replicate", "ddp"):
        run = fit(pictures, *STRATEGIES[name], "data.batch_size=5", kind="classify")  # The last test batch has one.
        assert cli("command=test", f"ckpt_path={run.path}", "out=one.json")[0] == 0
        assert read_metrics(Path("one.json")) == pytest.approx(
            {k: v for k, v in run.metrics.items() if "test" in k}, rel=1e-5
        )
    assert "has none" in cli("+experiment=classify", f"data.path={pictures}", "strategy=streams")[2]


def test_placement_by_hand_or_by_cost_is_printed_and_a_step_is_traced(fit, field, capsys):
    fit(field, "strategy=pipeline", "strategy.placement.conv=cpu:3", "strategy.placement.head=cpu:1")
    assert "cpu:3: conv, gru, readout, features (" in capsys.readouterr().out
    fit(field, *STRATEGIES["pipeline"], "strategy.balance=true")
    assert capsys.readouterr().out.count("bytes of weights") > 1
    assert "backward gru 1" in (fit(field, *STRATEGIES["streams"], "strategy.trace=t.json").path / "t.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("strategy=pipeline strategy.devices=[cuda:99]", "no device cuda:99"),
        ("strategy=replicate strategy.devices=[cpu,floppy]", "floppy"),
        ("strategy=pipeline strategy.placement.cnv=cpu", "cnv"),
        ("strategy=pipeline trainer.devices=2", "one process"),
        ("strategy=streams strategy.max_streams=0", "max_streams=0"),
        ("strategy=ddp trainer.num_nodes=2", "torchrun"),
        ("trainer.devices=2 model.skip=99", "skip=99"),
    ],
)
def test_an_impossible_request_is_refused_before_training(cli, tmp_path, arguments, message):
    code, _, errors = cli("+experiment=lstnet3d", *arguments.split())
    assert (code, errors.count("\n"), message in errors, list(tmp_path.iterdir())) == (1, 1, True, [])


def command(tmp_path, *more):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((120, 3)))
    small = "model.conv_channels=2", "model.hidden=3", "trainer.accelerator=cpu", "early_stopping.patience=null"
    return [
        "-m",
        "lstnet_pl",
        "+experiment=lstnet3d",
        f"data.path={tmp_path}/a.npy",
        *small,
        f"hydra.run.dir={tmp_path}/run",
        *more,
    ]


@pytest.mark.parametrize(
    ("victim", "how"),
    [("job", signal.SIGKILL), ("job", signal.SIGTERM), ("job", signal.SIGINT), ("rank", signal.SIGKILL)],
)
def test_a_signal_ends_the_job_with_an_error_and_the_run_resumes(tmp_path, victim, how):
    arguments = command(tmp_path, "trainer.max_epochs=100000", f"trainer.devices={1 + (victim == 'rank')}")
    restore = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}  # A background shell ignores it.
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **restore
    ) as job:
        try:
            while not (tmp_path / "run/history.csv").exists():
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.05)
            ranks = psutil.Process(job.pid).children()
            (ranks[1] if victim == "rank" else job).send_signal(how)
            assert job.wait(60) != 0
        finally:
            job.kill()
        assert "Traceback" not in job.stderr.read()
    assert not any(rank.is_running() for rank in ranks)
    done = len(torch.load(tmp_path / "run/checkpoints/last.ckpt")["callbacks"]["Keeper"]["history"])
    run = train(f"ckpt_path={tmp_path}/run", f"trainer.max_epochs={done + 1}", "trainer.devices=1")
    assert list(run.history["epoch"]) == list(range(done + 1))


def test_two_nodes_under_torchrun_share_one_run(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    settings = command(tmp_path, "trainer.max_epochs=2", *EXACT)
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={rank}", *settings, "strategy=ddp"], env=loopback) for rank in (0, 1)
    ]
    try:
        assert [node.wait(180) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert_same_run(load_run(tmp_path / "run"), train(*settings[2:], run_dir=tmp_path / "one"))
