import os

import pytest
import torch

# Results larger than this take the streaming stores, which small tests would otherwise never reach.
os.environ.setdefault("EAVES_CACHE_BYTES", "20000")


def pytest_addoption(parser):
    parser.addoption(
        "--rounds", type=int, default=1, help="multiplies the number of random samples"
    )


@pytest.fixture
def rounds(request):
    return request.config.getoption("--rounds")


@pytest.fixture
def threads():
    """Sets the thread count, which eaves shares with PyTorch, until the end of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
