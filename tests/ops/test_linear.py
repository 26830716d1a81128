import random

import pytest
import torch
from torch.testing import assert_close

from lstnet_pl.ops.linear import linear, linear_twin


@pytest.mark.parametrize("seed", range(30))
def test_the_kernel_matches_its_twin(seed):
    rng = random.Random(seed)
    torch.set_num_threads(rng.choice([1, 2, 3]))
    taps, cells, channels = rng.choice([1, 1, 2, 6]), rng.choice([7, 130, 901]), rng.choice([3, 17, 48, 100, 700])
    rows = 5_000_000 // (taps * cells * channels) + rng.randint(6, 20)  # Enough work to be given to the kernel.
    # Small integers keep every sum exact, so that no rounding can move a ReLU's edge.
    shapes = [(rows, cells), (channels, taps * cells), (channels,)]
    tensors = [torch.randint(-2, 3, shape).float().requires_grad_() for shape in shapes]
    ours, twin = (op(*tensors, taps=taps, relu=seed % 2 == 0) for op in (linear, linear_twin))
    assert type(ours.grad_fn) is not type(twin.grad_fn)
    grad = torch.randint_like(twin, -2, 3)
    assert_close(
        [ours, *torch.autograd.grad(ours, tensors, grad)],
        [twin, *torch.autograd.grad(twin, tensors, grad)],
        atol=0,
        rtol=0,
    )


def test_a_nan_survives_the_relu():
    x = torch.randn(1000, 100)
    x[500, 3] = torch.nan
    y = linear(x, torch.randn(50, 200), torch.zeros(50), taps=2, relu=True)
    assert y.isnan().all(1).nonzero().flatten().tolist() == [499, 500]
