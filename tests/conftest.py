import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """Every test starts from one seed, and on one thread, since the suite runs in several processes."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def real_data():
    """Finds a real data file in the download cache. CI has them all, so there a missing one fails."""

    def find(name):
        path = Path(os.environ.get("LSTNET_PL_DATA", "no-cache"), name).resolve()
        if not path.exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not in the folder LSTNET_PL_DATA")
        return path

    return find


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
