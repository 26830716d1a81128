"""Capturing a call on CUDA as a graph, so that all its launches cost the host one."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_flatten, tree_unflatten

# A capture keeps its memory, so only this many shapes get one.
_MOST_GRAPHS = 4


class Replay:
    """Calls `function(*arguments)`, whose weights are `module`'s, through a graph once a shape has come three times.

    Any other shape, such as a last and smaller batch, runs as usual. So does a call on the CPU or under autocast, and
    one made while an earlier result still awaits its backward pass, since a graph has one set of buffers.
    """

    def __init__(self) -> None:
        self.seen: Counter[Any] = Counter()
        self.graphs: dict[Any, _Graphs] = {}

    def __reduce__(self) -> Any:
        return Replay, ()

    def __call__(self, function: Callable[..., Any], module: nn.Module, *arguments: Any) -> Any:
        leaves, spec = tree_flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if (
            not all(t.is_cuda for t in tensors)
            or torch.is_autocast_enabled("cuda")
            or torch.cuda.is_current_stream_capturing()
        ):
            return function(*arguments)
        weights = list(module.parameters())
        signature = [(x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else x for x in leaves]
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), module.training
        key = spec, *signature, *modes, *((weight.data_ptr(), weight.requires_grad) for weight in weights)
        if key not in self.graphs and len(self.graphs) < _MOST_GRAPHS:
            self.seen[key] += 1
            if self.seen[key] >= 3:  # The calls before have warmed cuDNN and the allocator up.
                # A weight's node in an earlier graph belongs to the default stream, which a capture must not touch.
                twins = {name: nn.Parameter(p.detach(), p.requires_grad) for name, p in module.named_parameters()}
                with _reparametrize_module(module, dict(twins), tie_weights=True):
                    self.graphs[key] = _Graphs(function, leaves, spec, list(twins.values()))
        graphs = self.graphs.get(key)
        if graphs is None or graphs.awaited() is not None:
            return function(*arguments)
        return tree_unflatten(_Replayed.apply(graphs, *tensors, *weights), graphs.spec)


class _Graphs:
    def __init__(self, function: Callable[..., Any], leaves: list[Any], spec: Any, weights: list[nn.Parameter]) -> None:
        leaves = [x.detach().clone().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in leaves]
        self.inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.awaited: Callable[[], Any] = lambda: None
        with torch.cuda.device(self.inputs[0].device):
            with torch.cuda.graph(self.forward):
                outputs, self.spec = tree_flatten(function(*tree_unflatten(leaves, spec)))
            self.arriving = [torch.zeros_like(output) for output in outputs]
            sources = [*self.inputs, *weights]
            if ends := [pair for pair in zip(outputs, self.arriving) if pair[0].requires_grad]:
                with torch.cuda.graph(self.backward, pool=self.forward.pool()):
                    wanted = [source for source in sources if source.requires_grad]
                    found = iter(
                        torch.autograd.grad([end for end, _ in ends], wanted, [g for _, g in ends], allow_unused=True)
                    )
                self.grads = [next(found) if source.requires_grad else None for source in sources]
        self.outputs = [output.detach() for output in outputs]


class _Ticket:
    """Lives as long as a backward pass may still come."""


class _Replayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *tensors: Tensor) -> tuple[Tensor, ...]:
        for buffer, tensor in zip(graphs.inputs, tensors):
            buffer.copy_(tensor)
        graphs.forward.replay()
        ctx.graphs, ctx.ticket = graphs, _Ticket()
        graphs.awaited = weakref.ref(ctx.ticket)
        return tuple(output.clone() for output in graphs.outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.ticket is None:
            raise RuntimeError("a replayed graph allows one backward pass; set replay=False for more")
        for buffer, grad in zip(ctx.graphs.arriving, grads):
            buffer.copy_(grad)
        ctx.graphs.backward.replay()
        ctx.ticket = None
        return None, *(None if grad is None else grad.clone() for grad in ctx.graphs.grads)
