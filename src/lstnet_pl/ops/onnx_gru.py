"""A GRU layer as one ONNX node. torch's own export traces every step first, which takes minutes for a long window."""

from collections.abc import Sequence

import torch
from torch import Tensor


def onnx_gru(x: Tensor, weights: Sequence[Tensor], relu: bool) -> Tensor:
    """(B, T, C) to every state (B, T, H), from one layer of an `nn.GRU`'s weights. It only stands for the node."""

    def reordered(gates: Tensor) -> Tensor:
        reset, update, candidate = gates.chunk(3)
        return torch.cat([update, reset, candidate])[None]

    weight_ih, weight_hh, *biases = map(reordered, weights)
    hidden, activations = weight_hh.shape[2], ["Sigmoid", "Relu" if relu else "Tanh"]
    states = torch.onnx.ops.symbolic(
        "GRU",
        (x.transpose(0, 1), weight_ih, weight_hh, torch.cat(biases, dim=1)),
        {"hidden_size": hidden, "linear_before_reset": 1, "activations": activations},
        dtype=x.dtype,
        shape=(x.shape[1], 1, x.shape[0], hidden),
    )
    return states[:, 0].transpose(0, 1)
