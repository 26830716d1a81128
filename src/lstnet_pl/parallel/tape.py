"""Differentiable work on several streams, whose backward pass follows a plan too.

Each call builds a small autograd graph of its own, on detached inputs. One outer node stands for them all, and on the
way back runs each small graph where the reverse plan says.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.autograd.profiler import record_function
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lstnet_pl.parallel.plan import Plan, Task


class Call(NamedTuple):
    function: Callable[..., Sequence[Any]]  # Gives one value per write. Values may be nested.
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    parameters: Sequence[Tensor]  # Every tensor that it uses and may need a gradient, besides its reads.


@dataclass
class Program:
    calls: Mapping[Task, Call]
    forward: Plan
    backward: Plan
    backend: Callable[[Plan, Callable[[Task], None]], None]

    def __call__(self, inputs: Mapping[Hashable, Any], outputs: Sequence[Hashable]) -> list[Any]:
        """The values named `outputs`."""
        parameters = {id(p): p for call in self.calls.values() for p in call.parameters if p.requires_grad}
        sources = {(key, number): leaf for key, value in inputs.items() for number, leaf in _differentiable(value)}
        run = _Run(
            self,
            dict(inputs),
            outputs,
            [*sources, *parameters],
            torch.is_grad_enabled() and bool(parameters or sources),
        )
        if not run.taped:
            return run.forward()
        tensors = iter(_Node.apply(run, *sources.values(), *parameters.values()))
        flat = (tree_flatten(run.values[key]) for key in outputs)
        results = [
            tree_unflatten([next(tensors) if _has_grad(leaf) else leaf for leaf in leaves], spec)
            for leaves, spec in flat
        ]
        run.values.clear()
        return results


def _has_grad(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.requires_grad


def _differentiable(value: Any) -> list[tuple[int, Tensor]]:
    return [
        (number, leaf)
        for number, leaf in enumerate([value] if isinstance(value, Tensor) else tree_leaves(value))
        if _has_grad(leaf)
    ]


def _used_here(leaves: Iterable[Any]) -> None:
    """The caching allocator would hand a freed block back to its own stream while this one still reads it."""
    for leaf in leaves:
        if isinstance(leaf, Tensor) and leaf.is_cuda:
            leaf.record_stream(torch.cuda.current_stream(leaf.device))


def _labelled(task: Task, direction: str) -> Any:
    profiling = torch.autograd.profiler._is_profiler_enabled
    return record_function(f"{direction} {task.op} {task.step}") if profiling else nullcontext()


@dataclass
class _Run:
    program: Program
    values: dict[Hashable, Any]
    outputs: Sequence[Hashable]
    sources: list[Hashable]  # Of the outer node: the place of an input's leaf, or a parameter's id.
    taped: bool
    # Per task: the leaves that it read and those that it wrote, by their places.
    graphs: dict[Task, tuple[list[tuple[Hashable, Tensor]], list[tuple[Hashable, Tensor]]]] = field(
        default_factory=dict
    )

    def forward(self) -> list[Any]:
        # A value is dropped once its last reader has run. The caller, as None, reads the outputs.
        readers: dict[Hashable, set[Task | None]] = defaultdict(set, {key: {None} for key in self.outputs})
        for task, call in self.program.calls.items():
            for key in call.reads:
                readers[key].add(task)

        def run(task: Task) -> None:
            call = self.program.calls[task]
            read: list[tuple[Hashable, Tensor]] = []
            with torch.set_grad_enabled(self.taped), _labelled(task, "forward"):
                results = call.function(*(self._argument(key, read) for key in call.reads))
            self.values.update(zip(call.writes, results, strict=True))
            if self.taped:
                self.graphs[task] = (
                    read,
                    [((key, n), leaf) for key in call.writes for n, leaf in _differentiable(self.values[key])],
                )
            for key in call.reads:
                readers[key].discard(task)
                if not readers[key]:
                    self.values.pop(key, None)

        self.program.backend(self.program.forward, run)
        results = [self.values[key] for key in self.outputs]
        _used_here(tree_leaves(results))
        return results

    def _argument(self, key: Hashable, read: list[tuple[Hashable, Tensor]]) -> Any:
        """A value, cut from the graph that made it. The cuts are added to `read`."""
        leaves, spec = tree_flatten(self.values[key])
        _used_here(leaves)
        for number, leaf in enumerate(leaves):
            if self.taped and _has_grad(leaf):
                read.append(((key, number), leaf.detach().requires_grad_()))
                leaves[number] = _Alias.apply(read[-1][1])
        return tree_unflatten(leaves, spec)

    def backward(self, arriving: Mapping[Hashable, Tensor], retain: bool) -> list[Tensor | None]:
        # Each stream adds into sums of its own, and they are added up in a fixed order: no race, and the same bits.
        streams = {launch.task: launch.stream for launch in self.program.backward}
        sums: dict[int, dict[Hashable, Tensor]] = {-1: dict(arriving)} | {
            stream: {} for stream in sorted(set(streams.values()))
        }

        def total(place: Hashable) -> Tensor | None:
            parts = [own.pop(place) for own in sums.values() if place in own]
            _used_here(parts)
            return sum(parts[1:], parts[0]) if parts else None

        def run(task: Task) -> None:
            read, written = self.graphs[task] if retain else self.graphs.pop(task)
            read = read + [(id(p), p) for p in self.program.calls[task].parameters if p.requires_grad]
            ends = [(leaf, grad) for place, leaf in written if (grad := total(place)) is not None]
            if not (ends and read):
                return
            # The engine's thread for a GPU may be the one that is waiting for this call.
            with torch.autograd.set_multithreading_enabled(False), _labelled(task, "backward"):
                leaves, grads = zip(*ends)
                found = torch.autograd.grad(leaves, [leaf for _, leaf in read], grads, retain, allow_unused=True)
            own = sums[streams[task]]
            for (place, _), grad in zip(read, found):
                if grad is not None:
                    own[place] = own[place] + grad if place in own else grad

        if not self.graphs:
            raise RuntimeError(
                "this graph has been through a backward pass already; pass retain_graph=True to the first"
            )
        self.program.backend(self.program.backward, run)
        return [total(place) for place in self.sources]


class _Alias(torch.autograd.Function):
    """The same memory, but no leaf, so that an op may work in place as it could on an ordinary result."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, *_: Tensor) -> tuple[Tensor, ...]:
        leaves = [
            ((key, n), leaf) for key, value in zip(run.outputs, run.forward()) for n, leaf in _differentiable(value)
        ]
        ctx.run, ctx.places = run, [place for place, _ in leaves]
        ctx.set_materialize_grads(False)
        return tuple(leaf.detach() for _, leaf in leaves)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        arriving: dict[Hashable, Tensor] = {}
        for place, grad in zip(ctx.places, grads):
            if grad is not None:
                arriving[place] = arriving[place] + grad if place in arriving else grad
        return None, *ctx.run.backward(arriving, torch._C._autograd._get_current_graph_task_keep_graph())
