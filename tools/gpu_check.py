"""Checks eaves on a GPU, from a bare copy of the tree and without a network.

It needs nvcc, CMake, Ninja, and a Python with PyTorch, NumPy, nanobind, pytest and rich. Each step
builds first if it has to, and adds its part to report.md. With no step named, all of them run.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WORK = Path(os.environ.get("EAVES_HOME", tempfile.gettempdir()), "eaves-gpu-check")
BUILD = WORK / "build"
PYTEST = [sys.executable, "-m", "pytest", "--device", "cuda", "-p", "no:cacheprovider"]
PYTEST += ["--tb=short", "-rf"]

Command = Sequence[object]


def architecture() -> str:
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader", "-i", "0"]
    if not shutil.which(query[0]):
        return "90"
    return subprocess.check_output(query, text=True).strip().replace(".", "")


def build() -> Iterator[Command]:
    """No CPU kernels, so neither Highway nor oneDNN: the references are PyTorch's."""
    options = ["-DEAVES_PYTHON=ON", "-DEAVES_CUDA=ON", "-DEAVES_CPU_PLATFORMS=none"]
    options += [f"-DCMAKE_CUDA_ARCHITECTURES={architecture()}-real"]
    yield [
        "cmake",
        "-S",
        ROOT,
        "-B",
        BUILD,
        "-GNinja",
        f"-DPython_EXECUTABLE={sys.executable}",
        *options,
    ]
    yield ["cmake", "--build", BUILD]
    shutil.copytree(ROOT / "python", BUILD / "python", dirs_exist_ok=True)
    yield [sys.executable, "-m", "eaves", "info"]
    yield [
        sys.executable,
        "-c",
        f"import ctypes; ctypes.CDLL('{BUILD}/python/eaves/libeaves_cuda.so')",
    ]


def specs() -> Iterator[Command]:
    """Only the files with tests for a GPU, since others import packages that it does not need."""
    workers = ["-n", min(os.cpu_count() or 1, 15)] if importlib.util.find_spec("xdist") else []
    files = sorted(ROOT.glob("tests/python/test_*.py"))
    files = [path for path in files if re.search(r"mark\.(portable|cuda)\b", path.read_text())]
    yield ["env", "OMP_NUM_THREADS=1", "OMP_WAIT_POLICY=passive", *PYTEST, *workers, *files]


def speed() -> Iterator[Command]:
    yield [sys.executable, "benchmarks/gpu.py", "--json", WORK / "kernels.json"]


def qualify(name: str, half: int, compiles: bool) -> Iterator[Command]:
    """Half of the rows. torch.compile takes seconds a case, so it gets bfloat16 forward alone."""
    text = (ROOT / "python/eaves/qualify/world_model.toml").read_text()
    rows = re.findall(r'^id = "(\w+)"', text, re.MULTILINE)[half::2]
    if compiles:
        text = re.sub(r"(?m)^directions = .*", 'directions = ["forward"]', text)
        text = re.sub(r'(?m)^dtypes = .*"bfloat16".*', 'dtypes = ["bfloat16"]', text)
    (WORK / "workload.toml").write_text(text)
    command = [sys.executable, "-m", "eaves", "qualify", WORK / "workload.toml", "--device", "cuda"]
    yield [
        *command,
        "--rows",
        ",".join(rows),
        "--json",
        WORK / f"{name}.json",
        *["--compile"] * compiles,
    ]


def sanitize() -> Iterator[Command]:
    """Without PyTorch's cache, each tensor is an allocation whose bounds the tool knows."""
    start = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode=1"]
    start += ["--kernel-name", "kns=eaves", "--print-limit", "5"]
    seams = ["tests/python/test_cuda.py", "-k", "not float64 and not 000"]
    layouts = ["tests/python/test_specs.py", "-k", "test_layouts", "--share", "1/3"]
    for tool, tests in (
        ("memcheck", layouts),
        ("memcheck", seams),
        ("racecheck", seams),
        ("synccheck", seams),
    ):
        yield [*start, "--tool", tool, *PYTEST, *tests]


