"""A staged model over several devices, with micro-batches that keep them all busy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.parallel import placement as placing
from lstnet_pl.parallel.backends import Threads
from lstnet_pl.parallel.devices import Device, chosen, gather, memory_of, move, scatter
from lstnet_pl.parallel.plan import Needs, Task, reversed_needs, schedule
from lstnet_pl.parallel.tape import Call, Program
from lstnet_pl.parallel.thread_state import run_on
from lstnet_pl.stages import Stage, run_stages


def pipeline_needs(stages: Sequence[Stage], micro_batches: int) -> Needs:
    """A stage follows those that it reads, on the same micro-batch. Stage s of micro-batch m has tick s + m."""
    names = [stage.name for stage in stages]
    pairs = sorted(((s, m) for m in range(micro_batches) for s in range(len(stages))), key=sum)
    return {Task(names[s], m): [Task(read, m) for read in stages[s].reads if read in names] for s, m in pairs}


class Pipeline:
    """A runner for a staged model. `apply` places the stages and installs it.

    Args:
        devices: Each stage takes the next one while one is left. By default every GPU.
        placement: The device of each stage by name, in place of that rule.
        balance: Place by each stage's cost, as measured on the first training batch.
        micro_batches: Parts of a batch that are under way at once; by default two per device in use.
        report: Is told the placement whenever it is made.
    """

    def __init__(
        self,
        devices: Sequence[Device] | None = None,
        placement: Mapping[str, Device] | None = None,
        balance: bool = False,
        micro_batches: int | None = None,
        report: Callable[[str], None] | None = None,
    ) -> None:
        require_count("micro_batches", 1 if micro_batches is None else micro_batches)
        if placement and balance:
            raise UserError(f"placement={dict(placement)} and balance=true both place the stages; give one")
        self.devices, self.placement, self.micro_batches = chosen(devices), dict(placement or {}), micro_batches
        self.unmeasured, self.report = balance and len(self.devices) > 1, report
        self.lanes: dict[str, int] = {}  # The place in `devices` of each stage. A device that is listed twice has two.
        self.backend: Threads | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"backend": None, "report": None}

    def apply(self, model: Any) -> None:
        stages: list[Stage] = model.stages
        names = [stage.name for stage in stages]
        if self.lanes:
            lanes = list(self.lanes.values())
        elif self.placement:
            devices = placing.by_hand(names, self.placement, self.devices[0])
            self.devices = list(dict.fromkeys(devices))
            lanes = [self.devices.index(device) for device in devices]
        else:
            lanes = placing.in_turn(len(stages), len(self.devices))
        self._place(stages, lanes)
        model.runner = self

    def __call__(self, stages: Sequence[Stage], **inputs: Any) -> Any:
        training = stages[0].module.training
        if self.unmeasured and training:
            costs = [seconds for seconds, _ in placing.measure(stages, inputs, self.devices[0]).values()]
            self.unmeasured = False
            self._place(stages, placing.balanced(costs, len(self.devices)))
        used, home = set(self.lanes.values()), next(x.device for x in tree_leaves(inputs) if isinstance(x, Tensor))
        if len(used) == 1 and (self.micro_batches or 1) == 1:
            return move(run_stages(stages, **move(inputs, self.devices[0])), home)

        parts, _ = scatter(inputs, self.micro_batches or 2 * len(used))
        needs, calls = pipeline_needs(stages, len(parts)), {}
        for name, module, reads in stages:
            seeds = torch.randint(2**62, (len(parts),)).tolist() if training else [None] * len(parts)
            for part, seed in enumerate(seeds):
                work = partial(run_on, self.devices[self.lanes[name]], module, seed, f"stage {name}")
                calls[Task(name, part)] = Call(
                    work, [(read, part) for read in reads], [(name, part)], list(module.parameters())
                )
        self.backend = self.backend or Threads(self.devices)
        forward, backward = (
            schedule(order, lambda task: self.lanes[task.op]) for order in (needs, reversed_needs(needs))
        )
        values: dict[Any, Any] = {
            (name, number): value for number, part in enumerate(parts) for name, value in part.items()
        }
        outputs = [(stages[-1].name, part) for part in range(len(parts))]
        return gather(Program(calls, forward, backward, self.backend)(values, outputs), home)

    def _place(self, stages: Sequence[Stage], lanes: Sequence[int]) -> None:
        before, self.lanes = self.lanes, {stage.name: lane for stage, lane in zip(stages, lanes)}
        for stage, lane in zip(stages, lanes):
            stage.module.to(memory_of(self.devices[lane]))
        for lane in sorted(set(lanes)) if self.report and self.lanes != before and not self.unmeasured else []:
            own = [stage for stage in stages if self.lanes[stage.name] == lane]
            size = sum(weight.nbytes for stage in own for weight in stage.module.parameters())
            self.report(f"{self.devices[lane]}: {', '.join(stage.name for stage in own)} ({size:,} bytes of weights)")  # type: ignore[misc]
