import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from lstnet_pl.runs.plots import plot_error_map, plot_forecast, plot_history, plot_skill

EXAMPLE = Path(__file__).parents[2] / "docs" / "example"


def test_the_documented_model_of_ones_own_trains_and_predicts_in_a_new_process(cli, field, monkeypatch):
    field.to_netcdf("a.nc")
    monkeypatch.syspath_prepend(EXAMPLE)
    own = "--config-dir", EXAMPLE / "conf", "+experiment=mine"
    assert cli(*own, "data.path=a.nc", "model.width=5", "hydra.run.dir=run")[0] == 0
    predict = "command=predict", "ckpt_path=run/checkpoints/best.ckpt", "out=f.nc"
    assert "supply it again" in cli(*predict)[2]
    subprocess.run(
        [sys.executable, "-m", "lstnet_pl", *own, *predict], env=os.environ | {"PYTHONPATH": str(EXAMPLE)}, check=True
    )
    assert_allclose(xr.load_dataarray("f.nc")[0], field[-24], atol=1.5)


def test_a_logger_and_a_callback_are_added_from_the_command_line(fit, field):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monitor = "+callbacks.rate._target_=pytorch_lightning.callbacks.LearningRateMonitor"
    run = fit(field, "logger=tensorboard", monitor, "+trainer.log_every_n_steps=1")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("val/rse")] == pytest.approx(list(run.history["val/rse"]))
    assert any(tag.startswith("lr-") for tag in events.Tags()["scalars"])


def test_training_leaves_the_process_as_it_was(fit, field):
    def state():
        loggers = logging.getLogger(), logging.getLogger("pytorch_lightning")
        handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
        return (
            Path.cwd(),
            [(log.level, list(log.handlers)) for log in loggers],
            handlers,
            torch.are_deterministic_algorithms_enabled(),
        )

    fit(field)
    before = state()
    fit(field, "trainer.deterministic=true")
    assert state() == before


@pytest.mark.parametrize("plot", [plot_error_map, plot_forecast, plot_history, plot_skill])
def test_a_plot_draws_on_the_axes_that_it_is_given(fit, field, plot):
    ax = Figure().subplots()
    assert plot(fit(field), ax) is ax
    assert ax.has_data()


@pytest.mark.parametrize(
    ("kind", "settings"), [("forecast", []), ("paper", []), ("paper", ["model.candidate=relu", "model.layers=2"])]
)
def test_an_onnx_forecaster_takes_raw_history_at_any_batch_size(fit, field, tmp_path, kind, settings):
    field[:, 0, 0] = field[-3:, 1, 1] = np.nan
    run = fit(field, "data.window=8", "data.periods=[6]", *settings, kind=kind)
    run.export(tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    for batch in (1, 3):
        inputs = {
            "history": np.stack([field[: 240 - cut][-run.history_needed :] for cut in range(batch)]),
            "clock": np.arange(batch),
        }
        inputs = {given.name: inputs[given.name] for given in session.get_inputs()}
        expected = run.model(*map(torch.from_numpy, inputs.values())).detach()
        assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mode", ["xnor", "float"])
def test_an_onnx_classifier_agrees_with_the_run(fit, pictures, tmp_path, mode):
    run, x = fit(pictures, f"model.mode={mode}", kind="classify"), torch.rand(3, 3, 32, 32)
    run.export(tmp_path / "a.onnx")
    assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"images": x.numpy()})[0],
        run.model(x).detach(),
        atol=1e-4,
    )
