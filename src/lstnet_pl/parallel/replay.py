"""Capturing a call on CUDA as a graph, so that all its launches cost the host one."""

import gc
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_flatten, tree_unflatten

from lstnet_pl.ops.buffers import tracing

_MOST_GRAPHS, _MOST_COUNTED = 16, 1024
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_PLAIN = {bool, int, float, str}


class Replay:
    """Calls `function(*arguments)`, whose weights are `module`'s, through a graph once a shape has come three times.

    Any other shape, such as a last and smaller batch, runs as usual. So does a call that something observes, and one
    made while an earlier result still awaits its backward pass, since a graph has one set of buffers.
    """

    def __init__(self) -> None:
        self.seen: Counter[Any] = Counter()
        self.graphs: dict[Any, _Graphs] = {}
        self.addresses: list[int] = []

    def __reduce__(self) -> Any:
        return Replay, ()

    def __call__(self, function: Callable[..., Any], module: nn.Module, *arguments: Any) -> Any:
        leaves, spec = tree_flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not _replayable(tensors) or _hooked(modules := list(module.modules())):
            return function(*arguments)
        weights = list(dict.fromkeys(p for own in modules for p in own._parameters.values() if p is not None))
        buffers = [buffer for own in modules for buffer in own._buffers.values() if buffer is not None]
        if (addresses := [tensor.data_ptr() for tensor in weights + buffers]) != self.addresses:
            self.addresses, self.graphs, self.seen = addresses, {}, Counter()
        signature = [(x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else x for x in leaves]
        key = spec, *signature, *_settings(modules), *(weight.requires_grad for weight in weights)
        if key not in self.graphs and self._is_due(key, tensors[0].device):
            # A weight's node in an earlier graph belongs to the default stream, which a capture must not touch.
            twins = {name: nn.Parameter(p.detach(), p.requires_grad) for name, p in module.named_parameters()}
            with _reparametrize_module(module, dict(twins), tie_weights=True):
                self.graphs[key] = _Graphs(function, leaves, spec, list(twins.values()))
        graphs = self.graphs.get(key)
        if graphs is None or graphs.awaited() is not None:
            return function(*arguments)
        return tree_unflatten(_Replayed.apply(graphs, *tensors, *weights), graphs.spec)

    def _is_due(self, key: Any, device: torch.device) -> bool:
        """Two calls warm the libraries up. A graph keeps as much memory as they took, so there must be room."""
        if len(self.seen) >= _MOST_COUNTED:
            self.seen.clear()
        self.seen[key] += 1
        return (
            self.seen[key] >= 3
            and len(self.graphs) < _MOST_GRAPHS
            and 2 * torch.cuda.memory_reserved(device) < torch.cuda.mem_get_info(device)[0]
        )


def _replayable(tensors: list[Tensor]) -> bool:
    """Nothing follows the ops one by one, and no other thread or stream can be using the graph's buffers."""
    return (
        not tracing()
        and all(type(tensor) is Tensor and tensor.is_cuda for tensor in tensors)
        and threading.current_thread() is threading.main_thread()
        and torch.cuda.current_stream(tensors[0].device) == torch.cuda.default_stream(tensors[0].device)
        and not (torch.is_anomaly_enabled() or torch._C._len_torch_dispatch_stack())
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
    )


def _hooked(modules: list[nn.Module]) -> bool:
    return bool(nn.modules.module._has_any_global_hook()) or any(
        vars(module)[hooks] for module in modules for hooks in _HOOKS
    )


def _settings(modules: list[nn.Module]) -> list[Any]:
    """What decides the launches besides the arguments, such as the grad mode or a layer's rate of dropout."""
    return [
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
        *map(type, modules),
        *(value for module in modules for value in vars(module).values() if type(value) in _PLAIN),
    ]


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Any, stream: torch.cuda.Stream, autocast: bool) -> Iterator[None]:
    """Collecting an old graph would spoil the capture, and a cast that autocast had cached would go stale in it."""
    collecting = gc.isenabled()
    gc.disable()
    torch.clear_autocast_cache()
    try:
        with (
            torch.autocast("cuda", enabled=autocast, cache_enabled=False),
            torch.autograd.set_multithreading_enabled(False),
            torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
        ):
            yield
    finally:
        if collecting:
            gc.enable()


class _Graphs:
    def __init__(self, function: Callable[..., Any], leaves: list[Any], spec: Any, weights: list[nn.Parameter]) -> None:
        leaves = [x.detach().clone().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in leaves]
        self.inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        self.awaited: Callable[[], Any] = lambda: None
        with torch.cuda.device(self.inputs[0].device):
            stream = torch.cuda.Stream()
            with _capturing(self.forward, None, stream, torch.is_autocast_enabled("cuda")):
                outputs, self.spec = tree_flatten(function(*tree_unflatten(leaves, spec)))
            self.arriving = [torch.zeros_like(output) for output in outputs]
            sources = [*self.inputs, *weights]
            if ends := [pair for pair in zip(outputs, self.arriving) if pair[0].requires_grad]:
                (roots, grads), wanted = zip(*ends), [source for source in sources if source.requires_grad]
                with _capturing(self.backward, self.forward.pool(), stream, autocast=False):
                    # Retaining keeps the forward pass's buffers intact, so that this can be replayed more than once.
                    found = iter(torch.autograd.grad(roots, wanted, grads, retain_graph=True, allow_unused=True))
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
            raise RuntimeError("this graph has been through a backward pass; pass retain_graph=True to the first")
        for buffer, grad in zip(ctx.graphs.arriving, grads):
            buffer.copy_(grad)
        ctx.graphs.backward.replay()
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.ticket = None
        copies = iter(torch._foreach_mul([grad for grad in ctx.graphs.grads if grad is not None], 1))  # One launch.
        return None, *(None if grad is None else next(copies) for grad in ctx.graphs.grads)
