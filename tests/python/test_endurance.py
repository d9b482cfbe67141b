"""The same bits from many threads at once, after fork, and call after call with flat memory."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import eaves
import pytest
import torch
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import pose
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from odd.judge import bits

FIRST_CALLS = [Call(f"{name}({spec.calls[0]})") for name, spec in SPECS.items()]


def problems(call, elements):
    """With sizes that give the largest tensor about so many."""
    for size in (int(2 * 1.3**i) for i in range(45)):
        case = call.case(torch.bfloat16, dict.fromkeys(call.symbols, size))
        if size ** len(call.symbols) >= elements or any(
            x.nbytes >= 2 * elements for x in case.tensors()
        ):
            break
    arguments = Sampler().arguments(SPECS[call.name], case)
    found = (pose(SPECS[call.name], arguments, direction, Sampler(1)) for direction in DIRECTIONS)
    return [problem for problem in found if problem]


def answer(problem):
    return [bits(y.detach()) for y in problem.prepare(FUNCTIONS[problem.name])()]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("call", FIRST_CALLS, ids=lambda call: call.name)
def test_threads_and_children_give_the_same_bits(call, threads):
    threads(2)
    posed = problems(call, 70_000)
    expected = list(map(answer, posed))
    together = threading.Barrier(3)

    def is_same(_):
        torch.set_num_threads(2)
        together.wait()
        return list(map(answer, posed)) == expected

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_same, range(3)))
    if (child := os.fork()) == 0:
        signal.alarm(120)
        try:
            os._exit(list(map(answer, posed)) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_child_can_use_threads_that_only_pytorch_had_started():
    program = """if True:
        import os, signal, eaves, torch
        torch.set_num_threads(2)
        x = torch.ones(1 << 20) + 1
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(eaves.sum(x).item() != 2 << 20)
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", program], check=True)


class Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def memory_in_use():
    """Bytes from malloc, and Python's own small objects."""
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = Heap
    mapped, _, _, used = measure().counts[4:8]
    return mapped + used + 16 * sys.getallocatedblocks()


def test_100_000_calls_give_the_same_bits_with_flat_memory():
    posed = [problem for call in FIRST_CALLS for problem in problems(call, 8)]
    expected = list(map(answer, posed))
    wrong = torch.ones(2), torch.ones(3)

    def run(rounds):
        for _ in range(rounds):
            for problem, first in zip(posed, expected, strict=True):
                assert answer(problem) == first, problem.name
            with pytest.raises(ValueError, match="add: "):
                eaves.add(*wrong)
        gc.collect()
        return memory_in_use()

    rounds = 100_000 // len(posed) + 1
    before = run(3)
    # One operator that lost a small tensor in each call would exceed this.
    assert run(rounds) - before < 256 * rounds
