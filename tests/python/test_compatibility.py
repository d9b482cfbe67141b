"""Released means kept: the interface, stored callers, and a sample of each file format."""

import importlib.util
import subprocess
from pathlib import Path

import pytest
from eaves.qualify import summary, workload

ROOT = Path(__file__).resolve().parents[2]
RELEASED, DATA = ROOT / "tests/released", Path(__file__).parent / "data"

_spec = importlib.util.spec_from_file_location("interface", ROOT / "tools/interface.py")
interface = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(interface)


def test_the_interface_is_kept_and_recorded():
    released, now = interface.read(RELEASED / "interface.tsv"), interface.current()
    assert interface.breaks(released, now) == []
    assert released == now, "run: python tools/interface.py tests/released/interface.tsv"


@pytest.mark.parametrize(
    ("changed", "is_kept"),
    [
        (lambda x, dim=0, keepdim=False, *, out=None, dtype=None: 0, True),
        (lambda x, keepdim=False, dim=0, *, out=None: 0, False),
        (lambda x, dim=-1, *, out=None: 0, False),
        (lambda y, dim=0, *, out=None: 0, False),
        (lambda x, *, dim=0, out=None: 0, False),
        (lambda x, dim=0, *, seed, out=None: 0, False),
        (lambda x, dim=0: 0, False),
    ],
)
def test_which_changes_break(changed, is_kept):
    released = {"f": interface.parameters(lambda x, dim=0, *, out=None: 0)}
    assert (interface.breaks(released, {"f": interface.parameters(changed)}) == []) == is_kept
    assert interface.breaks(released, {}) == ["f: it is gone"]


@pytest.mark.parametrize("source", sorted(RELEASED.glob("*.cpp")), ids=lambda path: path.name)
def test_a_stored_caller_runs(source, tmp_path):
    folder, program = interface.LIBRARIES, tmp_path / "caller"
    flags = [f"-I{ROOT}/include", f"-L{folder}", f"-Wl,-rpath,{folder}", "-leaves"]
    subprocess.run(["c++", "-std=c++20", source, "-o", program, *flags], check=True)
    assert subprocess.check_output(program, text=True) == source.with_suffix(".txt").read_text()


def test_each_format_has_a_sample():
    """test_reports.py opens them."""
    wanted = {f"workload-format-{n + 1}.toml" for n in range(workload.FORMAT)}
    wanted |= {f"report-format-{n + 1}.json" for n in range(summary.FORMAT)}
    assert {path.name for path in DATA.glob("*-format-*")} == wanted
