"""What each layer of a packed network stores and computes."""

import math
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lstnet_pl.layers import packed
from lstnet_pl.layers.binary import BINARY_LAYERS


def summary(module: nn.Module, *example: Any) -> pd.DataFrame:
    """A row per layer with weights: how it computes, its weights and stored bits, and its multiply-adds on `example`.

    `computes` is `bits` (XOR and popcount), `float, stored as bits`, `float`, or `float, not packed` for a binary layer
    that the kernels cannot run, such as one that pads by reflection.
    """
    rows: dict[nn.Module, dict[str, Any]] = {}
    for name, layer in module.named_modules():
        stored = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
        if isinstance(layer, packed.BitLayer | packed.BitWeights):
            shape, computes = layer.shape, "bits" if isinstance(layer, packed.BitLayer) else "float, stored as bits"
        elif matrices := [
            tensor for key, tensor in layer.state_dict().items() if key.startswith("weight") and tensor.ndim > 1
        ]:
            shape = (len(matrices[0]), sum(matrix.numel() for matrix in matrices) // len(matrices[0]))
            computes = "float, not packed" if isinstance(layer, BINARY_LAYERS) else "float"
        else:
            continue
        bits = sum(8 * tensor.nbytes for tensor in stored)
        rows[layer] = {
            "layer": name,
            "computes": computes,
            "filters": shape[0],
            "weights": math.prod(shape),
            "bits": bits,
        }

    def count(layer: nn.Module, _: Any, y: Any) -> None:
        if not isinstance(y, tuple):
            positions = y.numel() // rows[layer]["filters"] if isinstance(y, Tensor) else math.prod(y.shape[:3])
            rows[layer]["operations"] = rows[layer].get("operations", 0) + positions * rows[layer]["weights"]

    if example:
        hooks = [layer.register_forward_hook(count) for layer in rows]
        try:
            with torch.no_grad():
                module(*example)
        finally:
            for hook in hooks:
                hook.remove()
    return pd.DataFrame(rows.values()).convert_dtypes()
