import json
import os
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from torch.testing import assert_close

from lstnet_pl import UserError, load_run, train


class Mishap(pl.Callback):
    """In one epoch, presses Ctrl-C, or spoils the weights by a factor."""

    def __init__(self, epoch, factor=None):
        self.epoch, self.factor = epoch, factor

    def on_train_batch_start(self, trainer, task, batch, index):
        if (trainer.current_epoch, index) == (self.epoch, 1):
            if self.factor is None:
                raise KeyboardInterrupt
            for weight in task.parameters():
                weight.data *= float(self.factor)


def mishap(**arguments):
    settings = {"_target_": f"{__name__}.Mishap"} | arguments
    return [f"+callbacks.mishap.{key}={value}" for key, value in settings.items()]


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.mark.report
def test_a_run_directory_holds_what_the_design_lists(fit, field):
    run = fit(field)
    names = {str(path.relative_to(run.path)) for path in run.path.rglob("*") if path.is_file()}
    listed = {
        "config.yaml",
        "metrics.json",
        "history.csv",
        "checkpoints/best.ckpt",
        "checkpoints/last.ckpt",
        "report.html",
    }
    assert names == listed | {"details.npz", "forecast.png", "error_map.png", "skill.png", "history.png"}
    assert load_run(run.path).metrics == json.loads((run.path / "metrics.json").read_text())
    assert (list(run.history["epoch"]), run.config.data.horizon) == ([0, 1], 2)


@pytest.mark.parametrize("kind", ["forecast", "paper"])
@pytest.mark.parametrize("epoch", [0, 2])
def test_an_interrupted_run_resumes_to_the_very_same_weights(fit, field, tmp_path, kind, epoch):
    whole = fit(field, "trainer.max_epochs=4", kind=kind)
    with pytest.raises(KeyboardInterrupt):
        fit(field, "trainer.max_epochs=4", *mishap(epoch=epoch), kind=kind, run_dir=tmp_path / "cut")
    resumed = train(f"ckpt_path={tmp_path}/cut/checkpoints/last.ckpt", data=field)
    assert resumed.path == tmp_path / "cut"
    assert_close(weights(resumed.directory.last), weights(whole.directory.last), rtol=0, atol=0)
    assert resumed.metrics == whole.metrics
    assert resumed.history.drop(columns="seconds").equals(whole.history.drop(columns="seconds"))


def test_the_best_epoch_outlasts_worse_ones_and_a_resume(fit, field):
    run = fit(field, "trainer.max_epochs=3", *mishap(epoch=2, factor=30), kind="paper")
    best = run.directory.best.read_bytes()
    assert run.history["val/rse"].argmin() < 2
    assert run.metrics["val/rse"] == pytest.approx(run.history["val/rse"].min())
    resumed = train(f"ckpt_path={run.directory.last}", "trainer.max_epochs=5", data=field)
    assert (len(resumed.history), torch.load(run.directory.last)["epoch"]) == (5, 4)
    assert (run.directory.best.read_bytes(), resumed.metrics) == (best, run.metrics)


def test_resuming_from_the_best_epoch_repeats_the_later_ones(fit, field):
    run = fit(field, "trainer.max_epochs=3", *mishap(epoch=2, factor=30), kind="paper")
    unspoilt = fit(field, "trainer.max_epochs=3", kind="paper")
    assert train(f"ckpt_path={run.directory.best}", data=field).metrics == unspoilt.metrics


def test_early_stopping_counts_epochs_since_the_best_across_a_resume(fit, field):
    run = fit(field, "optimizer.lr=0", "trainer.max_epochs=9", "early_stopping.patience=2", kind="paper")
    assert len(run.history) == 3
    assert len(train(f"ckpt_path={run.directory.last}", data=field).history) == 3
    assert len(train(f"ckpt_path={run.directory.last}", "early_stopping.patience=4", data=field).history) == 5


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(fit, field, tmp_path):
    with pytest.raises(UserError, match="loss became nan in epoch 2"):
        fit(field, *mishap(epoch=1, factor="nan"), run_dir=tmp_path / "run")
    assert load_run(tmp_path / "run/checkpoints/last.ckpt").forecast(field).notnull().all()


def test_a_new_run_refuses_a_used_directory(fit, field):
    run = fit(field)
    with pytest.raises(UserError, match="already holds a run"):
        fit(field, run_dir=run.path)
    assert load_run(run.path).metrics == run.metrics


def test_a_resume_refuses_other_data_and_another_horizon(fit, field):
    resume = f"ckpt_path={fit(field).directory.last}"
    with pytest.raises(UserError, match="data has changed"):
        train(resume, data=field + 1)
    with pytest.raises(UserError, match="data.horizon=5 differs"):
        train(resume, "data.horizon=5", data=field)


def test_init_from_takes_the_matching_weights_and_lists_the_rest(fit, field, capsys):
    donor = fit(field, kind="paper")
    run = fit(field, f"init_from={donor.path}", "model.highway=2", "optimizer.lr=0", kind="paper")
    assert "did not match: network.highway.weight\n" in capsys.readouterr().out
    assert_close(run.model.network.gru.state_dict(), donor.model.network.gru.state_dict())


def test_a_save_that_fails_leaves_the_earlier_checkpoint_whole(fit, field, monkeypatch):
    run = fit(field)
    before = {path: path.read_bytes() for path in run.directory.last.parent.iterdir()}

    def full_disk(checkpoint, file):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch, "save", full_disk)
    with pytest.raises(UserError, match="No space left"):
        train(f"ckpt_path={run.directory.last}", "trainer.max_epochs=3", data=field)
    assert {path: path.read_bytes() for path in run.directory.last.parent.iterdir()} == before


@pytest.mark.parametrize("damage", [lambda b: b[:-200], lambda b: b"", lambda b: b[:9000] + bytes(1500) + b[10500:]])
def test_a_damaged_checkpoint_is_refused(fit, field, damage):
    path = fit(field).directory.best
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match="damaged"):
        load_run(path)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_nothing_in_a_checkpoint_is_run(fit, field, cli):
    field.to_netcdf("field.nc")
    path = fit("field.nc").directory.last
    checkpoint, call = torch.load(path), {"_target_": "os.mkdir", "path": "made"}
    settings = checkpoint["lstnet_pl"]["settings"]
    settings |= {"callbacks": {"a": call}, "logger": call, "name": "${oc.env:NO_SUCH_VARIABLE}"}
    settings["model"]["_target_"], settings["trainer"]["profiler"] = "os.mkdir", call
    torch.save(checkpoint, path)
    assert cli(f"ckpt_path={path}")[0] == cli("command=test", f"ckpt_path={path}")[0] == 0
    torch.save(checkpoint | {"extra": MakesAFolder()}, path)
    assert cli(f"ckpt_path={path}")[0] == 1
    assert not Path("made").exists()


def test_a_later_format_is_refused(fit, field):
    path = fit(field).directory.best
    checkpoint = torch.load(path)
    checkpoint["lstnet_pl"]["format"] = 99
    torch.save(checkpoint, path)
    with pytest.raises(UserError, match="format 99"):
        load_run(path)
