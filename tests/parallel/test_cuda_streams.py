"""The CUDA backend's own code, against stand-in streams that run their queues in random legal orders."""

import random
from collections import deque
from contextlib import contextmanager

import pytest
import torch

from lstnet_pl.parallel.backends import CudaStreams
from lstnet_pl.parallel.step_graph import plan
from tests.parallel.graphs import accesses, random_graph

GPUS = torch.device("cuda", 0), torch.device("cuda", 1)


class Event:
    """As on CUDA, a wait is for the latest record at the time of the call, and for nothing if there is none."""

    latest = None

    def record(self, stream):
        self.latest = done = []
        stream.queue.append((lambda: True, lambda: done.append(True)))


class Stream:
    def __init__(self, device):
        self.device, self.queue = device, deque()

    def wait_event(self, event):
        if (done := event.latest) is not None:
            self.queue.append((lambda: bool(done), lambda: None))

    def wait_stream(self, other):
        (event := Event()).record(other)
        self.wait_event(event)


class StandIn:
    def __init__(self):
        self.streams, self.events = [], 0
        self.current = {gpu: self.Stream(gpu) for gpu in GPUS}

    def Stream(self, device):
        self.streams.append(Stream(device))
        return self.streams[-1]

    def Event(self):
        self.events += 1
        return Event()

    def current_stream(self, device):
        return self.current[device]

    @contextmanager
    def stream(self, stream):
        outer, self.current = self.current, self.current | {stream.device: stream}
        try:
            yield
        finally:
            self.current = outer

    def enqueue(self, work):
        self.current[GPUS[0]].queue.append((lambda: True, work))

    def drain(self, rng):
        while ready := [stream for stream in self.streams if stream.queue and stream.queue[0][0]()]:
            rng.choice(ready).queue.popleft()[1]()
        assert not any(stream.queue for stream in self.streams), "deadlock"


def stale_reads(graph, launches, rng, devices=GPUS[:1]):
    """Enqueue three rounds before anything runs. Each read must find the value of its own round and step."""
    cuda, memory, stale, events = StandIn(), {}, [], []
    backend = CudaStreams(devices, cuda)

    def work(turn, task):
        reads, writes = accesses(graph, task)
        stale.extend(place for place, step in [*reads, ("input", 0)] if step >= 0 and memory.get(place) != (turn, step))
        memory.update({place: (turn, step) for place, step in writes} | {("ran", task): turn})

    for turn in range(3):
        cuda.enqueue(lambda turn=turn: memory.update(input=(turn, 0)))
        backend(launches, lambda task, turn=turn: cuda.enqueue(lambda: work(turn, task)))
        cuda.enqueue(lambda turn=turn: stale.extend(x.task for x in launches if memory.get(("ran", x.task)) != turn))
        events.append((cuda.events, len(cuda.streams)))
    assert not memory, "the host waited"
    assert events[0] == events[2]
    cuda.drain(rng)
    return stale


@pytest.mark.parametrize("seed", range(60))
def test_any_legal_order_forks_joins_and_reads_the_right_values(seed):
    rng = random.Random(seed)
    graph = random_graph(rng)
    assert not stale_reads(graph, plan(graph, rng.randint(1, 9), rng.choice([None, 2, 3])), rng)


@pytest.mark.parametrize("devices", [GPUS, GPUS[::-1], (GPUS[0], torch.device("cpu"))])
def test_work_that_a_stream_launches_on_another_device_keeps_its_order(devices):
    rng = random.Random(0)
    for graph in (random_graph(rng) for _ in range(20)):
        assert not stale_reads(graph, plan(graph, 6, 3), rng, devices)


def test_the_stand_in_notices_missing_waits():
    rng = random.Random(0)
    cases = [(graph, plan(graph, 8, 3)) for graph in (random_graph(rng) for _ in range(20))]
    lax = [
        (graph, [x._replace(waits=()) for x in launches]) for graph, launches in cases if any(x.waits for x in launches)
    ]
    assert sum(bool(stale_reads(*case, rng)) for case in lax) > 0.8 * len(lax) > 0
