"""Runs clang-tidy once on each C++ file of a build: `python tools/tidy.py BUILD_DIR [--analyze]`.

The path analyser takes two thirds of the time, so it runs apart: --analyze runs it alone.

Files that are compiled several times are checked as libeaves has them, or else as the last CPU
module does. One operator file of each skeleton is also checked as a module, for the kernel headers.
CUDA sources are checked as the emulation compiles them. A file that was clean is not checked again
until it or one of its headers changes, in any checkout whose build is in the same folder.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
AS_MODULE = ("src/skeleton/basic.cpp", "src/ops/activation/softmax.cpp")
KEPT = ("-I", "-D", "-m", "-std", "-isystem", "/", "-fopenmp")
MATCHERS = ("bugprone", "misc", "modernize", "performance", "readability")
LEFT_OUT = MATCHERS if "--analyze" in sys.argv else ("clang-analyzer",)
OPTIONS = ["--quiet", "--checks=" + ",".join(f"-{group}-*" for group in LEFT_OUT)]
STAMPS = "tidy-stamps"

Job = tuple[str, list[str]]


def jobs(build: Path) -> list[Job]:
    found: dict[tuple[str, bool], list[str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        path = Path(entry["file"])
        if (
            path.is_relative_to(ROOT)
            and path.suffix in (".cpp", ".cu")
            and "nvcc" not in entry["command"]
        ):
            words = shlex.split(entry["command"])[1:]
            flags = [word for word in words if word.startswith(KEPT) and word != entry["file"]]
            flags = [word for word in flags if "cmake_pch" not in word]
            found[str(path.relative_to(ROOT)), "EAVES_PLATFORM_HEADER" in entry["command"]] = flags
    chosen = [
        (name, flags)
        for (name, in_module), flags in found.items()
        if not in_module or name in AS_MODULE or (name, False) not in found
    ]
    on_cuda = found["src/platform/cuda/row.cu", True]
    chosen.append(("src/ops/activation/softmax.cpp", on_cuda))
    programs = [*ROOT.glob("examples/cpp/*.cpp"), *ROOT.glob("benchmarks/*.cpp")]
    generated = [flag for flag in found["src/aclnn/call.cpp", False] if flag.startswith("-I")]
    chosen += [
        (str(path), ["-xc", "-std=c99", *generated]) for path in ROOT.glob("examples/**/*.c")
    ]
    return chosen + [(str(path), ["-std=c++20", "-Iinclude", "-Isrc"]) for path in programs]


def fingerprint(job: Job, build: Path, version: bytes) -> str:
    """Of all that the verdict depends on, the system's headers aside."""
    rule = subprocess.check_output(["c++", "-xc++", "-MM", *job[1], job[0]], cwd=ROOT, text=True)
    files = [".clang-tidy", *shlex.split(rule.partition(":")[2].replace("\\\n", ""))]
    command = repr(job).replace(str(build), "BUILD").replace(str(ROOT), "ROOT")
    digest = hashlib.sha256(version + command.encode())
    for name in files:
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def tidy(job: Job, build: Path, version: bytes) -> bool:
    stamp = build.parent / STAMPS / fingerprint(job, build, version)
    if stamp.exists():
        return True
    command = ["clang-tidy", *OPTIONS, job[0], "--", "-xc++", *job[1]]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


if __name__ == "__main__":
    build = Path(sys.argv[1]).resolve()
    (build.parent / STAMPS).mkdir(exist_ok=True)
    version = subprocess.check_output(["clang-tidy", "--version"]) + repr(OPTIONS).encode()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: tidy(job, build, version), jobs(build)))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    sys.exit(not (passed and all(passed)))
