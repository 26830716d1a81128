"""Carrying out a plan: on CUDA streams from one thread, or on a thread per stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from lstnet_pl.ops.threads import on_team
from lstnet_pl.parallel.plan import Launch, Plan, Task
from lstnet_pl.parallel.thread_state import carried_state

Run = Callable[[Task], None]


class CudaStreams:
    """Enqueues each launch on its stream and returns; the host never waits. Streams and events are made once.

    Stream s lies on `devices[s % len(devices)]`. One on the CPU is no stream, and its launches simply run.
    `cuda` is `torch.cuda`, or a stand-in for it.
    """

    def __init__(self, devices: Sequence[torch.device], cuda: Any = torch.cuda) -> None:
        self.devices, self.cuda = list(devices), cuda
        self.streams: dict[int, Any] = {}
        self.events: dict[tuple[Task, int], Any] = {}

    def __call__(self, plan: Plan, run: Run) -> None:
        # A wait takes the event's latest record at the time of the call. A plan lists every record before its waits,
        # so events can be used again.
        with self.forked(plan):
            for launch in plan:
                self.launch(launch, run)

    def device(self, stream: int) -> torch.device:
        return self.devices[stream % len(self.devices)]

    @contextmanager
    def forked(self, plan: Plan) -> Iterator[None]:
        """The streams start after the caller's work so far, and the caller's later work follows them, on error too."""
        used = [stream for stream in sorted({launch.stream for launch in plan}) if self.device(stream).type == "cuda"]
        callers = [self.cuda.current_stream(device) for device in dict.fromkeys(map(self.device, used))]
        self.recorded: dict[Task, Any] = {}
        for stream in used:
            if stream not in self.streams:
                self.streams[stream] = self.cuda.Stream(self.device(stream))
            for caller in callers:
                self.streams[stream].wait_stream(caller)
        try:
            yield
        finally:
            for caller in callers:
                for stream in used:
                    caller.wait_stream(self.streams[stream])

    def launch(self, launch: Launch, run: Run) -> None:
        stream = self.streams.get(launch.stream)
        for event in (self.recorded[task] for task in launch.waits if task in self.recorded):
            event.synchronize() if stream is None else stream.wait_event(event)
        context: AbstractContextManager[Any] = nullcontext() if stream is None else self.cuda.stream(stream)
        with context:
            run(launch.task)
        if launch.records and stream is not None:
            key = launch.task, launch.stream
            self.recorded[launch.task] = self.events[key] = self.events.get(key) or self.cuda.Event()
            self.events[key].record(stream)


class Threads:
    """Gives each stream a thread, and on a GPU a CUDA stream as well. The threads end with the plan, on error too."""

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
