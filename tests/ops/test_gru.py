import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from lstnet_pl.ops.gru import gru, gru_twin

TWINS = Path(__file__).parent, Path(__file__).parents[1] / "layers"


def arguments(batch, hidden, frames=400, device="cpu"):
    inputs, state = torch.randn(frames, 3 * hidden), torch.randn(batch, hidden)
    weight, bias = torch.randn(3 * hidden, hidden) / hidden, torch.randn(3 * hidden)
    return [tensor.to(device).requires_grad_() for tensor in (inputs, weight, bias, state)]


def results(op, tensors, starts, steps, **options):
    y = op(tensors[0], starts, steps, *tensors[1:], **options)
    return [y, *torch.autograd.grad(y.sin().sum(), tensors)]


@pytest.mark.parametrize("seed", range(24))
def test_the_kernel_matches_its_twin(seed, device):
    rng = random.Random(seed)
    torch.set_num_threads(rng.choice([1, 2, 3]))
    batch, stride = rng.choice([1, 2, 3, 8, 13, 40]), rng.choice([1, 3, -2])
    tensors = arguments(batch, rng.choice([1, 5, 16, 33, 100, 128]), device=device)
    starts = torch.randint(100, 200, (batch,), device=device)
    steps = range(7, 7 + stride * rng.choice([1, 16, 45]), stride)
    options = {"relu": seed % 2 == 0, "every_state": seed % 3 == 0}
    for ours, twin in zip(*(results(op, tensors, starts, steps, **options) for op in (gru, gru_twin))):
        assert_close(ours, twin, atol=1e-5 * max(1, twin.detach().abs().max()), rtol=1e-4)


def test_a_long_memory_keeps_its_gradient_to_the_first_step(device):
    tensors, starts = arguments(3, 8, device=device), torch.zeros(3, dtype=torch.long, device=device)
    tensors[2].data[8:16] = 8  # The update gate keeps the state.
    ours, twin = (results(op, tensors, starts, range(400))[-1] for op in (gru, gru_twin))
    assert twin.abs().max() > 0.1
    assert_close(ours, twin, atol=1e-4, rtol=1e-4)


def test_two_ranges_of_steps_chain_into_one(device):
    (inputs, weight, bias, state), starts = arguments(5, 9, device=device), torch.arange(5, device=device)
    middle = gru(inputs, starts, range(11), weight, bias, state)
    assert torch.equal(
        gru(inputs, starts, range(11, 30), weight, bias, middle), gru(inputs, starts, range(30), weight, bias, state)
    )
    assert torch.equal(gru(inputs, starts, range(0), weight, bias, state), state)


def test_reading_past_the_frames_is_refused():
    inputs, weight, bias, _ = arguments(1, 4, frames=10)
    with pytest.raises(IndexError, match="frames 5 to 10"):
        gru(inputs, torch.tensor([5]), range(6), weight, bias)


@pytest.mark.gpu
@pytest.mark.parametrize("relu", [False, True])
def test_on_cuda_a_sequence_that_reads_past_the_frames_is_nan(relu):
    inputs, weight, bias, _ = arguments(1, 4, frames=10, device="cuda")
    states = gru(inputs, torch.tensor([5, 4, -1], device="cuda"), range(6), weight, bias, relu=relu)
    assert states.isnan().sum(1).tolist() == [4, 0, 4]


def test_several_threads_may_call_at_once():
    torch.set_num_threads(2)
    tensors, starts = arguments(32, 32), torch.arange(32)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: results(gru, tensors, starts, range(60)), range(8))
    for other in others:
        assert_close(other, first)


def test_the_kernels_hold_on_a_cpu_without_wide_vectors(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "not gpu",
        *TWINS,
        "-k",
        "matches_its_twin or exact_integers",
    ]
    done = subprocess.run(command, env=os.environ | generic, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
