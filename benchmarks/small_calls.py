"""What a call costs when the kernel costs nothing: from Python, and with valgrind from C++."""

import functools
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import eaves
import torch
from eaves.qualify import timing

CALLS = [
    ("topk", 1),
    ("topk", 4),
    ("cumsum", -1),
    ("quantile", 0.5, -1),
    ("median", -1),
    ("sum", -1),
    ("softmax", -1),
    ("relu",),
    ("mul", 2.0),
]


def on_each(function: Callable[..., Any], data: list[Any], options: list[Any]) -> None:
    for x in data:
        function(x, *options)


def from_python() -> None:
    tensors = list(torch.randn(64, 60, 4).unbind())
    arrays = [x.numpy() for x in tensors]
    print("| On [60,4] | PyTorch, microseconds | eaves | with NumPy arrays |\n|---|---|---|---|")
    for name, *options in CALLS:
        runs = [
            functools.partial(on_each, getattr(library, name), data, options)
            for library, data in ((torch, tensors), (eaves, tensors), (eaves, arrays))
        ]
        cells = (f"{seconds / len(tensors) * 1e6:.2f}" for seconds in timing.interleave(runs, 5))
        print(f"| `{name}({', '.join(['x', *map(str, options)])})` | {' | '.join(cells)} |")


def from_cpp() -> None:
    here, library = Path(__file__).parent, Path(eaves._core.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        program, counts = Path(folder, "small_call"), Path(folder, "counts")
        flags = ["-std=c++20", "-O2", f"-I{here.parent / 'include'}", f"-Wl,-rpath,{library}"]
        sources = [here / "small_call.cpp", library / "libeaves.so"]
        subprocess.run(["c++", *flags, *sources, "-o", program], check=True)
        options = ["--tool=callgrind", "--toggle-collect=counted", f"--callgrind-out-file={counts}"]
        subprocess.run(["valgrind", "-q", *options, program], check=True)
        (total,) = re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)
    print(f"Adding 16 elements into an output, from C++: {int(total) // 1000} instructions")


if __name__ == "__main__":
    from_python()
    from_cpp() if shutil.which("valgrind") else print("From C++: not run, for want of valgrind")
