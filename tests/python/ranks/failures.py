"""Ranks that disagree, are late or die. A `finally_` leaves the group unusable."""

import datetime
import os
import time

import eaves
import pytest
import torch
import torch.distributed as dist
from eaves.torch.engine import Engine
from torch import ones

from ranks.base import place
from ranks.experts import survive


def assert_in_step():
    assert eaves.all_reduce(ones(3)).tolist() == [place()[1]] * 3


def check_ranks_that_disagree_all_get_an_error():
    rank, ranks = place()
    odd = rank == ranks - 1
    a, b, ids = ones(2 * ranks, 3), ones(3, 2), torch.zeros(2 * ranks, 1, dtype=torch.int64)
    rows, _, row_map, counts = eaves.moe_dispatch(a, ids, ranks)
    fewer = eaves.moe_dispatch(a[1:], ids[1:], ranks)[3]
    wrong = [2 + odd, 2 - odd] + [2] * (ranks - 2)
    calls = {
        r"rows \[3\]": lambda: eaves.all_gather_matmul(ones(2 + odd, 3), b),
        "rows of 3 float32": lambda: eaves.matmul_all_reduce(a, ones(3, 2 + odd)),
        "float64": lambda: eaves.all_reduce(a.double() if odd else a),
        "in 2 chunks": lambda: eaves.matmul_reduce_scatter(a, b, chunks=1 + odd),
        "barrier": lambda: eaves.barrier(a) if odd else eaves.all_reduce(a),
        ", 1, 4": lambda: eaves.matmul_all_reduce(a, ones(2, 3, 2), offsets=[2 - odd, 4]),
        f"{2 * ranks} experts": lambda: eaves.moe_dispatch(a, ids, ranks * (1 + odd)),
        "counts that disagree": lambda: eaves.all_to_all_grouped_mm(a, b[None], wrong, [2] * ranks),
        "rows that the others": lambda: eaves.moe_combine(rows, row_map, fewer if odd else counts),
    }
    for words, call in calls.items():
        with pytest.raises(ValueError, match=f": group: expected .*{words}"):
            call()
        assert_in_step()


def check_one_ranks_bad_argument_reaches_the_others():
    rank, ranks = place()
    odd, a = rank == 0, ones(2 * ranks, 3)
    ids = torch.zeros(2 * ranks, 1, dtype=torch.int64)
    calls = {
        "b: expected 3 inner values": lambda: eaves.all_gather_matmul(a, ones(3 + odd, 2)),
        f"that {ranks} ranks divide": lambda: eaves.reduce_scatter(a[odd:]),
        "ids: expected": lambda: eaves.moe_dispatch(a, ids + 99 * odd, ranks),
        "padded_size: expected room": lambda: eaves.moe_dispatch(a, ids, ranks, padded_size=1),
        "w: expected": lambda: eaves.matmul_all_reduce_add_rms_norm(
            a, ones(3, 3), a, ones(3 + odd)
        ),
    }
    for words, call in calls.items():
        with pytest.raises((ValueError, IndexError), match=words) as caught:
            call()
        assert ("from rank 0" in str(caught.value)) != odd
        assert_in_step()


def check_a_barrier_waits_for_the_last():
    rank, x = place()[0], ones(1)
    time.sleep(0.2 * (rank == 0))
    arrivals, arrived = [None] * place()[1], time.time()
    assert eaves.barrier(x).data_ptr() == x.data_ptr()
    left = time.time()
    dist.all_gather_object(arrivals, arrived)
    assert left >= max(arrivals)


def check_a_rank_that_never_comes():
    rank = place()[0]
    patient, hasty = (dist.new_group(timeout=datetime.timedelta(seconds=s)) for s in (600, 3))
    if rank > 0:
        with pytest.raises(RuntimeError, match="barrier: group: no answer from rank"):
            eaves.barrier(ones(1), patient, timeout=0.2)
        with pytest.raises(RuntimeError, match="matmul_all_reduce: group: no answer from rank"):
            eaves.matmul_all_reduce(ones(2, 2), ones(2, 2), group=hasty)
    assert_in_step()


def check_a_group_without_this_rank():
    group = dist.new_group([0])
    if place()[0] > 0:
        with pytest.raises(TypeError, match="group that this rank is in"):
            eaves.all_reduce(ones(1), group=group)
    else:
        assert eaves.all_reduce(ones(1), group=group) == 1


def finally_a_rank_dies():
    """In the middle of a call on one group, which the living then find on another."""
    rank, ranks = place()
    group = dist.new_group(timeout=datetime.timedelta(seconds=5))
    if rank == ranks - 1:
        exchange, lives = Engine.exchange, iter(range(3))
        Engine.exchange = lambda *given: os._exit(0) if next(lives) == 2 else exchange(*given)
    for words in ("no answer from rank", "an earlier call failed half way"):
        with pytest.raises(RuntimeError, match=f"matmul_reduce_scatter: group: {words}"):
            eaves.matmul_reduce_scatter(ones(8 * ranks, 2), ones(2, 9), group=group, chunks=8)
    with pytest.raises(RuntimeError, match=f"no answer from rank {ranks - 1}"):
        eaves.barrier(ones(1))
    survive()
