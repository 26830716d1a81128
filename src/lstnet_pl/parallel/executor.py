"""The timestep executor: it runs a step graph over many steps, forward and backward, on several streams."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.parallel.backends import CudaStreams, Threads
from lstnet_pl.parallel.plan import Plan, Task
from lstnet_pl.parallel.step_graph import Op, Slot, StepGraph, plan
from lstnet_pl.parallel.tape import Call, Program


class Executor:
    """Runs on CUDA streams where the data lies on a GPU, and otherwise on threads."""

    def __init__(self, max_streams: int | None = None, max_parallel_timesteps: int | None = None) -> None:
        self.limits = max_streams, max_parallel_timesteps
        for name, limit in zip(("max_streams", "max_parallel_timesteps"), self.limits):
            require_count(name, 1 if limit is None else limit)
        self._backends: dict[torch.device, Any] = {}
        self._planned: tuple[Any, tuple[Plan, Plan]] = None, ([], [])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_backends": {}}

    def __call__(
        self,
        graph: StepGraph,
        inputs: Mapping[str, Sequence[Any]],
        outputs: Sequence[str],
        initial: Mapping[str, Any] | None = None,
    ) -> list[list[Any]]:
        """Each of `outputs` at every step.

        `inputs` have a value per step. `initial` has what `previous` finds at step 0, which is otherwise None.
        An op's gradient reaches its reads, and its function's `parameters()` where it has them, as a module does.
        """
        steps, initial = min(map(len, inputs.values())), initial or {}
        values: dict[Hashable, Any] = {Slot(name, step): x for name, xs in inputs.items() for step, x in enumerate(xs)}
        calls = {}
        for op in graph.launched:
            parameters = list(getattr(op.function, "parameters", tuple)())
            for step in range(steps):
                reads = [graph.slot(read, step) for read in op.reads]
                if unknown := [name for name, _ in reads if name not in graph.writers and name not in inputs]:
                    raise UserError(f"{op.name} reads {unknown[0]}, which nothing writes; add it to the inputs")
                values |= {slot: initial.get(slot.name) for slot in reads if slot.step < 0}
                calls[Task(op.name, step)] = Call(
                    partial(_results, op), reads, [Slot(n, step) for n in op.writes], parameters
                )
        forward, backward = self._plans(graph, steps)
        wanted = [graph.slot(name, step) for name in outputs for step in range(steps)]
        if any(launch.stream for launch in forward):
            backend = self._backend(tree_leaves([xs[:1] for xs in inputs.values()]))
            results = Program(calls, forward, backward, backend)(values, wanted)
        else:  # With nothing to overlap, the caller's own stream and autograd's own order are the plan.
            for call in (calls[launch.task] for launch in forward):
                values.update(zip(call.writes, call.function(*(values[slot] for slot in call.reads))))
            results = [values[slot] for slot in wanted]
        return [results[number * steps : (number + 1) * steps] for number in range(len(outputs))]

    def _plans(self, graph: StepGraph, steps: int) -> tuple[Plan, Plan]:
        """Forward and backward. The last pair is kept, since the next call mostly has the same shape."""
        shape = (
            [(op.name, op.function is None, *op.reads, None, *op.writes) for op in graph.ops],
            {**graph.buffers},
            steps,
        )
        known, plans = self._planned
        if shape != known:
            plans = plan(graph, steps, *self.limits), plan(graph, steps, *self.limits, reverse=True)
            self._planned = shape, plans
        return plans

    def _backend(self, leaves: list[Any]) -> Any:
        gpus = {leaf.device for leaf in leaves if isinstance(leaf, Tensor) and leaf.is_cuda}
        if len(gpus) > 1:
            raise UserError(f"the inputs lie on {sorted(map(str, gpus))}, and streams belong to one GPU; move them")
        device = next(iter(gpus), torch.device("cpu"))
        return self._backends.setdefault(device, (CudaStreams if device.type == "cuda" else Threads)([device]))


def _results(op: Op, *arguments: Any) -> Sequence[Any]:
    result = op.function(*arguments)  # type: ignore[misc]
    return [result] if len(op.writes) == 1 else result
