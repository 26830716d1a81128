"""LSTNet's recurrent layers on the timestep executor."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.layers.recurrent import SkipGRU, WindowGRU
from lstnet_pl.ops.gru import gathered, gru
from lstnet_pl.ops.linear import linear
from lstnet_pl.ops.tiles import ROWS
from lstnet_pl.parallel.cells import GRUCell
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.replay import Replay
from lstnet_pl.parallel.stacks import chunk_count, stack_ops
from lstnet_pl.parallel.step_graph import Op, StepGraph
from lstnet_pl.stages import Stage, run_stages

type Sequences = tuple[Tensor, range]


class _Cell(GRUCell):
    """Also takes a chunk as (projected frames, starts, steps), so that the bottom layer keeps sharing its frames."""

    def __init__(self, layer: WindowGRU, depth: int) -> None:
        super().__init__(layer.weights[depth], layer.relu)
        self.every_state = layer.every_state or depth + 1 < layer.cells.num_layers

    def __call__(self, x: Any, state: Tensor | None) -> tuple[Any, Any]:
        if x is None:  # A short sequence has fewer chunks than its neighbour.
            return None, state
        if isinstance(x, Tensor):
            return super().__call__(x, state)
        (inputs, starts, steps), (_, weight, _, bias) = x, self.weights
        states = gru(inputs, starts, steps, weight, bias, state, relu=self.relu, every_state=self.every_state)
        return (states, states[:, -1]) if self.every_state else (None, states)


def layer_ops(layers: Sequence[WindowGRU]) -> list[list[Op]]:
    """A stack of ops for each layer. No stack reads another, so they overlap."""
    names = ["gru", *("skip" + "+" * number for number in range(len(layers) - 1))]
    return [
        stack_ops([_Cell(layer, depth) for depth in range(layer.cells.num_layers)], name)
        for name, layer in zip(names, layers)
    ]


class StreamRunner:
    """A runner for a staged model. A GRU stage runs in one graph with the skip-GRUs that read the same frames.

    It also serves as the runner of a lone `WindowGRU`, through `run_layer`.
    """

    def __init__(self, executor: Executor, chunk: int | None = None, replay: bool = True) -> None:
        self.executor, self.chunk, self.replay = executor, chunk, Replay() if replay else None

    def __call__(self, stages: Sequence[Stage], **values: Any) -> Any:
        runners: dict[WindowGRU, Any] = {}
        try:
            for number, stage in enumerate(stages):
                if isinstance(stage.module, WindowGRU):
                    x, layers = values[stage.reads[0]], [stage.module, *_beside(stage, stages[number + 1 :])]
                    results = self._run(layers, x.frames, [layer.sequences(x) for layer in layers])
                    for layer, states in zip(layers, results):  # Each finds its result ready when its stage calls it.
                        runners[layer], layer.runner = layer.runner, lambda *_, states=states: states
                values[stage.name] = run_stages([stage], **values)
        finally:
            for layer, runner in runners.items():
                layer.runner = runner
        return values[stages[-1].name]

    def run_layer(self, layer: WindowGRU, frames: Tensor, starts: Tensor, steps: range) -> Tensor:
        return self._run([layer], frames, [(starts, steps)])[0]

    def _run(self, layers: list[WindowGRU], frames: Tensor, sequences: list[Sequences]) -> list[Tensor]:
        (starts, steps), depths = sequences[0], [layer.cells.num_layers for layer in layers]
        count = chunk_count(self.executor, len(steps), sum(depths), self.chunk, frames.device)
        # On the CPU, one chunk lets the kernel spread its rows over the threads, which never idles.
        rows_suffice = len(starts) > ROWS * (torch.get_num_threads() - 1)
        if self.chunk is None and frames.is_cpu and (rows_suffice or depths[0] == 1):
            count = 1
        chunks = [_chunks(layer, frames, own, count) for layer, own in zip(layers, sequences)]
        run = partial(self._execute, layers)
        return self.replay(run, nn.ModuleList(layers), chunks) if self.replay and frames.is_cuda else run(chunks)

    def _execute(self, layers: list[WindowGRU], chunks: list[list[Any]]) -> list[Tensor]:
        stacks = layer_ops(layers)
        inputs = {str(ops[0].reads[0]): own for ops, own in zip(stacks, chunks)}
        wanted = [ops[-1].writes[0 if layer.every_state else 1] for ops, layer in zip(stacks, layers)]
        results = self.executor(StepGraph([op for ops in stacks for op in ops]), inputs, wanted)
        return [
            torch.cat([part for part in parts if part is not None], dim=1) if layer.every_state else parts[-1]
            for layer, parts in zip(layers, results)
        ]


def _beside(stage: Stage, later: Sequence[Stage]) -> list[SkipGRU]:
    sharing = (other.module for other in later if other.reads[0] == stage.reads[0])
    return [layer for module in sharing for layer in module.modules() if isinstance(layer, SkipGRU)]


def _chunks(layer: WindowGRU, frames: Tensor, sequences: Sequences, count: int) -> list[Any]:
    starts, steps = sequences
    size = -(-len(steps) // count)
    parts = [steps[at : at + size] for at in range(0, size * count, size)]
    if frames.is_cuda:  # Gathered chunks have shapes that recur, and suit cuDNN.
        return [gathered(frames, starts, part) if part else None for part in parts]
    projected = linear(frames, layer.weights[0][0], layer.weights[0][2])
    return [(projected, starts, part) if part else None for part in parts]
