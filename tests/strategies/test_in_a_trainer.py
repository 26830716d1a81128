"""The strategies in a user's own `Trainer`."""

import copy

import pytest
import pytorch_lightning as pl
import torch
from torch.testing import assert_close

from lstnet_pl import LSTNet3D, PipelineStrategy, ReplicateStrategy, StreamsStrategy
from tests.simulated import SimulatedDevices, plain

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
CPUS = ["cpu:0", "cpu:1"]


class Own(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = LSTNet3D((3,), 12, conv_channels=2, hidden=3, skip=2, highway=2, dropout=0).double()
        self.places = []

    def training_step(self, batch):
        states = self.trainer.optimizers[0].state
        self.places.append(
            [(p.device.index, states[p]["exp_avg"].device.index) for p in self.parameters() if p in states]
        )
        return (self.net(batch) - batch[:, 0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(task, strategy="auto", epochs=2, **options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    trainer = pl.Trainer(accelerator="cpu", strategy=strategy, max_epochs=epochs, gradient_clip_val=0.1, **quiet)
    data = torch.randn(9, 12, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    trainer.fit(task, torch.utils.data.DataLoader(data, 5), **options)
    return trainer


@pytest.mark.parametrize(
    "strategy", [PipelineStrategy(CPUS), ReplicateStrategy(CPUS), StreamsStrategy(["cpu"], 2, chunk=2)]
)
def test_a_strategy_trains_as_one_device_does_and_leaves_the_model_plain(strategy):
    task = Own()
    twin, attributes = copy.deepcopy(task), [dict(vars(module)) for module in (task.net, task.net.gru)]
    fit(task, strategy), fit(twin)
    assert_close(task.state_dict(), twin.state_dict(), rtol=1e-9, atol=1e-9)
    assert [vars(module) for module in (task.net, task.net.gru)] == attributes


def test_weights_and_optimiser_state_go_straight_to_their_stages_device_on_resume(tmp_path):
    whole, task = Own(), Own()
    fit(copy.deepcopy(whole), epochs=1).save_checkpoint(tmp_path / "a.ckpt")
    fit(whole)
    with SimulatedDevices():
        fit(task, PipelineStrategy(CPUS), ckpt_path=tmp_path / "a.ckpt")
    assert task.places[0] == [(0, 0)] * 2 + [(1, 1)] * 12
    assert_close([plain(p) for p in task.parameters()], [p.data for p in whole.parameters()], rtol=1e-9, atol=1e-9)
