"""Carrying out a plan: on CUDA streams from one thread, or on a thread per stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from lstnet_pl.ops.threads import on_team
from lstnet_pl.parallel.plan import Launch, Plan, Task
from lstnet_pl.parallel.thread_state import carried_state

type Run = Callable[[Task], None]


class CudaStreams:
    """Enqueues each launch on its stream and returns; the host never waits. Streams and events are made once.

    Stream s of a plan computes on `devices[s % len(devices)]`. It holds a CUDA stream on every GPU among `devices`,
    even if it computes on the CPU, since fetching an argument also launches work where that argument lies.
    `cuda` is `torch.cuda`, or a stand-in for it.
    """

    def __init__(self, devices: Sequence[torch.device], cuda: Any = torch.cuda) -> None:
        self.devices, self.cuda = list(devices), cuda
        self.gpus = [device for device in dict.fromkeys(devices) if device.type == "cuda"]
        self.streams: dict[int, list[Any]] = {}
        self.events: dict[Task, list[Any]] = {}

    def __call__(self, plan: Plan, run: Run) -> None:
        # A wait takes the event's latest record at the time of the call. A plan lists every record before its waits,
        # so events can be used again.
        with self.forked(plan):
            for launch in plan:
                self.launch(launch, run)

    @contextmanager
    def forked(self, plan: Plan) -> Iterator[None]:
        """The streams start after the caller's work so far, and the caller's later work follows them, on error too."""
        used = sorted({launch.stream for launch in plan})
        for number in used:
            if number not in self.streams:
                self.streams[number] = [self.cuda.Stream(gpu) for gpu in self.gpus]
        callers = [self.cuda.current_stream(gpu) for gpu in self.gpus]
        pairs = [pair for number in used for pair in zip(callers, self.streams[number])]
        for caller, stream in pairs:
            stream.wait_stream(caller)
        try:
            yield
        finally:
            for caller, stream in pairs:
                caller.wait_stream(stream)

    def launch(self, launch: Launch, run: Run) -> None:
        """Streams wait only for those of their own GPU. A copy between GPUs joins the current streams of both."""
        streams, own = self.streams[launch.stream], self.devices[launch.stream % len(self.devices)]
        for task in launch.waits:
            for stream, event in zip(streams, self.events[task]):
                stream.wait_event(event)
        with ExitStack() as stack:
            # The last stream to be entered sets the current device.
            for _, stream in sorted(zip(self.gpus, streams), key=lambda pair: pair[0] == own):
                stack.enter_context(self.cuda.stream(stream))
            run(launch.task)
        if launch.records:
            if launch.task not in self.events:
                self.events[launch.task] = [self.cuda.Event() for _ in streams]
            for stream, event in zip(streams, self.events[launch.task]):
                event.record(stream)


class Threads:
    """Gives each stream a thread, and its CUDA streams as well. The threads end with the plan, on error too."""

    def __init__(self, devices: Sequence[torch.device]) -> None:
        self.streams = CudaStreams(devices)

    def __call__(self, plan: Plan, run: Run) -> None:
        lanes = [[launch for launch in plan if launch.stream == s] for s in sorted({launch.stream for launch in plan})]
        if len(lanes) <= 1:
            return self.streams(plan, run)
        done = {launch.task: threading.Event() for launch in plan if launch.records}
        errors: list[BaseException] = []
        state = carried_state()

        def fail(error: BaseException) -> None:
            errors.append(error)
            for event in done.values():
                event.set()

        def lane(number: int) -> None:
            try:
                with state():
                    for launch in lanes[number]:
                        for task in launch.waits:
                            done[task].wait()
                        if errors:
                            return
                        self.streams.launch(launch, run)
                        if launch.records:
                            done[launch.task].set()
            except BaseException as error:
                fail(error)

        with self.streams.forked(plan):
            if torch.get_num_threads() // len(lanes) != 1 or on_team(lane, len(lanes)) is None:
                _on_new_threads(lane, len(lanes), fail)
        if errors:
            raise errors[0]


def _on_new_threads(lane: Callable[[int], None], count: int, fail: Callable[[BaseException], None]) -> None:
    """The lanes share out torch's threads."""
    total = torch.get_num_threads()

    def main(number: int) -> None:
        torch.set_num_threads(max(1, total // count))
        lane(number)

    threads = [
        threading.Thread(target=main, args=[number], name=f"lstnet_pl-stream-{number}") for number in range(count)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            try:
                thread.join()
            except KeyboardInterrupt as error:
                fail(error)
    torch.set_num_threads(total)
