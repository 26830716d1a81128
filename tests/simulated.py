"""Devices that are truly distinct, on a machine that has only a CPU.

Plain `cpu:0` and `cpu:1` tensors mix freely, and so prove nothing about placement. Under `SimulatedDevices`, a tensor
that is made on or moved to `cpu:N` says so, and an operation that mixes devices raises, as it would on GPUs.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_INDEXING = aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default, aten.index_put.default


class Placed(torch.Tensor):
    @staticmethod
    def __new__(cls, data, device):
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset(), "dtype": data.dtype}
        placed = torch.Tensor._make_wrapper_subclass(cls, data.shape, device=device, **layout)
        placed.held = data
        return placed

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __repr__(self):
        return f"Placed({self.held}, {self.device})"

    def __tensor_flatten__(self):
        return ["held"], self.device

    @staticmethod
    def __tensor_unflatten__(tensors, device, *_):
        return Placed(tensors["held"], device)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    checked = args[:1] if op is aten.copy_.default else (args[0], args[2:]) if op in _INDEXING else (args, kwargs)
    tensors = [x for x in tree_leaves(checked) if isinstance(x, Placed) or (isinstance(x, torch.Tensor) and x.ndim)]
    devices = {x.device for x in tensors}
    if len(devices) > 1:
        raise RuntimeError(f"{op} mixes the devices {sorted(map(str, devices))}")
    device = kwargs.get("device") or next(iter(devices), torch.device("cpu"))
    inner_args, inner_kwargs = tree_map_only(Placed, lambda x: x.held, (args, kwargs))
    result = op(*inner_args, **inner_kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {}))
    if device.index is None:
        return result
    result = tree_map_only(torch.Tensor, lambda x: Placed(x, device), result)
    return return_and_correct_aliasing(op, args, kwargs, result) if devices == {device} else result


class SimulatedDevices(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def plain(tensor):
    return getattr(tensor.detach(), "held", tensor.detach())
