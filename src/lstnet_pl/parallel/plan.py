"""Putting work on streams, with an event on just those edges that nothing else orders. All of it is pure."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple


class Task(NamedTuple):
    """An op at one step: a timestep, a chunk of them, a micro-batch or a shard."""

    op: str
    step: int


class Launch(NamedTuple):
    """On `stream`: wait for the events of `waits`, run `task`, and then, if `records`, record its event."""

    task: Task
    stream: int
    waits: tuple[Task, ...]
    records: bool


type Plan = list[Launch]
type Needs = Mapping[Task, Sequence[Task]]
"""What each task must follow. Tasks come in an order that one stream could run them in."""


def reversed_needs(needs: Needs) -> Needs:
    """The backward pass: each task follows those that followed it."""
    turned: dict[Task, list[Task]] = {task: [] for task in reversed(list(needs))}
    for task, earlier in needs.items():
        for other in earlier:
            turned[other].append(task)
    return turned


def schedule(needs: Needs, stream_of: Callable[[Task], int]) -> Plan:
    """Each stream runs its tasks in order. A wait is left out wherever that order, or another wait, implies it."""
    position = {task: number for number, task in enumerate(needs)}
    # Vector clocks: for each stream, the position of its last task that is known to be done.
    after: dict[Task, dict[int, int]] = {}
    clocks: dict[int, dict[int, int]] = {}
    waits: dict[Task, list[Task]] = {}
    for task, earlier in needs.items():
        clock, waits[task] = dict(clocks.get(stream_of(task), {})), []
        for other in sorted(earlier, key=position.__getitem__, reverse=True):
            if clock.get(stream_of(other), -1) < position[other]:
                waits[task].append(other)
                clock |= {stream: max(done, clock.get(stream, -1)) for stream, done in after[other].items()}
        after[task] = clocks[stream_of(task)] = clock | {stream_of(task): position[task]}
    awaited = {other for others in waits.values() for other in others}
    return [Launch(task, stream_of(task), tuple(waits[task]), task in awaited) for task in needs]


def timeline(plan: Plan, cost: Callable[[Task], float] = lambda _: 1) -> dict[Task, tuple[float, float]]:
    """When each task would start and end."""
    spans: dict[Task, tuple[float, float]] = {}
    free: dict[int, float] = {}
    for task, stream, waits, _ in plan:
        start = max([free.get(stream, 0), *(spans[other][1] for other in waits)])
        spans[task] = start, start + cost(task)
        free[stream] = spans[task][1]
    return spans
