import json
import threading

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from lstnet_pl import LSTNet3D, Stack, Stepwise, Windows
from lstnet_pl.parallel.drawing import traced
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.step_graph import Op, StepGraph, link, previous
from lstnet_pl.parallel.streamed import StreamRunner


def with_gradients(outputs, sources):
    return [outputs, torch.autograd.grad(sum(y.sin().sum() for y in outputs), sources)]


@pytest.mark.parametrize("streams", [1, 2, 3, 8])
@pytest.mark.parametrize("layers", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "dtype"), [(nn.GRU, torch.float64), (nn.LSTM, torch.float64), (nn.GRU, torch.float32)]
)
def test_a_stack_matches_torch(kind, dtype, layers, streams, device):
    torch.set_num_threads(2)
    rnn = kind(5, 7, layers, batch_first=True).to(device, dtype)
    x, h, c = (
        torch.randn(s, dtype=dtype, device=device, requires_grad=True) for s in [(3, 29, 5), *[(layers, 3, 7)] * 2]
    )
    lstm, sources = kind is nn.LSTM, [x, h, *rnn.parameters()]
    y, last = rnn(x, (h, c) if lstm else h)
    ours, states = Stack(rnn, streams, chunk=3)(x, list(zip(h, c)) if lstm else list(h))
    ours_last = torch.stack([state[1] if lstm else state for state in states])
    tolerance = 1e-9 if dtype == torch.float64 else 1e-4 if device == "cpu" else 1e-2  # cuDNN may use TF32.
    expected = with_gradients([y, last[1] if lstm else last], sources)
    assert_close(with_gradients([ours, ours_last], sources), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.gpu
def test_replayed_graphs_match_torch_and_a_smaller_batch_still_works():
    rnn = nn.GRU(5, 7, 3, batch_first=True).to("cuda", torch.float64)
    stack = Stack(rnn, 2, chunk=8)
    for batch in [4] * 6 + [1, 4]:
        x = torch.randn(batch, 29, 5, dtype=torch.float64, device="cuda", requires_grad=True)
        assert_close(*(with_gradients([net(x)[0]], [x, *rnn.parameters()]) for net in (stack, rnn)))
    assert len(stack.replay.graphs) == 1


def test_a_cell_of_ones_own_overlaps_and_shared_weights_add_up_the_same_every_time():
    cell, x = nn.RNNCell(4, 4).double(), torch.randn(2, 17, 4, dtype=torch.float64)
    stack, y = Stack([Stepwise(cell)] * 3, max_streams=3, chunk=2), x
    for _ in range(3):
        y = Stepwise(cell)(y, None)[0]
    first, *again = (with_gradients([stack(x)[0]], list(cell.parameters())) for _ in range(5))
    assert_close(first, with_gradients([y], list(cell.parameters())))
    assert_close(again, [first] * 4, rtol=0, atol=0)


def test_links_and_initial_values_reach_the_ops():
    graph = StepGraph(
        [link("before", previous("sum")), Op("add", lambda x, total: x + total, ["x", "before"], ["sum"])]
    )
    assert Executor(2)(graph, {"x": [1, 2, 3]}, ["sum", "before"], {"sum": 10}) == [[11, 13, 16], [10, 11, 13]]
    assert Executor(2)(graph, {"x": []}, ["sum"]) == [[]]


@pytest.mark.parametrize("threads", [1, 2])
def test_streams_really_run_at_once(threads):
    torch.set_num_threads(threads)
    meeting = threading.Barrier(2, timeout=20)
    (arrivals,) = Executor(2)(StepGraph([Op("meet", lambda _: meeting.wait(), ["x"], ["y"])]), {"x": [0, 0]}, ["y"])
    assert sorted(arrivals) == [0, 1]


@pytest.mark.parametrize("streams", [2, 4])
@pytest.mark.parametrize("backward", [False, True])
def test_an_op_that_raises_ends_the_run_with_that_error_and_leaves_no_thread(streams, backward):
    def fail(*_):
        raise ZeroDivisionError("the cell broke")

    class Breaks(nn.Module):
        def forward(self, x, count):
            y = x + 1
            if count == 3:
                y.register_hook(fail) if backward else fail()
            return y, (count or 0) + 1

    torch.set_num_threads(2)
    stack, before = (
        Stack([Stepwise(nn.GRUCell(2, 2)), Breaks(), Stepwise(nn.GRUCell(2, 2))], streams, chunk=1),
        threading.active_count(),
    )
    with pytest.raises(ZeroDivisionError, match="the cell broke"):
        stack(torch.randn(1, 9, 2))[0].sum().backward()
    assert (threading.active_count(), torch.get_num_threads()) == (before, 2)


@pytest.mark.parametrize("chunk", [None, 1, 7])
@pytest.mark.parametrize(
    "options", [{}, {"layers": 3, "candidate": "relu"}, {"attention": True, "layers": 2}, {"skip": 0}]
)
def test_lstnet_on_streams_matches_itself(options, chunk, device):
    torch.set_num_threads(2)
    net = LSTNet3D((3,), 70, **{"conv_channels": 4, "hidden": 5, "skip": 9, "dropout": 0} | options).to(
        device, torch.float64
    )
    x = Windows(torch.randn(90, 3, dtype=torch.float64, device=device), torch.tensor([0, 3, 20], device=device), 70)
    expected = with_gradients([net(x)], list(net.parameters()))
    net.runner = StreamRunner(Executor(3), chunk)
    assert_close(with_gradients([net(x)], list(net.parameters())), expected, rtol=1e-9, atol=1e-9)


def test_a_trace_shows_each_launch_on_its_streams_thread(tmp_path):
    with traced(tmp_path / "trace.json"):
        Stack(nn.GRU(2, 2, 2), 2, chunk=2)(torch.randn(1, 4, 2))[0].sum().backward()
    threads = {
        event["name"]: event["tid"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert threads["forward layer 1 0"] == threads["forward layer 2 0"] != threads["forward layer 1 1"]
    assert "backward layer 2 1" in threads
