import gc
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl

from lstnet_pl import load_run, load_sweep

SMALL = "+experiment=lstnet3d data.path=a.npy model.conv_channels=2 model.hidden=3 trainer.max_epochs=2"
SMALL += " hydra.sweep.dir=sweep"


@pytest.fixture
def sweep(cli, fit):
    np.save("a.npy", np.random.default_rng(0).random((80, 3)))
    return lambda *overrides: cli("-m", *SMALL.split(), "trainer.accelerator=cpu", *overrides)


def test_a_failed_job_is_recorded_and_the_others_are_ranked_by_validation(sweep):
    code, out, errors = sweep("model.skip=2,3,99", "seed=0,1", "data.horizon=1,2")
    jobs, board = load_sweep("sweep"), pd.read_csv("sweep/leaderboard.csv")
    assert (code, "4 of the sweep's jobs failed" in errors, "rank" in out) == (1, True, True)
    assert list(jobs)[:3] == ["model.skip", "seed", "data.horizon"]
    assert (
        list(jobs["status"] == "failed")
        == list(jobs["model.skip"] == 99)
        == list(jobs["reason"].str.contains("skip=99", na=False))
    )
    expected = jobs[jobs["status"] == "done"].groupby(["horizon", "model.skip"])["val/rse"].agg(["mean", "std"])
    expected = expected.reset_index().sort_values(["horizon", "mean"])
    np.testing.assert_allclose(board[["horizon", "model.skip", "val/rse", "val/rse ±"]], expected)
    assert list(board["rank"]) == [1, 2, 1, 2]
    assert "skip=99" in Path("sweep/report.html").read_text()
    assert not any(type(thing) is pl.Trainer and "sweep" in thing.default_root_dir for thing in gc.get_objects())


def test_a_sweep_run_again_skips_finished_jobs_and_resumes_broken_ones(sweep):
    sweep("seed=0,1")
    done, broken = (load_run(path) for path in load_sweep("sweep")["path"])
    broken.directory.metrics.unlink()
    written = [run.directory.last.stat().st_mtime_ns for run in (done, broken)]
    code, out, _ = sweep("seed=2,1,0")
    assert (code, out.count("done already"), out.count("epoch 1/2")) == (0, 1, 1)
    assert [run.directory.last.stat().st_mtime_ns for run in (done, broken)] == written
    assert load_run(broken.path).metrics == broken.metrics
    np.save("a.npy", np.load("a.npy") + 1)
    assert "done already" not in sweep("seed=0")[1]


def test_a_job_scores_as_it_would_alone(sweep, cli):
    sweep("seed=0,1")
    cli(*SMALL.split(), "trainer.accelerator=cpu", "seed=1", "hydra.run.dir=alone")
    assert load_run(load_sweep("sweep")["path"][1]).metrics == load_run("alone").metrics


@pytest.mark.parametrize("setting", ["hydra/launcher=joblib", "hydra/launcher=submitit_local", "trainer.devices=2"])
def test_jobs_run_under_each_launcher_and_under_ddp(sweep, setting):
    subprocess.run(
        [sys.executable, "-m", "lstnet_pl", "-m", *SMALL.split(), "trainer.accelerator=cpu", setting, "seed=0,1"],
        check=True,
    )
    jobs = load_sweep("sweep")
    assert (sorted(jobs["seed"]), list(jobs["status"]), jobs["val/rse"].nunique()) == ([0, 1], ["done"] * 2, 2)


def test_a_search_varies_what_is_not_fixed_and_goes_on_where_it_stopped(sweep):
    assert sweep("+search=lstnet", "search.trials=2")[0] == 0
    assert sweep("+search=lstnet", "search.trials=3")[1].count("done already") == 2
    jobs = load_sweep("sweep")
    assert (jobs["optimizer.lr"].nunique(), "model.hidden" in jobs) == (3, False)


@pytest.mark.parametrize(("experiment", "space"), [("forecast", "forecast"), ("classify", "xnornet")])
def test_each_shipped_search_space_suits_its_model(sweep, cli, pictures, experiment, space):
    path = pictures if experiment == "classify" else "a.npy"
    settings = (
        f"+experiment={experiment}",
        f"data.path={path}",
        f"+search={space}",
        "search.trials=1",
        "trainer.max_epochs=1",
    )
    assert cli("-m", *settings, "hydra.sweep.dir=sweep")[0] == 0
    assert json.loads(next(Path("sweep").glob("*/job.json")).read_text())["status"] == "done"
