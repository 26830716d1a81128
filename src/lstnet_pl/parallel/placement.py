"""Which device each stage of a model lies on."""

import copy
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from lstnet_pl.errors import require_choice
from lstnet_pl.parallel.devices import Device, existing, move
from lstnet_pl.stages import Stage


def in_turn(stages: int, devices: int) -> list[int]:
    """Each stage takes the next device while one is left."""
    return [min(stage, devices - 1) for stage in range(stages)]


def by_hand(names: Sequence[str], placement: Mapping[str, Device], first: torch.device) -> list[torch.device]:
    """A stage that is not named stays with the one before it."""
    for name in placement:
        require_choice("a stage of placement", name, names)
    devices: list[torch.device] = []
    for name in names:
        devices.append(existing(placement[name]) if name in placement else (devices or [first])[-1])
    return devices


def balanced(costs: Sequence[float], devices: int) -> list[int]:
    """Runs of neighbouring stages, such that the costliest run is as cheap as can be."""

    @cache
    def best(start: int, device: int) -> tuple[float, tuple[int, ...]]:
        if device == devices - 1 or start == len(costs):
            return sum(costs[start:]), (device,) * (len(costs) - start)
        options = ((stop, *best(stop, device + 1)) for stop in range(start + 1, len(costs) + 1))
        return min(
            ((max(sum(costs[start:stop]), worst), (device,) * (stop - start) + rest) for stop, worst, rest in options),
            key=lambda option: option[0],
        )

    return list(best(0, 0)[1])


def measure(stages: Sequence[Stage], values: Mapping[str, Any], device: torch.device) -> dict[str, tuple[float, int]]:
    """For each stage, the seconds of a forward and backward pass, and the bytes of its result.

    Copies run, one at a time, so the model stays as it is and need not fit the device.
    """
    values, measured = dict(values), {}
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        for name, module, reads in stages:
            module, arguments, times = (
                move(copy.deepcopy(module), device),
                move([values[read] for read in reads], device),
                [],
            )
            for _ in range(3):
                start, result = time.perf_counter(), module(*arguments)
                leaves = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
                if ends := [leaf.sum() for leaf in leaves if leaf.requires_grad]:
                    torch.autograd.backward(ends)
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                times.append(time.perf_counter() - start)
            values[name] = tree_map_only(Tensor, lambda x: x.detach().requires_grad_(x.requires_grad), result)
            measured[name] = min(times), sum(leaf.nbytes for leaf in leaves)
    return measured
