import collections
import json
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
    parser.addoption("--long", action="store_true", help="models, builds, and all of OpInfo")
    parser.addoption("--share", metavar="I/N", help="run every Nth case of a spec")
    parser.addoption("--quick", action="store_true", help="--share=1/3, but all of test_directions")


DEVICE = pytest.StashKey()


def pytest_configure(config):
    name = config.getoption("--device")
    os.environ["EAVES_ACL_DEVICE"] = "cuda" if name else "cpu"
    config.stash[DEVICE] = name and devices.install(name)


def pytest_collection_modifyitems(config, items):
    name = config.getoption("--device")
    share = config.getoption("--share")
    is_quick = config.getoption("--quick") and not share
    part, parts = map(int, (share or ("1/3" if is_quick else "1/1")).split("/"))

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        of_spec = "call" in getattr(item, "fixturenames", ())
        of_spec &= not (is_quick and item.name.startswith("test_directions"))
        if of_spec and zlib.crc32(item.nodeid.encode()) % parts != part - 1:
            return False
        if "long" in marks and not config.getoption("--long"):
            return False
        if marks & {"emulated", "cuda"}:
            return name in marks
        return not name or ("portable" in marks and "cpu_only" not in marks)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_runtest_logfinish():
    """After a failed assertion a GPU fails every call, so xdist has to start another process."""
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that tests have recorded."""
    totals = collections.Counter()
    for report in terminalreporter.getreports("passed"):
        totals.update(dict(report.user_properties))
    for name, count in totals.items():
        terminalreporter.write_line(f"{name}: {count:,}")


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs `eaves` in an empty folder. Gives the status and all output."""
    from eaves import cli
    from eaves.qualify import timing

    monkeypatch.setattr(timing, "keep_freed_memory", lambda: None)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = cli.main([*map(str, words)])
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def qualify(command, tmp_path):
    """Qualifies a file's text, on small tensors. Gives the status, the report and all output."""

    def run(text, *flags, name="workload.toml"):
        source, target = tmp_path / name, tmp_path / "report.json"
        target.unlink(missing_ok=True)
        if text is not None:
            source.write_bytes(text if isinstance(text, bytes) else text.encode())
        given = [] if text is None else [source]
        status, printed = command(
            "qualify", *given, "--memory=2", "--effort=0", f"--json={target}", *flags
        )
        return status, json.loads(target.read_text()) if target.exists() else None, printed

    return run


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
