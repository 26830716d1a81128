import pytest
import torch
from torch.testing import assert_close

from lstnet_pl.ops.signs import binary_weight, binary_weight_twin


@pytest.mark.parametrize("shape", [(1, 1), (7, 65), (5, 20, 3, 2), (300, 1000)])
def test_the_binary_weight_matches_its_twin(shape):
    torch.set_num_threads(2)
    weight, grad = (3 * torch.randn(shape)).round().div(2).requires_grad_(), torch.randn(shape)  # With 0, -0 and ±1.
    results = (op(weight) for op in (binary_weight, binary_weight_twin))
    assert_close(*([y, *torch.autograd.grad(y, weight, grad)] for y in results))


def test_a_nan_spoils_its_filter_alone():
    weight = torch.tensor([[1.0, torch.nan], [1.0, -3.0]])
    assert_close(binary_weight(weight), torch.tensor([[torch.nan] * 2, [2.0, -2.0]]), equal_nan=True)
