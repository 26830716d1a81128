"""The checkpoint format: Lightning's, with an entry that holds all else that is needed to use the model.

A checkpoint holds tensors and plain values only, and is always loaded with `weights_only=True`.
"""

import os
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing

FORMAT = 1
ENTRY = "lstnet_pl"

type Checkpoint = dict[str, Any]


def save(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(tree_map_only(Tensor, Tensor.cpu, checkpoint), file)


def locate(path: str | os.PathLike[str], name: str = "best.ckpt") -> Path:
    """A checkpoint, given itself or its run directory."""
    given = Path(str(path)).expanduser()
    found = given / "checkpoints" / name if given.is_dir() else given
    if not found.is_file():
        raise UserError(f"there is no checkpoint {found}; give a path like RUN/checkpoints/{name}")
    return found.resolve()


def load(path: str | os.PathLike[str]) -> Checkpoint:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, but never reads them.
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise UserError(
            f"{path} is damaged, or holds more than tensors and plain values; use another checkpoint"
        ) from error
    entry = checkpoint.get(ENTRY) if isinstance(checkpoint, dict) else None
    if not isinstance(entry, dict) or not {"format", "settings", "problem"} <= entry.keys():
        raise UserError(f"{path} was not written by lstnet_pl; give a path like RUN/checkpoints/best.ckpt")
    if entry["format"] != FORMAT:
        raise UserError(f"{path} has format {entry['format']}, and this release reads {FORMAT}; upgrade lstnet_pl")
    return checkpoint


def weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return {name.removeprefix("model."): value for name, value in checkpoint["state_dict"].items()}


def restore(model: torch.nn.Module, checkpoint: Checkpoint) -> None:
    try:
        model.load_state_dict(weights(checkpoint))
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise UserError(f"the checkpoint does not fit the model ({detail}); drop the model.* overrides") from error


def borrow(model: torch.nn.Module, checkpoint: Checkpoint, prefix: str = "") -> list[str]:
    """Take the weights under `prefix` whose names and shapes match, and list the others."""
    own = {name: value for name, value in model.state_dict().items() if name.startswith(prefix)}
    offered = {name: value for name, value in weights(checkpoint).items() if name.startswith(prefix)}
    matching = {name: value for name, value in offered.items() if name in own and own[name].shape == value.shape}
    if not matching:
        raise UserError("no weight of init_from fits this model; start from a run of the same architecture")
    model.load_state_dict(matching, strict=False)
    return sorted((own.keys() | offered.keys()) - matching.keys())
