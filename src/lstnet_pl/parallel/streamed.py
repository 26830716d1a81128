"""LSTNet's recurrent layers on the timestep executor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.layers.recurrent import SkipGRU, WindowGRU, run_layers
from lstnet_pl.ops.gru import gru
from lstnet_pl.ops.linear import linear
from lstnet_pl.ops.tiles import ROWS
from lstnet_pl.parallel.cells import GRUCell
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.replay import Replay
from lstnet_pl.parallel.stacks import chunk_count, stack_ops
from lstnet_pl.parallel.step_graph import StepGraph
from lstnet_pl.stages import Stage, run_stages


class _Cell(GRUCell):
    """Also takes a chunk as (projected frames, starts, steps), so that the bottom layer keeps sharing its frames."""

    def __call__(self, x: Any, state: Tensor | None) -> tuple[Any, Any]:
        if x is None:  # A short sequence has fewer chunks than its neighbour.
            return None, state
        if isinstance(x, Tensor):
            return super().__call__(x, state)
        inputs, starts, steps = x
        states = gru(inputs, starts, steps, self.weights[1], self.weights[3], state, relu=self.relu, every_state=True)
        return states, states[:, -1]


class StreamRunner:
    """A runner for a staged model. A GRU stage runs in one graph with the skip-GRUs that read the same frames.

    It also serves as the runner of a lone `WindowGRU`, through `run_layer`.
    """

    def __init__(self, executor: Executor, chunk: int | None = None, replay: bool = True) -> None:
        self.executor, self.chunk, self.replay = executor, chunk, Replay() if replay else None

    def __call__(self, stages: Sequence[Stage], **values: Any) -> Any:
        ready: list[WindowGRU] = []
        try:
            for number, stage in enumerate(stages):
                if isinstance(stage.module, WindowGRU):
                    sharing = (later.module for later in stages[number + 1 :] if later.reads[0] == stage.reads[0])
                    layers = [
                        stage.module,
                        *(m for module in sharing for m in module.modules() if isinstance(m, SkipGRU)),
                    ]
                    x = values[stage.reads[0]]
                    for layer, states in zip(
                        layers, self._run(layers, x.frames, [layer.sequences(x) for layer in layers])
                    ):
                        layer.runner = lambda *_, states=states: states
                        ready.append(layer)
                values[stage.name] = run_stages([stage], **values)
        finally:
            for layer in ready:
                layer.runner = self.run_layer
        return values[stages[-1].name]

    def run_layer(self, layer: WindowGRU, frames: Tensor, starts: Tensor, steps: range) -> Tensor:
        return self._run([layer], frames, [(starts, steps)])[0]

    @staticmethod
    def graph(layers: Sequence[WindowGRU]) -> StepGraph:
        stacks = {
            f"{'skip' if isinstance(layer, SkipGRU) else 'gru'}{'+' * (n > 1) * n}": layer
            for n, layer in enumerate(layers)
        }
        return StepGraph(
            [
                op
                for name, layer in stacks.items()
                for op in stack_ops([_Cell(w, layer.relu) for w in layer.weights], name)
            ]
        )

    def _run(self, layers: list[WindowGRU], frames: Tensor, sequences: list[tuple[Tensor, range]]) -> list[Tensor]:
        depth, (starts, steps) = sum(layer.cells.num_layers for layer in layers), sequences[0]
        count = chunk_count(self.executor, len(steps), depth, self.chunk, frames.device)
        # On the CPU a batch with a block of rows for each thread is better spread by rows, which never idles.
        by_rows = frames.is_cpu and (
            len(starts) > ROWS * (torch.get_num_threads() - 1) or layers[0].cells.num_layers == 1
        )
        if self.chunk is None and (count == 1 or by_rows):
            return [run_layers(layer, frames, *sequence) for layer, sequence in zip(layers, sequences)]

        inputs: list[list[Any]] = []
        for layer, (starts, steps) in zip(layers, sequences):
            size = self.chunk if self.chunk and layer is layers[0] else -(-len(steps) // count)
            parts = [steps[at : at + size] for at in range(0, size * count, size)]
            if frames.is_cuda:  # Gathered chunks have shapes that recur, and suit cuDNN.
                gathered = frames[
                    starts[:, None] + torch.arange(steps.start, steps.stop, steps.step, device=frames.device)
                ]
                inputs.append([*gathered.split(size, 1), *[None] * count][:count])
            else:
                projected = linear(frames, layer.weights[0][0], layer.weights[0][2])
                inputs.append([(projected, starts, part) if part else None for part in parts])

        def run(inputs: list[list[Any]]) -> list[Tensor]:
            graph, ends = (
                self.graph(layers),
                torch.tensor([layer.cells.num_layers for layer in layers]).cumsum(0).tolist(),
            )
            named = {str(graph.ops[first].reads[0]): chunks for first, chunks in zip([0, *ends], inputs)}
            wanted = [graph.ops[end - 1].writes[not layer.every_state] for end, layer in zip(ends, layers)]
            results = zip(layers, self.executor(graph, named, wanted))
            return [
                torch.cat([s for s in steps if s is not None], 1) if layer.every_state else steps[-1]
                for layer, steps in results
            ]

        return self.replay(run, nn.ModuleList(layers), inputs) if self.replay and frames.is_cuda else run(inputs)
