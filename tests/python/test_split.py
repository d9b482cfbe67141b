"""Work is shared between many threads even when an axis has a single element.

There is no clock: tensors are given pages that nobody has touched, and the kernel's count of each
thread's page faults shows how much of them it reached first.
"""

import ctypes
import dataclasses
import mmap
import os
import subprocess
import sys
from pathlib import Path

import eaves
import pytest
import torch
from eaves._lists import gathered
from eaves._ops import FUNCTIONS
from eaves.qualify import shapes, workload
from eaves.qualify.costs import cost_of
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.samples import Sampler

THREADS = 64
BYTES = 16 << 20
# Threads that share a page cannot be told apart, so this cannot be near 1 / THREADS.
LARGEST_SHARE = 1 / 12


def faults():
    stats = {task.name: (task / "stat").read_text() for task in Path("/proc/self/task").iterdir()}
    return {task: int(stat.rpartition(")")[2].split()[7]) for task, stat in stats.items()}


def untouched(x):
    if not (torch.is_tensor(x) and x.is_floating_point()):
        return x
    pages = mmap.mmap(-1, x.untyped_storage().nbytes(), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    flat = torch.frombuffer(pages, dtype=x.dtype)
    return flat.as_strided(x.shape, x.stride(), x.storage_offset())


def largest_share(case, direction, threads=THREADS):
    spec, function, sampler = SPECS[case.name], FUNCTIONS[case.name], Sampler()
    torch.set_num_threads(1)
    arguments = sampler.arguments(spec, case)
    problem = pose(spec, arguments, direction, sampler, as_in_a_model(spec, arguments, direction))
    problem = dataclasses.replace(
        problem,
        arguments={name: untouched(x) for name, x in arguments.items()},
        seeds=list(map(untouched, problem.seeds)),
    )
    torch.set_num_threads(threads)
    before = faults()
    if direction == "forward":
        problem.call(function)
    else:
        eaves.vjp(function, problem.seeds[0], problem.varied, **gathered(problem.arguments))
    counts = [count - before.get(task, 0) for task, count in faults().items()]
    return max(counts) / sum(counts) if sum(counts) > 1000 else 0  # Else it gave a view.


def thin_cases(row):
    for call in row.calls:
        # Products are the library's to split. Rows at random places share their pages.
        if call.uses_host or SPECS[call.name].uses_library or call.name == "embedding":
            continue
        for case in shapes.thin(call, row.symbols, row.dtypes[0], BYTES):
            if cost_of(case).largest > BYTES / 3:
                yield case


def main():
    ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # PR_SET_THP_DISABLE: a huge page would be one fault.
    assert largest_share(Call("relu(T[4194304])").case(torch.float32, {}), "forward", 4) > 0.2
    shares = {
        f"{case} {direction}": largest_share(case, direction)
        for row in workload.load(workload.BUILT_IN).rows
        for case in thin_cases(row)
        for direction in row.directions[:2]
    }
    assert sum(share > 0 for share in shares.values()) > 100
    uneven = {name: share for name, share in shares.items() if share > LARGEST_SHARE}
    assert not uneven, uneven


def test_thin_shapes_of_every_row_are_shared_out():
    # A process of its own, in which results get new pages too.
    settings = {"MALLOC_MMAP_THRESHOLD_": "1000000", "OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, __file__], env=os.environ | settings, check=True)


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(1, 300, 7083), (40, 70, 1000), (3, 9, 70_001)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_narrower_strips_for_more_threads_keep_the_bits(shape, dtype, threads):
    x, g = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)).to(dtype)

    def results(count):
        threads(count)
        scale = eaves.vjp(eaves.swiglu, g, ["gate"], x[:, :1], x)
        return eaves.sum(x, 1, dtype=torch.float32), *eaves.max(x, 1), *scale

    one = results(1)
    torch.testing.assert_close(one[0], x.double().sum(1).float(), rtol=0, atol=1e-4)
    torch.testing.assert_close(results(THREADS), one, rtol=0, atol=0)


if __name__ == "__main__":
    main()
