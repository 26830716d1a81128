import copy
import threading
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lstnet_pl import LSTNet3D, Pipeline, Replicated, SeasonalLSTNet, Shards, Stage, UserError, Windows, XNORNet
from lstnet_pl.parallel.placement import balanced
from tests.simulated import SimulatedDevices, plain

CPUS = ["cpu:0", "cpu:1", "cpu:2"]
BLOCKS = [{"channels": 4, "pool": 2}, {"channels": 6}, {"channels": 6, "shortcut": True}]
SIZES = {"conv_channels": 3, "conv_kernel": 2, "hidden": 4, "skip": 3, "dropout": 0}


def case(kind, batch=5):
    """A model in float64, and its arguments."""
    windows = Windows(torch.randn(30, 6).double(), torch.randint(20, (batch,)), 10)
    if kind == "xnor":
        return XNORNet(BLOCKS, 3, (2, 8, 8)).double().eval(), [torch.rand(batch, 2, 8, 8).double()]
    if kind != "seasonal":
        return LSTNet3D((2, 3), 10, conv=kind, highway=2, **SIZES).double(), [windows]
    net = SeasonalLSTNet((2, 3), 10, 2, [3], local=4, **SIZES).double()
    for weight in net.parameters():
        nn.init.normal_(weight, 0, 0.3)
    return net, [windows, *(torch.randn(batch, *shape).double() for shape in [(2, 6, 6), (0,), (0, 6)])]


def train(net, arguments, device="cpu"):
    """The losses, gradients and weights of three steps with clipping."""
    optimizer, results = torch.optim.Adam(net.parameters(), 0.01, eps=1e-4), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = net(*(x.to(device) for x in arguments)).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.05, foreach=False)
        optimizer.step()
        results.append([plain(x).cpu().clone() for x in (loss, *net.parameters(), *(p.grad for p in net.parameters()))])
    assert all(state["exp_avg"].device == weight.device for weight, state in optimizer.state.items())
    return results


def spread(net, how, devices, **options):
    if how == "replicas":
        return Replicated(net, devices, **options)
    Pipeline(devices, **options).apply(net)
    return net


