"""A timestep as a small graph of ops, and its plan over many steps, after Caffe2's RNN executor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

import torch

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.parallel.plan import Needs, Plan, Task, reversed_needs, schedule


class Read(NamedTuple):
    """The value `name` as it was `lag` steps earlier."""

    name: str
    lag: int = 0


def previous(name: str) -> Read:
    """An edge from the step before."""
    return Read(name, 1)


@dataclass(frozen=True)
class Op:
    """Calls `function` on what it reads, and gives one value per name that it writes: alone, or as a tuple."""

    name: str
    function: Callable[..., Any] | None
    reads: Sequence[str | Read]
    writes: Sequence[str]
    device: torch.device | str | None = None


def link(name: str, to: str | Read) -> Op:
    """Another name for a value. It only aliases, so it launches nothing."""
    return Op(f"link {name}", None, [to], [name])


class Slot(NamedTuple):
    name: str
    step: int


@dataclass
class StepGraph:
    """The ops of one step, in any order. A name that no op writes is an input.

    `buffers` gives, for a value whose memory is reused, how many copies of it take turns.
    """

    ops: Sequence[Op]
    buffers: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind, names in {
            "op": [op.name for op in self.ops],
            "value": [n for op in self.ops for n in op.writes],
        }.items():
            if twice := [name for name in names if names.count(name) > 1]:
                raise UserError(f"the {kind} {twice[0]} is defined twice in one step; rename one")
        devices = {torch.device(op.device) for op in self.ops if op.device is not None}
        if len(gpus := {device.index or 0 for device in devices if device.type != "cpu"}) > 1:
            raise UserError(
                f"the ops lie on GPUs {sorted(gpus)}, and streams belong to one; use a pipeline for several"
            )
        self.links = {op.writes[0]: _as_read(op.reads[0]) for op in self.ops if op.function is None}
        self.writers = {name: op for op in self.ops for name in op.writes}
        self.launched = [op for op in self._in_order() if op.function is not None]

    def slot(self, read: str | Read, step: int) -> Slot:
        """Where a read at `step` finds its value, through any links. A step below 0 means an initial value."""
        (name, lag), passed = _as_read(read), set()
        while name in self.links:
            if name in passed:
                raise UserError(f"the link {name} leads back to itself; point it at a value")
            passed.add(name)
            name, lag = self.links[name].name, lag + self.links[name].lag
        return Slot(name, step - lag)

    def needs(self, steps: int) -> Needs:
        """Each read follows its write, and each overwrite follows the write and the reads before it."""
        require_count("steps", steps, least=0)
        needs: dict[Task, list[Task]] = {}
        users: dict[Slot, list[Task]] = {}
        for step in range(steps):
            for op in self.launched:
                task, reads = Task(op.name, step), [self.slot(read, step) for read in op.reads]
                earlier = [Task(self.writers[name].name, at) for name, at in reads if name in self.writers and at >= 0]
                for name in (name for name in op.writes if name in self.buffers):
                    earlier += users.get(Slot(name, step - self.buffers[name]), [])
                for slot in (*reads, *(Slot(name, step) for name in op.writes)):
                    users.setdefault(slot, []).append(task)
                needs[task] = earlier
        return needs

    def _in_order(self) -> Iterable[Op]:
        before: dict[str, list[str]] = {op.name: [] for op in self.ops}
        for op in (op for op in self.ops if op.function is not None):
            for name, step in (self.slot(read, 0) for read in op.reads):
                if step > 0 or -step > self.buffers.get(name, -step):
                    raise UserError(
                        f"{op.name} reads {name} from {-step} steps back, when it is not there; keep more copies"
                    )
                if step == 0 and name in self.writers:
                    before[op.name].append(self.writers[name].name)
                elif -step == self.buffers.get(name) and self.writers[name] is not op:  # Read it before it is replaced.
                    before[self.writers[name].name].append(op.name)
        try:
            order = list(TopologicalSorter(before).static_order())
        except CycleError as error:
            raise UserError(
                f"the ops {' -> '.join(error.args[1])} form a cycle within a step; read one with previous()"
            ) from error
        # Of the ops that are ready, take the first listed, so that a stack keeps its order.
        waiting, done = list(self.ops), set[str]()
        for _ in order:
            ready = next(op for op in waiting if done.issuperset(before[op.name]))
            waiting.remove(ready)
            done.add(ready.name)
            yield ready


def _as_read(read: str | Read) -> Read:
    return Read(read) if isinstance(read, str) else read


def plan(
    graph: StepGraph,
    steps: int,
    max_streams: int | None = None,
    max_parallel_timesteps: int | None = None,
    reverse: bool = False,
) -> Plan:
    """Steps go round-robin to as many streams as both limits allow, or to one where nothing could overlap.

    In `reverse` every edge is turned round, which is the backward pass. A step keeps its stream.
    """
    limits = {"max_streams": max_streams, "max_parallel_timesteps": max_parallel_timesteps}
    for name, limit in limits.items():
        require_count(name, 1 if limit is None else limit)
    needs = graph.needs(steps)
    streams = min([steps, *filter(None, limits.values())])
    if graph.launched and all(
        Task(graph.launched[-1].name, step - 1) in needs[Task(graph.launched[0].name, step)] for step in range(1, steps)
    ):
        streams = 1
    return schedule(reversed_needs(needs) if reverse else needs, lambda task: task.step % streams)
