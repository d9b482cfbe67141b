"""The distributed operators on real processes, which run the checks of ranks/, and bad input."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import eaves
import pytest
import torch
from ranks.__main__ import CHECKS, PORTABLE
from torch import ones, zeros

HERE = Path(__file__).parent
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@functools.cache
def outcomes(ranks, *flags):
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", "ranks", str(rank), str(ranks), folder, *flags],
                cwd=HERE,
                env=os.environ | ON_LOOPBACK,
            )
            for rank in range(ranks)
        ]
        try:
            assert [process.wait(1200) for process in processes] == [0] * ranks
        finally:
            for process in processes:
                process.kill()
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.xdist_group("ranks")
@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_on_several_ranks(ranks, check):
    survivors = outcomes(ranks)[: -1 if "dies" in check else None]
    found = [own.get(check, "not run, after an earlier failure") for own in survivors]
    assert set(found) == {"passed"}, "\n".join(found)


@pytest.mark.emulated
def test_on_several_emulated_gpus():
    assert outcomes(3, "emulated") == [dict.fromkeys(PORTABLE, "passed")] * 3


@pytest.mark.xdist_group("ranks")
def test_the_example_has_the_loss_of_one_process():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    script = HERE.parents[1] / "examples/parallel_training.py"
    command = [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", script]
    printed = subprocess.check_output(command, env=os.environ | ON_LOOPBACK, timeout=600)
    _, ours, plain = torch.tensor([[*map(float, x.split())] for x in printed.splitlines()[1:]]).T
    assert len(ours) == 20 and ours[-1] < ours[0] / 2
    torch.testing.assert_close(ours, plain, rtol=1e-4, atol=0)


A, B, IDS = ones(4, 3), ones(3, 2), zeros(4, 2, dtype=torch.int64)
MAP, COUNTS = torch.arange(8).view(4, 2), torch.full((3, 1), 8)
BAD = {
    "a: expected at least two axes": lambda: eaves.all_gather_matmul(ones(3), B),
    "b: expected 3 inner values": lambda: eaves.matmul_all_reduce(A, B.T),
    "b: expected a matrix,": lambda: eaves.all_to_all_matmul(A, B[None]),
    "bias: expected": lambda: eaves.matmul_reduce_scatter(A, B, ones(3)),
    "chunks: expected from 1": lambda: eaves.matmul_all_to_all(A, B, chunks=0),
    "transfer: expected": lambda: eaves.matmul_all_reduce(A, B, transfer=torch.int32),
    "dtype: expected": lambda: eaves.all_gather_matmul(A, B, dtype=torch.int8),
    "a_scale: expected": lambda: eaves.all_gather_matmul(A.char(), B.char(), a_scale=ones(3)),
    "b_scale: expected": lambda: eaves.all_gather_matmul(A, B.char(), b_scale=ones(3)),
    "addend: expected": lambda: eaves.matmul_all_reduce(A, B, addend=A),
    "offsets: expected": lambda: eaves.matmul_all_reduce(A, ones(2, 3, 2), offsets=[3, 2]),
    "each of 3 groups": lambda: eaves.matmul_all_reduce(A, ones(2, 3, 2), offsets=[1, 2, 3]),
    "send_counts: expected 1 counts": lambda: eaves.all_to_all_grouped_mm(A, B[None], [2, 2], [4]),
    "recv_counts: expected counts": lambda: eaves.grouped_mm_all_to_all(A, B[None], [4], [-4]),
    "the sum of send_counts": lambda: eaves.all_to_all_grouped_mm(A, B[None], [5], [5]),
    "counts that disagree": lambda: eaves.all_to_all_grouped_mm(A, B[None], [4], [3]),
    "shared_b: expected": lambda: eaves.all_to_all_grouped_mm(A, B[None], [4], [4], shared_a=A),
    "dim: expected 1 or 2": lambda: eaves.all_to_all_all_gather_bmm(A[None], B[None], dim=0),
    "x: expected a floating": lambda: eaves.all_reduce(IDS),
    "x: expected a first axis": lambda: eaves.reduce_scatter(ones(())),
    "live: expected ranks below 1": lambda: eaves.barrier(A, live=[0, 1]),
    "timeout: expected": lambda: eaves.barrier(A, timeout=0),
    "group: expected a torch.distributed": lambda: eaves.barrier(A, 3),
    "group: expected a process group that exists": lambda: eaves.barrier(A, "absent"),
    "ids: expected": lambda: eaves.moe_dispatch(A, IDS + 3, 2),
    "placement: expected ranks": lambda: eaves.moe_dispatch(A, IDS, 2, placement=[0, 1]),
    "active: expected": lambda: eaves.moe_dispatch(A, IDS, 2, active=ones(3, dtype=torch.bool)),
    "padded_size: expected room for 8": lambda: eaves.moe_dispatch(A, IDS, 2, padded_size=7),
    "rows: expected at least the 8": lambda: eaves.moe_combine(A, MAP, COUNTS),
    "counts: expected those of": lambda: eaves.moe_combine(A, MAP, -COUNTS),
    "counts: expected those that": lambda: eaves.moe_combine(ones(9, 3), MAP, COUNTS + 1),
    "row_map: expected": lambda: eaves.moe_combine(ones(8, 3), MAP + 1, COUNTS),
    "first_copy_expert: exp": lambda: eaves.moe_combine(ones(8, 3), MAP, COUNTS, copy_experts=1),
    "counts: expected": lambda: eaves.moe_remap_experts(IDS, IDS, IDS[:, 0]),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input(words):
    with pytest.raises((ValueError, TypeError, IndexError), match=words):
        BAD[words]()


def test_what_is_quantised_has_no_silent_gradient():
    with pytest.raises(NotImplementedError, match="a has none here"):
        eaves.matmul_all_reduce(A.clone().requires_grad_(), B.char(), b_scale=0.5).sum().backward()


def test_a_result_may_replace_the_shared_experts_input():
    x, b = torch.randn(600, 3, generator=torch.manual_seed(0)), torch.eye(3)[None]
    y, shared = x.clone(), torch.empty(600, 2)
    counts = {"send_counts": [600], "recv_counts": [600]}
    eaves.grouped_mm_all_to_all(x * 2, b, **counts, shared_a=y, shared_b=B, out=(y, shared))
    torch.testing.assert_close((y, shared), (x * 2, x @ B))


def test_replicas_take_turns():
    ids, replicas = torch.tensor([[0, 1]] * 3 + [[-1, 0]]), torch.tensor([[5, 6, 7], [9, 0, 0]])
    weights, counts = torch.tensor([[3.0, 1.0]] * 4), torch.tensor([3, 1])
    found = eaves.moe_remap_experts(ids, replicas, counts, weights=weights, threshold=0.25)
    assert found.ids.tolist() == [[5, 9], [6, 9], [7, 9], [-1, 5]]
    assert found.keep.tolist() == [[True, False]] * 3 + [[False, False]]
    by_rank = [eaves.moe_remap_experts(ids, replicas, counts, rank=r, ranks=8) for r in range(8)]
    assert [int(y.ids[0, 0]) for y in by_rank] == [5, 5, 5, 6, 6, 6, 7, 7]
