"""Data parallelism in one process: a replica of a module per device, each in a thread."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.parallel.backends import Threads
from lstnet_pl.parallel.devices import Device, Shards, chosen, existing, gather, memory_of, move, scatter
from lstnet_pl.parallel.plan import Task, schedule
from lstnet_pl.parallel.tape import Call, Program
from lstnet_pl.parallel.thread_state import run_on


class Replicas:
    """Scatters the arguments of a call along `dim`, runs a replica per device, and gathers on `output_device`.

    There is one set of parameters, on the first device; replicas hold differentiable copies. In training, batch norm
    sees only its replica's part of a batch, and its running statistics become the replicas' mean, weighted by size.
    """

    def __init__(
        self, devices: Sequence[Device] | None = None, output_device: Device | None = None, dim: int = 0
    ) -> None:
        self.devices, self.dim = chosen(devices), dim
        self.output_device = self.devices[0] if output_device is None else existing(output_device)
        self.backend = Threads(self.devices)
        _warn_if_unbalanced([device for device in self.devices if device.type == "cuda"])

    def __reduce__(self) -> Any:
        return Replicas, (self.devices, self.output_device, self.dim)

    def __call__(self, module: nn.Module, method: str, /, *args: Any, **kwargs: Any) -> Any:
        parts, sizes = scatter((args, kwargs), len(self.devices), self.dim)
        parameters, twins = list(module.parameters()), [dict[int, Tensor]() for _ in parts]
        seeds = torch.randint(2**62, (len(parts),)).tolist() if module.training else [None] * len(parts)

        def work(number: int, arguments: Any) -> Any:
            replica = _replica(module, memory_of(self.devices[number]), twins[number], {})
            # The hooks of the module itself have run once, around this call, if it is installed as its `forward`.
            call = replica if method == "forward" and "forward" not in vars(module) else getattr(replica, method)
            return call(*arguments[0], **arguments[1])

        calls = {
            Task("replica", n): Call(
                partial(run_on, self.devices[n], partial(work, n), seed, f"replica {n}"), [n], [~n], parameters
            )
            for n, seed in enumerate(seeds)
        }
        plan = schedule(dict.fromkeys(calls, ()), lambda task: task.step)
        results = Program(calls, plan, plan, self.backend)(dict(enumerate(parts)), [~n for n in range(len(parts))])
        if module.training:
            _merge_buffers(module, twins, sizes)
        return gather(results, self.output_device, self.dim)


def _replica(
    module: nn.Module, device: torch.device, twins: dict[int, Tensor], made: dict[int, nn.Module]
) -> nn.Module:
    """A copy of the structure. `functional_call` would swap tensors in the shared module, which threads cannot do."""
    if id(module) in made:
        return made[id(module)]
    replica = made[id(module)] = object.__new__(type(module))
    vars(replica).update(vars(module), _modules={}, _parameters={}, _buffers={})
    vars(replica).pop("forward", None)
    for name, child in module._modules.items():
        replica._modules[name] = None if child is None else _replica(child, device, twins, made)
    for kind in ("_parameters", "_buffers"):
        for name, tensor in getattr(module, kind).items():
            if tensor is not None and id(tensor) not in twins:
                twins[id(tensor)] = tensor.to(device, copy=kind == "_buffers" and module.training)
            getattr(replica, kind)[name] = twins.get(id(tensor))
    return replica


@torch.no_grad()
def _merge_buffers(module: nn.Module, twins: list[dict[int, Tensor]], sizes: list[int]) -> None:
    for buffer in module.buffers():
        versions = [own[id(buffer)].to(buffer.device) for own in twins]
        if buffer.is_floating_point():  # Changes are averaged, so that a buffer which did not change keeps its bits.
            change = sum((v - buffer).nan_to_num(0) * (size / sum(sizes)) for v, size in zip(versions, sizes))
            buffer.data.add_(change)
        else:
            buffer.data.copy_(versions[0])


def _warn_if_unbalanced(gpus: list[torch.device]) -> None:
    properties = [torch.cuda.get_device_properties(gpu) for gpu in gpus]
    for name in ("total_memory", "multi_processor_count") if gpus else ():
        values = [getattr(gpu, name) for gpu in properties]
        if min(values) < 0.75 * max(values):
            weakest = gpus[values.index(min(values))]
            warnings.warn(
                f"{weakest} has {min(values) / max(values):.0%} of the best GPU's {name}; leave it out",
                stacklevel=3,
            )
            return


class Replicated(nn.Module):
    """Stands in for `module`, and runs its `methods` on `Replicas`. Its state dict is the module's, with no prefix.

    With one device, or with no GPU and no list, the module itself runs.
    """

    module: nn.Module

    def __init__(
        self,
        module: nn.Module,
        devices: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
        methods: Sequence[str] = (),
    ) -> None:
        super().__init__()
        replicas = Replicas(devices, output_device, dim)
        module.to(memory_of(replicas.devices[0]))
        shared = {
            name: vars(module)[name] for name in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        }
        vars(self).update(shared, module=module, replicas=replicas, methods=tuple(methods), training=module.training)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("forward", *args, **kwargs)

    def train(self, mode: bool = True) -> "Replicated":
        self.training = self.module.train(mode).training
        return self

    def __getattr__(self, name: str) -> Any:
        if "module" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        return partial(self._call, name) if name in self.methods else getattr(self.module, name)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        replicas: Replicas = self.replicas
        if len(replicas.devices) > 1 or any(isinstance(argument, Shards) for argument in (*args, *kwargs.values())):
            return replicas(self.module, method, *args, **kwargs)
        args, kwargs = move((args, kwargs), replicas.devices[0])
        return move(
            (self.module if method == "forward" else getattr(self.module, method))(*args, **kwargs),
            replicas.output_device,
        )
