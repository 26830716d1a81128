"""Naming devices, and moving and cutting batches."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from lstnet_pl.errors import UserError
from lstnet_pl.windows import Windows

type Device = torch.device | str | int


def existing(name: Device) -> torch.device:
    """The device of that name; a number is a GPU's. `cpu:0`, `cpu:1` and so on all exist, and run as threads."""
    try:
        device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise UserError(f"{name} is not a device; name one like cuda:0 or cpu:1") from error
    if device.type == "cpu":
        return device
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"there is no device {name}; this machine has cpu and {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", device.index or 0)


def chosen(names: Sequence[Device] | None) -> list[torch.device]:
    """The devices named; by default every GPU, or else the CPU."""
    if names is None:
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())] or [torch.device("cpu")]
    if not isinstance(names, list | tuple) or not names:
        raise UserError(f"devices={names} is not a list of devices; give one like [cuda:0,cuda:1]")
    return [existing(name) for name in names]


def memory_of(device: torch.device) -> torch.device:
    """Where a device's tensors say they lie. All CPU names share one memory, so nothing is copied between them."""
    return torch.empty(0, device=device).device


def _is_whole(value: Any) -> bool:
    return isinstance(value, Windows)


def move(value: Any, device: torch.device) -> Any:
    """Everything that has a `to`, in nested containers."""
    device = memory_of(device)
    return tree_map(lambda leaf: leaf.to(device) if hasattr(leaf, "to") else leaf, value, is_leaf=_is_whole)


class Shards(Sequence[Any]):
    """An argument that is already cut, such as a list of graphs: each replica gets one."""

    def __init__(self, shards: Sequence[Any]) -> None:
        self.shards = list(shards)

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, number: Any) -> Any:
        return self.shards[number]


def scatter(value: Any, most: int, dim: int = 0) -> tuple[list[Any], list[int]]:
    """Cut the tensors and `Windows` in nested containers into up to `most` parts, none empty, and give their sizes."""
    leaves, spec = tree_flatten(value, is_leaf=_is_whole)
    sizes = {leaf.shape[dim] for leaf in leaves if isinstance(leaf, Tensor) and leaf.ndim}
    sizes |= {len(leaf) for leaf in leaves if isinstance(leaf, Windows)}
    ready = {len(leaf) for leaf in leaves if isinstance(leaf, Shards)}
    if len(sizes) > 1 or len(ready) > 1 or max(ready, default=0) > most:
        raise UserError(
            f"cannot cut batches of {sorted(sizes)} and shards of {sorted(ready)} for {most} devices; make them agree"
        )
    size = max(sizes, default=0)
    parts = max(ready, default=min(most, max(size, 1)))

    def cut(leaf: Any) -> Sequence[Any]:
        if isinstance(leaf, Tensor) and leaf.ndim:
            return leaf.tensor_split(parts, dim)
        return leaf if isinstance(leaf, Shards) else leaf.split(parts) if isinstance(leaf, Windows) else [leaf] * parts

    columns = [cut(leaf) for leaf in leaves]
    shares = [size // parts + (part < size % parts) if size else 1 for part in range(parts)]
    return [tree_unflatten([column[part] for column in columns], spec) for part in range(parts)], shares


def gather(parts: Sequence[Any], device: torch.device, dim: int = 0) -> Any:
    """Join results of one structure. Scalars are stacked, and what is no tensor comes from the first part."""

    def join(*leaves: Any) -> Any:
        if not isinstance(leaves[0], Tensor):
            return leaves[0]
        return torch.cat(leaves, dim) if leaves[0].ndim else torch.stack(leaves)

    return tree_map(join, *move(list(parts), device))
