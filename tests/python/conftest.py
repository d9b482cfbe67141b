import collections
import os
import zlib

import devices
import pytest
import torch

# Results larger than this take the streaming stores, which small tests would otherwise never reach.
os.environ.setdefault("EAVES_CACHE_BYTES", "20000")


def pytest_addoption(parser):
    parser.addoption(
        "--rounds", type=int, default=1, help="multiplies the number of random samples"
    )
    parser.addoption(
        "--device",
        help="run the portable tests on the CUDA module: cuda, or emulated (see tools/emulate.sh)",
    )
    parser.addoption("--workload", action="store_true", help="emulate the whole workload too")
    parser.addoption("--long", action="store_true", help="pretrained models, and all of OpInfo")
    parser.addoption("--share", default="1/1", metavar="I/N", help="run every Nth case of a spec")


DEVICE = pytest.StashKey()


def pytest_configure(config):
    name = config.getoption("--device")
    config.stash[DEVICE] = name and devices.install(name)


def pytest_collection_modifyitems(config, items):
    name = config.getoption("--device")
    part, parts = map(int, config.getoption("--share").split("/"))

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        of_spec = "call" in getattr(item, "fixturenames", ())
        if of_spec and zlib.crc32(item.nodeid.encode()) % parts != part - 1:
            return False
        if "long" in marks and not config.getoption("--long"):
            return False
        if marks & {"emulated", "cuda"}:
            return name in marks
        return not name or ("portable" in marks and "cpu_only" not in marks)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that tests have recorded."""
    totals = collections.Counter()
    for report in terminalreporter.getreports("passed"):
        totals.update(dict(report.user_properties))
    for name, count in totals.items():
        terminalreporter.write_line(f"{name}: {count:,}")


@pytest.fixture
def emulator(request):
    return request.config.stash[DEVICE]


@pytest.fixture
def rounds(request):
    return request.config.getoption("--rounds")


@pytest.fixture
def threads():
    """Sets the thread count, which eaves shares with PyTorch, until the end of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
