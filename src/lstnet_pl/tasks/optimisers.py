"""Optimisers that train some weights by a rule of their own, and all others by AdamW."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.layers.local_head import CellMLP
from lstnet_pl.ops.signs import is_positive


class _BesideAdam(torch.optim.AdamW):
    """The last group follows `update`. Being one optimiser, it takes one schedule and needs no manual loop."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        group = self.param_groups[-1]
        with torch.no_grad():
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not self.state[weight]:
                    self.state[weight] = {"step": torch.zeros(()), "mean": torch.zeros_like(weight)}
                self.update(weight, weight.grad, self.state[weight]["mean"], group)
                weight.grad = None  # So that AdamW passes it by.
        super().step()
        return loss

    def update(self, weight: Tensor, grad: Tensor, mean: Tensor, group: dict[str, Any]) -> None:
        raise NotImplementedError


class Bop(_BesideAdam):
    """Helwegen et al. (2019): flip a binary weight once its gradient's running mean opposes it by over `threshold`.

    The group's `lr` is the rate at which that mean moves, so a schedule lowers it.
    """

    def update(self, weight: Tensor, grad: Tensor, mean: Tensor, group: dict[str, Any]) -> None:
        mean.lerp_(grad, group["lr"])
        weight.copy_(weight.where(mean.where(is_positive(weight), -mean) <= group["threshold"], -weight))


class Muon(_BesideAdam):
    """Jordan et al. (2024): step along the momentum with all its singular values brought near 1.

    torch's own does so in bfloat16, which most CPUs lack, and takes no convolution.
    """

    def update(self, weight: Tensor, grad: Tensor, mean: Tensor, group: dict[str, Any]) -> None:
        x = grad.lerp(mean.lerp_(grad, 0.05), 0.95).flatten(1)
        x = x / (x.norm() + 1e-12)
        for _ in range(5):  # Newton-Schulz
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_(x.view_as(weight), alpha=group["lr"] * 0.2 * max(x.shape) ** 0.5)  # About the size of Adam's step.


def hidden_weights(model: nn.Module) -> list[Tensor]:
    """What Muon suits: the local head's hidden layers, and every convolution but the first."""
    heads = (layer for layer in model.modules() if isinstance(layer, CellMLP))
    convolutions: list[Tensor] = [layer.weight for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    return [*(layer.weight for head in heads for layer in (head.of_features, head.hidden)), *convolutions[1:]]
