import numpy as np
import pytest

from lstnet_pl.data.batches import shuffled
from lstnet_pl.data.splits import split_frames


@pytest.mark.parametrize("run", [1, 5, 16])
def test_an_epoch_holds_each_origin_once_in_full_batches(run):
    first, second = (shuffled(range(7, 500), 32, run, np.random.default_rng(seed)) for seed in (0, 1))
    assert sorted(np.concatenate(first)) == list(range(7, 500))
    assert [len(batch) for batch in first] == [32] * 15 + [13]
    assert not np.array_equal(first[0], second[0])


def test_splits_are_cut_where_the_design_says():
    for frames in range(5, 3000):
        splits = split_frames(frames, [0.6, 0.2, 0.2])
        assert (splits.val.start, splits.test.start, splits.test.stop) == (int(0.6 * frames), int(0.8 * frames), frames)
    assert split_frames(10, [0.7, 0.1, 0.2]).test.start == 8
