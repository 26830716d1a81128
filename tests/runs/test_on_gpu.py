"""Whole runs on CUDA, held against the same runs on the CPU."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lstnet_pl import train
from tests.runs.test_strategies import EXACT, MODELS, assert_same_run

pytestmark = pytest.mark.gpu

GPU = "trainer.accelerator=auto"
STRATEGIES = {
    "auto": [],
    "pipeline": ["strategy=pipeline", "strategy.devices=[cuda:0,cuda:0,cuda:0]"],
    "pipeline with the cpu": ["strategy=pipeline", "strategy.devices=[cuda:0,cpu,cuda:0]"],
    "balanced pipeline": ["strategy=pipeline", "strategy.devices=[cpu,cuda:0]", "strategy.balance=true"],
    "replicate": ["strategy=replicate", "strategy.devices=[cuda:0,cuda:0,cuda:0]"],
    "replicate with the cpu": ["strategy=replicate", "strategy.devices=[cuda:0,cpu]"],
    "streams": ["strategy=streams", "strategy.chunk=4", "strategy.max_streams=2"],
}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("model", MODELS)
def test_a_forecaster_trains_and_scores_as_on_the_cpu(fit, gappy, model, strategy):
    kind, *settings = MODELS[model]
    run = fit(gappy, *EXACT, *settings, GPU, *STRATEGIES[strategy], kind=kind)
    assert_same_run(run, fit(gappy, *EXACT, *settings, kind=kind))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("kind", ["forecast", "paper"])
def test_the_cpu_confirms_the_score_of_a_run_in_any_precision(fit, gappy, kind, precision, strategy):
    run = fit(gappy, GPU, f"trainer.precision={precision}", *STRATEGIES[strategy], kind=kind)
    forecast = run.backtest().isel(lead=-1)
    rmse = float(np.sqrt(((forecast - gappy) ** 2).mean()))
    assert run.metrics["test/rmse"] == pytest.approx(rmse, rel=1e-4 if precision == "32-true" else 0.05)
    assert run.history["train/loss"].diff().iloc[-1] < 0


@pytest.mark.parametrize("kind", ["forecast", "paper", "classify"])
def test_a_deterministic_run_resumes_to_the_very_same_weights(fit, field, pictures, kind):
    data = pictures if kind == "classify" else field
    settings = GPU, "trainer.deterministic=true", "optimizer.schedule=constant"
    whole, half = fit(data, *settings, kind=kind), fit(data, *settings, "trainer.max_epochs=1", kind=kind)
    resumed = train(f"ckpt_path={half.path}", "trainer.max_epochs=2", data=data)
    assert_close(*(torch.load(run.directory.last)["state_dict"] for run in (resumed, whole)), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["forecast", "paper"])
def test_a_run_moves_between_the_gpu_and_the_cpu(fit, gappy, kind):
    half = fit(gappy, *EXACT, GPU, "trainer.max_epochs=1", kind=kind)
    train(f"ckpt_path={half.path}", "trainer.max_epochs=2", "trainer.accelerator=cpu", data=gappy)
    run = train(f"ckpt_path={half.path}", "trainer.max_epochs=3", GPU, data=gappy)
    assert_same_run(run, fit(gappy, *EXACT, "trainer.max_epochs=3", kind=kind))


@pytest.mark.parametrize("kind", ["forecast", "paper"])
def test_a_loaded_model_forecasts_alike_on_the_gpu(fit, gappy, kind):
    run = fit(gappy, kind=kind)
    history = torch.tensor(gappy.values[None])
    expected = [run.backtest().values, run.model(history)]
    run.model.cuda()
    assert_close([run.backtest().values, run.model(history.cuda()).cpu()], expected, equal_nan=True)


@pytest.mark.parametrize(
    "settings",
    [
        ["model.mode=float"],
        ["model.mode=bwn"],
        ["optimizer.name=bop"],
        ["model.save_memory=true"],
        *(STRATEGIES[name] for name in STRATEGIES if name != "streams"),
    ],
    ids=" ".join,
)
def test_a_classifier_learns_and_its_packed_twin_agrees(fit, pictures, settings):
    run = fit(pictures, GPU, "trainer.precision=auto", "trainer.max_epochs=12", *settings, kind="classify")
    table = run.predict(pictures)
    assert run.metrics["test/accuracy"] > 0.7
    assert (table["label"] == table["file"].str.partition("/")[0]).mean() > 0.9
