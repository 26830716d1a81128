"""Cells for the executor. A cell maps a chunk (B, t, C) and a state, None at first, to (B, t, H) and the next state."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lstnet_pl.ops.gru import cudnn_is_faster, gru
from lstnet_pl.ops.linear import linear


class _Borrowing:
    """A cell over one layer's weights, which belong to another module: input, recurrent, and their two biases."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.weights = list(weights)

    def parameters(self) -> list[Tensor]:
        return self.weights

    def zeros(self, x: Tensor) -> Tensor:
        return self.weights[1].new_zeros(1, len(x), self.weights[1].shape[1])


class GRUCell(_Borrowing):
    """On the fused kernel or cuDNN. `relu` replaces the candidate's tanh."""

    def __init__(self, weights: Sequence[Tensor], relu: bool = False) -> None:
        super().__init__(weights)
        self.relu = relu

    def __call__(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if cudnn_is_faster(self.weights[1], self.relu):
            first = self.zeros(x) if state is None else state[None].contiguous()
            states, last = torch.gru(x, first, self.weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
            return states, last[0]
        weight_ih, weight_hh, bias_ih, bias_hh = self.weights
        inputs, starts = linear(x.flatten(0, 1), weight_ih, bias_ih), torch.arange(len(x), device=x.device) * x.shape[1]
        states = gru(inputs, starts, range(x.shape[1]), weight_hh, bias_hh, state, relu=self.relu, every_state=True)
        return states, states[:, -1]


class LSTMCell(_Borrowing):
    """On torch's own LSTM. The state is (h, c)."""

    def __call__(self, x: Tensor, state: Any) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        first = [self.zeros(x)] * 2 if state is None else [part[None].contiguous() for part in state]
        states, h, c = torch.lstm(x, first, self.weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
        return states, (h[0], c[0])


class Stepwise(nn.Module):
    """A cell from a module that takes one step, as `nn.GRUCell` does. A tuple state outputs its first part."""

    def __init__(self, step: nn.Module) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        outputs = []
        for column in x.unbind(1):
            state = self.step(column, state)
            outputs.append(state if isinstance(state, Tensor) else state[0])
        return torch.stack(outputs, dim=1), state
