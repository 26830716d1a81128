import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """Every test starts from one seed, and on one thread, since the suite runs in several processes."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def real_data():
    """Finds a real data file in the download cache."""
    return lambda name: required(Path(os.environ.get("LSTNET_PL_DATA", "no-cache"), name), "the folder LSTNET_PL_DATA")


@pytest.fixture
def fashion_mnist():
    return required(Path("/usr/share/datasets/fashion-mnist"), "Debian's dataset-fashion-mnist")


def required(path, source):
    """CI has all real data, so there a missing file fails."""
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path.name} is absent; it comes from {source}")
    return path


def pytest_configure():
    if "LSTNET_PL_DATA" in os.environ:  # Tests change folder.
        os.environ["LSTNET_PL_DATA"] = str(Path(os.environ["LSTNET_PL_DATA"]).resolve())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