STEPS: dict[str, Callable[[], Iterator[Command]]] = {
    "build": build,
    "specs": specs,
    "speed": speed,
    "qualify1": lambda: qualify("qualify1", 0, False),
    "qualify2": lambda: qualify("qualify2", 1, False),
    "compile1": lambda: qualify("compile1", 0, True),
    "compile2": lambda: qualify("compile2", 1, True),
    "sanitize": sanitize,
}


def run(step: str, deadline: float) -> bool:
    started, status = time.monotonic(), "passed"
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    (WORK / f"{step}.json").unlink(missing_ok=True)
    with (WORK / f"{step}.log").open("w") as log:
        for command in STEPS[step]():
            words = ["timeout", f"{max(deadline - time.monotonic(), 1):.0f}", *map(str, command)]
            code = subprocess.run(
                words, cwd=ROOT, env=environment, stdout=log, stderr=log
            ).returncode
            if code != 0:
                status = "ran out of time" if code == 124 else "FAILED"
                break
    line = f"{step}: {status} in {time.monotonic() - started:.0f} s"
    (WORK / f"{step}.status").write_text(line)
    tail = (WORK / f"{step}.log").read_text().splitlines()[-3 if status == "passed" else -50 :]
    print(*tail, line, sep="\n", flush=True)
    return status == "passed"


def _row(name: str, rows: list[dict[str, Any]]) -> str:
    cases = [case for row in rows for case in row["cases"]]
    timed = [c for c in cases if c["timing"] and "bfloat16" in c["call"]]

    def least(key: str, form: str, forward: bool = True) -> str:
        values = [c["timing"][key] for c in timed if (c["direction"] == "forward") == forward]
        return format(min(filter(None, values)), form) if any(values) else ""

    figures = [least("roofline", ".0%"), least("roofline", ".0%", False)]
    figures += [least("speedup", ".2f"), least("compiled_speedup", ".2f")]
    verdicts = ", ".join(sorted({row["verdict"] for row in rows}))
    return f"| {name} | {verdicts} | {' | '.join(figures)} |"


def report(out: Path) -> None:
    """Steps that have not run are listed as such."""
    parts = {s: json.loads(p.read_text()) for s in STEPS if (p := WORK / f"{s}.json").exists()}
    lines = ["# eaves on a GPU", ""]
    lines += {
        f"{p['machine']['processor']}, PyTorch {p['machine']['torch']}\n" for p in parts.values()
    }
    for step in STEPS:
        status = WORK / f"{step}.status"
        lines.append(f"- {status.read_text() if status.exists() else f'{step}: not run'}")
    lines += [
        "",
        "Each row's slowest bfloat16 case: its speed as a share of a copy's, and its speed-ups.",
        "",
    ]
    lines += [
        "| Row | Verdict | Forward | Derivatives | Over eager | Over compile |",
        "|---" * 6 + "|",
    ]
    rows: dict[str, list[dict[str, Any]]] = {}
    for row in (row for part in parts.values() for row in part["rows"]):
        rows.setdefault(f"{row['id']} {row['title']}", []).append(row)
    lines += [_row(name, rows[name]) for name in sorted(rows)]
    out.mkdir(parents=True, exist_ok=True)
    (out / "report.md").write_text("\n".join(lines) + "\n")
    (out / "qualify.json").write_text(json.dumps(parts))
    if (WORK / "kernels.json").exists():
        shutil.copy(WORK / "kernels.json", out)
    logs = (
        f"== {path.stem}\n{path.read_text()[-2_000_000:]}" for path in sorted(WORK.glob("*.log"))
    )
    (out / "steps.log").write_text("".join(logs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="the report's folder")
    parser.add_argument("--seconds", type=float, default=580, help="the most for one step")
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"no step {min(unknown)!r}; the steps are {', '.join(STEPS)}")
    WORK.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + arguments.seconds  # The first step's includes the build.
    built = passed = run("build", deadline)
    for step in [s for s in arguments.steps or STEPS if s != "build" and built]:
        passed &= run(step, deadline)
        deadline = time.monotonic() + arguments.seconds
        report(arguments.out)
    report(arguments.out)
    print(f"The report is {arguments.out / 'report.md'}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
