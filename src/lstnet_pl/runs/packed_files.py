"""The packed file: safetensors, with the architecture as JSON under one metadata key. It holds no pickle."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from lstnet_pl.errors import UserError, first_line
from lstnet_pl.files import replacing
from lstnet_pl.models.packing import pack
from lstnet_pl.runs import networks

FORMAT = 1
_KEY = "lstnet_pl"


def save_packed(module: nn.Module, path: str | os.PathLike[str], architecture: dict[str, Any] | None = None) -> None:
    """Write the result of `pack`. The same module always gives the same bytes.

    `architecture` is a run's task, model settings and problem. Without it, loading needs the network supplied again.
    """
    tensors = {name: tensor.contiguous().clone() for name, tensor in module.state_dict().items()}

    def set_aside(tensor: Tensor) -> str:
        tensors[name := f"{_KEY}:{len(tensors)}"] = tensor.contiguous().clone()
        return name

    header = {"format": FORMAT, "architecture": tree_map_only(Tensor, set_aside, architecture)}
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, {_KEY: json.dumps(header)}))


def load_packed(path: str | os.PathLike[str], module: nn.Module | networks.Constructor | None = None) -> nn.Module:
    """Load a packed model for inference on the CPU.

    For a network of your own, `module` is its class if a run exported it, or else an unpacked instance of it.
    """
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            text, tensors = (file.metadata() or {}).get(_KEY), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"{path} is absent, cut short or not safetensors ({first_line(error)}); export it again"
        ) from error
    try:
        header = json.loads(text or "")
        version, architecture = header["format"], header["architecture"]
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} was not written by lstnet_pl; give a file from command=export") from error
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this release reads {FORMAT}; upgrade lstnet_pl")
    if not isinstance(module, nn.Module):
        if architecture is None:
            raise UserError(
                f"{path} holds a network that is not built in; supply it with load_packed(path, module=...)"
            )
        architecture = tree_map(
            lambda leaf: tensors.pop(leaf, leaf) if str(leaf).startswith(f"{_KEY}:") else leaf, architecture
        )
        architecture["model"].pop("_target_", None)
        with torch.random.fork_rng(devices=[]):
            module = networks.whole_model(architecture, architecture["problem"], module)
    fast = pack(module)
    try:
        fast.load_state_dict({name: tensor for name, tensor in tensors.items() if not name.startswith(f"{_KEY}:")})
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit this network ({str(error).splitlines()[1].strip()[:200]}); supply its own"
        ) from error
    return fast
