"""Muon (Jordan et al. 2024) for the hidden matrices of the local head, and AdamW for all else, as one optimiser."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.layers.local_head import CellMLP

_MOMENTUM = 0.95
# The size of a step relative to Adam's at the same learning rate.
_GAIN = 0.2


def hidden_matrices(model: nn.Module) -> list[Tensor]:
    heads = (layer for layer in model.modules() if isinstance(layer, CellMLP))
    return [layer.weight for head in heads for layer in (head.of_features, head.hidden)]


def _orthogonalised(x: Tensor) -> Tensor:
    """Bring all singular values near 1, by five Newton-Schulz steps. torch's own works in bfloat16, which is slow on most CPUs."""
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.AdamW):
    def __init__(
        self, groups: list[dict[str, Any]], matrices: Sequence[Tensor], lr: float, weight_decay: float, fused: bool
    ) -> None:
        super().__init__([*groups, {"params": matrices, "weight_decay": weight_decay}], lr, fused=fused)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        group = self.param_groups[-1]
        with torch.no_grad():
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight] = self.state[weight] or {
                    "step": torch.zeros(()),
                    "mean": torch.zeros_like(weight),
                }
                direction = _orthogonalised(
                    weight.grad.lerp(state["mean"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                )
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction, alpha=group["lr"] * _GAIN * max(weight.shape) ** 0.5)
                weight.grad = None  # So that AdamW passes it by.
        super().step()
        return loss
