"""Stacks of recurrent cells, run as a wavefront: while one chunk of timesteps climbs the stack, the next starts."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.errors import UserError, require_count
from lstnet_pl.parallel.cells import GRUCell, LSTMCell
from lstnet_pl.parallel.executor import Executor
from lstnet_pl.parallel.replay import Replay
from lstnet_pl.parallel.step_graph import Op, StepGraph, previous

# Steps below which a launch from Python costs more than the overlap gains.
_LEAST_CHUNK = 32


def stack_ops(cells: Sequence[Any], name: str = "layer") -> list[Op]:
    """Cell i reads `{name}{i}` and its own last state, and writes `{name}{i + 1}`."""
    return [
        Op(
            f"{name} {i + 1}",
            cell,
            [f"{name}{i}", previous(f"{name}{i}.state")],
            [f"{name}{i + 1}", f"{name}{i}.state"],
        )
        for i, cell in enumerate(cells)
    ]


def chunk_count(executor: Executor, steps: int, layers: int, chunk: int | None, device: torch.device) -> int:
    """A wavefront idles while it fills and drains, so each stream should get a few chunks."""
    if chunk is not None:
        require_count("chunk", chunk)
        return -(-steps // chunk)
    streams = min(
        [layers, *filter(None, executor.limits), *([torch.get_num_threads()] if device.type == "cpu" else [])]
    )
    return 1 if streams == 1 else max(1, min(2 * streams, steps // _LEAST_CHUNK))


def _tapered(steps: int, count: int) -> list[int]:
    """Chunk lengths. One stream works alone at either end, so of four or more the outer two are a third as long."""
    shares = [1, *[3] * (count - 2), 1] if count > 3 else [1] * count
    ends = [steps * done // sum(shares) for done in accumulate(shares, initial=0)]
    return [stop - start for start, stop in pairwise(ends)]


class Stack(nn.Module):
    """Maps (B, T, C), and optionally a state per cell, to the top cell's outputs (B, T, H) and the cells' last states.

    Args:
        cells: An `nn.GRU` or `nn.LSTM`, whose weights are shared, or a list of cells (see `parallel.cells`).
        chunk: Timesteps per launch; chosen for you by default.
        relu: Give an `nn.GRU` a ReLU candidate.
        replay: On CUDA, capture each shape that recurs as a graph.
    """

    def __init__(
        self,
        cells: nn.GRU | nn.LSTM | Sequence[nn.Module],
        max_streams: int | None = None,
        max_parallel_timesteps: int | None = None,
        chunk: int | None = None,
        relu: bool = False,
        replay: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(cells, nn.RNNBase) and (
            cells.bidirectional or cells.dropout or cells.proj_size or not cells.bias
        ):
            raise UserError(
                f"{cells} is not a plain stack; drop bidirectional, dropout and proj_size, and keep the bias"
            )
        self.cells = cells if isinstance(cells, nn.RNNBase) else nn.ModuleList(cells)
        self.executor, self.chunk, self.relu = Executor(max_streams, max_parallel_timesteps), chunk, relu
        self.replay = Replay() if replay else None

    def graph(self) -> StepGraph:
        cells: Any = self.cells
        if isinstance(cells, nn.RNNBase):
            layers: Any = cells.all_weights
            cells = [
                LSTMCell(weights) if isinstance(cells, nn.LSTM) else GRUCell(weights, self.relu) for weights in layers
            ]
        return StepGraph(stack_ops(cells))

    def forward(self, x: Tensor, states: Sequence[Any] | None = None) -> tuple[Tensor, list[Any]]:
        if not x.shape[1]:
            raise UserError(f"the input of shape {tuple(x.shape)} has no timestep; give (B, T, C) with T of at least 1")
        return self.replay(self._run, self, x, states) if self.replay else self._run(x, states)

    def _run(self, x: Tensor, states: Sequence[Any] | None) -> tuple[Tensor, list[Any]]:
        graph = self.graph()
        names = [op.writes[1] for op in graph.ops]
        count = chunk_count(self.executor, x.shape[1], len(names), self.chunk, x.device)
        chunks = x.split(self.chunk or _tapered(x.shape[1], count), 1)
        outputs, *lasts = self.executor(
            graph, {"layer0": chunks}, [graph.ops[-1].writes[0], *names], dict(zip(names, states or ()))
        )
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0], [steps[-1] for steps in lasts]
