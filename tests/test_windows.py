import pytest
import torch
from torch.utils._pytree import tree_map

from lstnet_pl import Windows


@pytest.mark.parametrize("seed", range(10))
def test_parts_hold_their_windows_and_no_other_frames(seed):
    torch.manual_seed(seed)
    windows = Windows(torch.arange(100.0)[:, None], torch.randint(90, (seed + 1,)), seed + 1)
    parts = windows.split(3)
    for part, expected in zip(parts, windows.dense().tensor_split(3), strict=True):
        assert torch.equal(part.dense(), expected)
        assert torch.equal(part.frames.flatten(), expected.unique())


def test_a_window_that_starts_before_the_series_still_does_after_a_move():
    moved = Windows(torch.arange(50.0), torch.tensor([-2, 20]), 4).to(torch.float64)
    assert moved.frames.tolist() == [0, 1, 20, 21, 22, 23]
    assert moved.starts.tolist() == [-2, 2]
    assert (moved.frames.dtype, moved.starts.dtype) == (torch.float64, torch.int64)


def test_windows_are_a_pytree():
    x = torch.randn(2, 3, 4)
    assert torch.equal(tree_map(torch.clone, Windows.of(x)).dense(), x)
