"""The memory that calls take beyond their inputs and results, from the kernel's high-water mark.

python benchmarks/peak_memory.py "rope(T[48,32,512,64], float32[512,64], float32[512,64])"
"""

import argparse
import ctypes
from pathlib import Path

import torch
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.directions import DIRECTIONS, Problem
from eaves.spec.samples import Sampler


def resident(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))


def scratch(problem: Problem) -> tuple[int, int]:
    """Its bytes, and those of the inputs and results."""
    run = problem.prepare(FUNCTIONS[problem.name])
    run()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the mark.
    before = resident("VmRSS")
    results = run()
    peak = resident("VmHWM")
    tensors = [x for x in (*problem.arguments.values(), *problem.seeds) if torch.is_tensor(x)]
    given = {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in tensors}
    fresh = [y for y in results if y.untyped_storage().data_ptr() not in given]
    made = 0 if problem.targets() else sum(y.nbytes for y in fresh)
    return max(peak - before - made, 0), sum(given.values()) + made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="+", type=Call)
    for call in parser.parse_args().calls:
        spec, case, sampler = SPECS[call.name], call.case(torch.bfloat16, {}), Sampler()
        values = sampler.arguments(spec, case)
        line = f"{case!s:66.66}"
        for direction in DIRECTIONS:
            varied = as_in_a_model(spec, values, direction)
            if problem := pose(spec, values, direction, sampler, varied):
                extra, needed = scratch(problem)
                line += f" {direction[0]} {extra / needed:6.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