@pytest.mark.parametrize("where", ["simulated", "threads", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("batch", [1, 2, 7])
@pytest.mark.parametrize("how", ["pipeline", "replicas"])
@pytest.mark.parametrize("kind", ["temporal", "dense", "seasonal", "xnor"])
def test_training_on_several_devices_matches_one(kind, how, batch, where):
    net, arguments = case(kind, batch)
    expected = train(copy.deepcopy(net), arguments)
    devices = [f"cuda:{i % torch.cuda.device_count()}" for i in range(3)] if where == "cuda" else CPUS
    with SimulatedDevices() if where == "simulated" else nullcontext():
        assert_close(train(spread(net, how, devices), arguments, devices[0]), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("how", ["pipeline", "replicas"])
def test_the_simulation_objects_when_a_transfer_is_taken_out(how, monkeypatch):
    net, arguments = case("temporal")
    monkeypatch.setattr("lstnet_pl.parallel.thread_state.move", lambda value, device: value)
    with SimulatedDevices(), pytest.raises(RuntimeError, match=r"mixes the devices .* on cpu:\d"):
        train(spread(net, how, CPUS), arguments, "cpu:0")


@pytest.mark.parametrize(
    ("options", "indices"),
    [
        ({"devices": CPUS}, [0, 1, 2, 2]),
        ({"devices": ["cpu:0"], "placement": {"gru": "cpu:5", "highway": "cpu:0"}}, [0, 5, 5, 0]),
    ],
)
def test_each_stage_lies_on_its_own_device_alone(options, indices):
    net, lines = case("temporal")[0], []
    with SimulatedDevices():
        Pipeline(**options, report=lines.append).apply(net)
    assert [{p.device.index for p in stage.module.parameters()} for stage in net.stages] == [{i} for i in indices]
    assert lines[0].startswith("cpu:0: conv")
    assert sum(int(line.split("(")[1].split()[0].replace(",", "")) for line in lines) == sum(
        p.nbytes for p in net.parameters()
    )


def test_one_micro_batch_matches_with_batch_norm_in_training():
    net, arguments = case("xnor")
    twin = copy.deepcopy(net.train())
    assert_close(
        train(spread(net, "pipeline", CPUS, micro_batches=1), arguments), train(twin, arguments), rtol=1e-9, atol=1e-9
    )
    assert_close(net.state_dict(), twin.state_dict())


def test_stages_overlap_forward_and_backward():
    class Meets(nn.Linear):
        """In its given turn, each way, waits for the other stage, which must then be at work too."""

        def forward(self, x):
            y, turn = super().forward(x), int(x[0, 0] >= 100)
            if turn == self.turn:
                meeting.wait()
                y.register_hook(lambda _: met.append(meeting.wait()))
            return x + 0 * y

    meeting, met, first, second = threading.Barrier(2, timeout=20), [], Meets(1, 1), Meets(1, 1)
    first.turn, second.turn, net = 1, 0, nn.Module()
    net.stages = [Stage("first", first, ["input"]), Stage("second", second, ["first"])]
    Pipeline(CPUS[:2], micro_batches=2).apply(net)
    net.runner(net.stages, input=torch.tensor([[0.0], [100.0]])).sum().backward()
    assert sorted(met) == [0, 1]


def test_balancing_makes_the_slowest_device_as_quick_as_can_be_and_changes_no_result():
    assert (balanced([5, 1, 1, 3], 2), balanced([1, 1, 1, 9], 2), balanced([2, 2], 3)) == (
        [0, 1, 1, 1],
        [0, 0, 0, 1],
        [0, 1],
    )
    net, arguments = case("temporal")
    expected = train(copy.deepcopy(net), arguments)
    with SimulatedDevices():
        assert_close(train(spread(net, "pipeline", CPUS[:2], balance=True), arguments, "cpu:0"), expected)


@pytest.mark.parametrize(
    ("options", "message"), [({"placement": {"cnv": "cpu"}}, "cnv .* conv"), ({"devices": ["cuda:99"]}, "cuda:99")]
)
def test_an_unknown_stage_or_device_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        Pipeline(**options).apply(case("temporal")[0])


@pytest.mark.parametrize("how", ["pipeline", "replicas"])
def test_dropout_follows_the_seed_and_differs_between_parts(how):
    net, x = (
        spread(LSTNet3D((3,), 10, **SIZES | {"dropout": 0.5}, highway=2), how, CPUS),
        torch.randn(1, 10, 3).expand(6, -1, -1),
    )
    results = [torch.manual_seed(seed) and net(x) for seed in [1] * 9 + [2]]
    assert [torch.equal(y, results[0]) for y in results] == [True] * 9 + [False]
    assert len(results[0].unique(dim=0)) == 6


class Flow(nn.Module):
    def __init__(self):
        super().__init__()
        self.shift, self.kind = nn.Parameter(torch.ones(())), "additive"

    def forward(self, inputs, factor=1):
        casts = torch.is_autocast_enabled("cpu"), torch.is_grad_enabled()
        return {
            "y": factor * (inputs["x"][0] + self.shift),
            "state": torch.tensor([casts]),
            "total": inputs["x"][1].sum(),
        }

    def inverse(self, y):
        return y - self.shift, torch.tensor([[threading.get_ident()]])

    def count(self, graph):
        return self.shift * torch.tensor([len(graph)])


def test_the_wrapper_scatters_containers_and_forwards_attributes_and_thread_state():
    flow, x = Replicated(Flow(), CPUS[:2]), torch.arange(3.0)
    with torch.no_grad(), torch.autocast("cpu"):
        result = flow({"x": [x, x]}, factor=2)
    assert {key: value.tolist() for key, value in result.items()} == {
        "y": [2, 4, 6],
        "state": [[True, False]] * 2,
        "total": [1, 2],
    }
    assert flow.kind == "additive"


def test_named_methods_run_in_parallel_along_any_dimension_or_on_ready_shards():
    flow, y = Replicated(Flow(), CPUS, dim=1, methods=["inverse"]), torch.rand(2, 7)
    x, threads = flow.inverse(y)
    assert_close(x, y - 1)
    assert len(threads.unique()) > 1
    counter = Replicated(Flow(), CPUS, methods=["count"])
    counter.count(Shards([{1, 2}, {3, 4, 5}])).sum().backward()
    assert counter.shift.grad == 5


def test_a_wrapped_child_leaves_no_trace_in_the_state_dict():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    wrapped = nn.Sequential(nn.Linear(2, 2), Replicated(nn.BatchNorm1d(2), CPUS))
    wrapped.load_state_dict(net.state_dict())
    assert_close(wrapped.state_dict(), net.state_dict())
    assert not copy.deepcopy(wrapped).eval()[1].module.training


def test_running_statistics_count_every_replica_by_its_size():
    one, several, x = (
        nn.BatchNorm1d(2),
        Replicated(nn.BatchNorm1d(2), CPUS),
        torch.randn(8, 2) + torch.arange(8)[:, None],
    )
    one(x), several(x)
    assert_close(several.running_mean, one.running_mean)
    assert several.num_batches_tracked == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_replicas_share_out_torchs_threads_so_that_a_convolution_waits_for_no_absent_one(dtype):
    torch.set_num_threads(2)
    conv, x, counts = nn.Conv2d(64, 64, 3).to(dtype), torch.randn(16, 64, 14, 14, dtype=dtype), []
    conv(x[:8]).sum().backward()
    conv.register_forward_pre_hook(lambda *_: counts.append(torch.get_num_threads()))
    y = Replicated(conv, CPUS[:2])(x)
    assert counts == [1, 1]
    y.sum().backward()
    assert torch.get_num_threads() == 2


def test_an_error_in_a_replica_names_its_device():
    with pytest.raises(IndexError, match="replica 1 on cpu:1"):
        Replicated(nn.Embedding(3, 2), CPUS)(torch.tensor([0, 7, 1]))
