"""The `export` command."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only

from lstnet_pl.errors import UserError
from lstnet_pl.files import replacing
from lstnet_pl.models.packing import pack
from lstnet_pl.models.summary import summary
from lstnet_pl.runs.console import quiet, say, show_table
from lstnet_pl.runs.packed_files import save_packed


def export(run: Any, out: Path) -> None:
    writers = {".safetensors": _packed, ".onnx": _onnx}
    if out.suffix not in writers:
        raise UserError(f"out={out} is of no known type; end it in {' or '.join(writers)}")
    writers[out.suffix](run, out)


def _packed(run: Any, out: Path) -> None:
    fast = pack(run.model)
    model = {key: value for key, value in run.config["model"].items() if key != "_target_"}
    problem = run.stored | {"seen": 0}  # Which data trained it is for `test` alone, and can be long.
    save_packed(fast, out, {"task": run.config["task"], "model": model, "problem": problem})
    layers = summary(fast, *tree_map_only(Tensor, lambda x: x[:1], run.example()))
    show_table(list(layers), layers.astype(object).fillna("").to_numpy().tolist())
    whole = sum(tensor.nbytes for tensor in run.model.state_dict().values())
    say(f"{out.stat().st_size:,} bytes, against {whole:,} in float32")


def _onnx(run: Any, out: Path) -> None:
    """The batch size is free."""
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UserError(f"out={out} needs the onnx extra; run pip install '.[onnx]' in the project's folder") from error
    example, batch = run.example(), torch.export.Dim("batch")
    shapes = tree_map(lambda x: None if x is None else {0: batch}, example)
    with replacing(out) as draft, quiet("torch", "torch.onnx", "onnxscript", "onnx_ir"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(run.model, example, dynamic_shapes=shapes, verbose=False, **run.signature())
        program.save(draft, external_data=False)  # type: ignore[union-attr]
