"""LSTNet replays itself on CUDA. A twin that runs op by op says what it should give."""

import copy
import pickle

import pytest
import torch
from torch import distributed, nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from lstnet_pl import LSTNet3D, Windows
from lstnet_pl.stages import run_stages

pytestmark = pytest.mark.gpu

SIZES = {"grid": (3, 2), "window": 12, "conv_channels": 8, "conv_kernel": 3, "hidden": 9, "skip": 3, "highway": 4}


def twins(**options):
    net = LSTNet3D(**SIZES | {"dropout": 0} | options).cuda()
    twin = copy.deepcopy(net).cuda()
    twin.runner = run_stages
    return net, twin


def batch(size=8, frames=40):
    """Frames that no window reads are NaN."""
    x = Windows(torch.randn(frames, 3, 2).cuda(), torch.randint(frames - 14, (size,)).cuda(), 12)
    x.frames[-2:] = torch.nan
    return x


def results(net, y, **options):
    return [y, *torch.autograd.grad(y.sin().sum(), list(net.parameters()), **options)]


def warm(net):
    for _ in range(4):
        results(net, net(batch()))
    assert net.runner.replay.graphs


@pytest.mark.parametrize("precision", [None, torch.bfloat16])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"candidate": "relu"},
        {"attention": True},
        {"layers": 2},
        {"conv": "dense"},
        {"binary": True},
        {"hidden": 130},
    ],
    ids=str,
)
def test_replays_follow_the_data_and_the_weights(options, precision):
    nets, tolerance = twins(**options), 0.05 if precision else 1e-3 if "hidden" in options else 1e-4
    for size, frames in [(8, 40), (8, 50), (8, 33), (8, 64), (3, 30), (8, 500), (8, 41)]:
        x = batch(size, frames)
        with torch.autocast("cuda", precision, enabled=bool(precision)):
            ys = [net(x) for net in nets]
        assert_close(*map(results, nets, ys), atol=tolerance, rtol=tolerance)
        for net in nets:
            for weight in net.parameters():
                weight.data *= 0.9
    assert nets[0].runner.replay.graphs


def test_dropout_draws_anew_and_as_it_would_without_a_graph():
    net, x = twins(dropout=0.5)[0], batch()
    with torch.no_grad():
        draws = []
        for _ in range(3):
            torch.manual_seed(1)
            draws.append([net(x), net(x)])
    assert net.runner.replay.graphs
    assert not torch.equal(*draws[2])
    assert_close(draws[2], draws[0], rtol=0, atol=0)


def test_two_results_may_await_their_backward_passes_and_each_may_have_two():
    (net, twin), xs = twins(), [batch(), batch()]
    warm(net)
    for x, y in zip(xs, [net(x) for x in xs]):
        assert_close([results(net, y, retain_graph=True), results(net, y)], [results(twin, twin(x))] * 2)


def test_a_change_to_the_model_takes_effect():
    (net, twin), x = twins(), batch()
    for change in (
        lambda net: setattr(net.gru, "relu", True),
        lambda net: setattr(net.highway, "bias", nn.Parameter(torch.ones(1).cuda())),
        lambda net: net.gru.register_forward_hook(lambda module, inputs, state: 2 * state),
    ):
        warm(net)
        change(net), change(twin)
        assert_close(net(x), twin(x))


def test_a_stage_of_ones_own_may_read_tensors_on_the_host():
    class Peeking(nn.Module):
        def forward(self, x, y):
            return y / y.max().item()

    net, x = twins()[0], batch()
    net.highway = Peeking()
    assert [net(x).max().item() for _ in range(5)] == pytest.approx([1] * 5)


def test_it_can_be_checkpointed_pickled_and_wrapped_in_ddp():
    (net, twin), x = twins(), batch()
    expected = results(twin, twin(x))
    for _ in range(4):
        assert_close(results(net, checkpoint(net, x, use_reentrant=False)), expected)
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(net)
        for _ in range(5):
            net.zero_grad()
            wrapped(x).sin().sum().backward()
            assert_close([weight.grad for weight in net.parameters()], expected[1:])
    finally:
        distributed.destroy_process_group()
    assert net.runner.replay.graphs
    assert_close(pickle.loads(pickle.dumps(net))(x), expected[0])
