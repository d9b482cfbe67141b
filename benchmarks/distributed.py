"""Fused products on two ranks, beside the fastest way to do the collective and the product in turn.

    python benchmarks/distributed.py [--slow] [--inner N] [NAME...]

Each rank has one core, and they talk through Gloo on loopback. With --slow, which needs root and
iproute2, they lie in two network namespaces, and for each case the link between them is slowed
until the collective takes as long as the product.
"""

import argparse
import contextlib
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import eaves
import torch
import torch.distributed as dist
from eaves.qualify import timing
from torch import Tensor

ROWS, COLUMNS, EXPERTS, ROUNDS = 2048, 1024, 4, 11
LINK = "veth0"

Step = Callable[[Tensor], Tensor]


def gather(x: Tensor) -> Tensor:
    y = x.new_empty(2 * len(x), x.shape[1])
    dist.all_gather(list(y.chunk(2)), x)
    return y


def exchange(x: Tensor) -> Tensor:
    """Gloo's all_to_all_single often lets one direction wait for the other."""
    y, rank = torch.empty_like(x), dist.get_rank()
    peer, sent, received = 1 - rank, x.chunk(2), y.chunk(2)
    works: list[Any] = [dist.irecv(received[peer], peer), dist.isend(sent[peer], peer)]
    received[rank].copy_(sent[rank])
    for transfer in works:
        transfer.wait()
    return y


def scatter(x: Tensor) -> Tensor:
    dist.reduce_scatter(y := torch.empty_like(x[: len(x) // 2]), list(x.chunk(2)))
    return y


def reduce(x: Tensor) -> Tensor:
    dist.all_reduce(x)
    return x


def regrouped(x: Tensor, outer: int, inner: int) -> Tensor:
    return x.view(outer, inner, -1).transpose(0, 1).reshape(x.shape)


@dataclasses.dataclass
class Case:
    fused: Callable[..., Tensor]
    collectives: Sequence[Step]
    """Gloo's own are not always the quickest, so there are several."""
    exchanges_first: bool
    rows: int = ROWS
    """Of `a`. With more than the product's, it has as many times fewer columns."""
    is_grouped: bool = False


EVEN = [ROWS // 2 // EXPERTS] * 2 * EXPERTS
CASES = {
    "all_gather_matmul": Case(
        eaves.all_gather_matmul,
        [gather, lambda x: exchange(x.repeat(2, 1))],
        True,
        ROWS // 2,
    ),
    "matmul_reduce_scatter": Case(
        eaves.matmul_reduce_scatter,
        [scatter, eaves.reduce_scatter, lambda x: torch.add(*exchange(x).chunk(2))],
        False,
    ),
    "matmul_all_reduce": Case(eaves.matmul_all_reduce, [reduce, eaves.all_reduce], False),
    "all_to_all_matmul": Case(
        eaves.all_to_all_matmul,
        [lambda x: torch.cat(exchange(x).chunk(2), 1)],
        True,
        2 * ROWS,
    ),
    "matmul_all_to_all": Case(
        eaves.matmul_all_to_all, [lambda x: exchange(torch.cat(x.chunk(2, 1)))], False
    ),
    "all_to_all_grouped_mm": Case(
        lambda a, b: eaves.all_to_all_grouped_mm(a, b, EVEN, EVEN),
        [lambda x: regrouped(exchange(x), 2, EXPERTS)],
        True,
        is_grouped=True,
    ),
    "grouped_mm_all_to_all": Case(
        lambda a, b: eaves.grouped_mm_all_to_all(a, b, EVEN, EVEN),
        [lambda x: exchange(regrouped(x, EXPERTS, 2))],
        False,
        is_grouped=True,
    ),
}


def interleave(runs: Sequence[Callable[[], object]], rounds: int) -> Tensor:
    """The slower rank's time, and so the same on both, for each round and run."""
    times = torch.zeros(rounds + 1, len(runs), dtype=torch.float64)
    for row in times:
        for k, run in enumerate(runs):
            dist.barrier()
            start = time.perf_counter()
            run()
            row[k] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times[1:]


def fastest(steps: Sequence[Step], x: Tensor) -> tuple[float, Step]:
    times = interleave([lambda f=f: f(x) for f in steps], 3).amin(0).tolist()
    return min(times), steps[times.index(min(times))]


def limit_link(bytes_a_second: float) -> None:
    rate = f"rate {8 * bytes_a_second:.0f} burst 128k latency 1s"
    subprocess.run(f"tc qdisc replace dev {LINK} root tbf {rate}".split(), check=True)


def measure(name: str, dtype: torch.dtype, inner: int, is_slow: bool) -> str:
    case, batch = CASES[name], (EXPERTS,) * CASES[name].is_grouped
    a = torch.randn(case.rows, inner * ROWS // max(case.rows, ROWS)).to(dtype)
    b = (torch.randn(*batch, inner, COLUMNS) / inner**0.5).to(dtype)
    # Without bfloat16 instructions PyTorch's product would take seconds.
    kernels = [eaves.matmul, torch.matmul][: 1 + (dtype == torch.float32)]
    products = [lambda x, f=f: f(x.view(*batch, -1, inner), b).view(ROWS, -1) for f in kernels]
    computing, product = fastest(products, torch.randn(ROWS, inner).to(dtype))
    moved = a if case.exchanges_first else torch.zeros(ROWS, COLUMNS, dtype=dtype)
    rate = moved.nbytes / computing
    if is_slow:
        limit_link(rate)
        limit_link(rate * fastest(case.collectives, moved)[0] / computing)
    moving, collective = fastest(case.collectives, moved)

    def in_turn() -> Tensor:
        return product(collective(a)) if case.exchanges_first else collective(product(a))

    runs = [in_turn, lambda: case.fused(a, b)]
    if dtype != torch.float32 and "reduce" in name:
        runs.append(lambda: case.fused(a, b, transfer=dtype))
    for run in runs[1:]:
        torch.testing.assert_close(run().flatten(), in_turn().flatten(), rtol=0.02, atol=0.05)
    times = interleave(runs, ROUNDS)
    ratios = "".join(f"{x:9.2f}" for x in (times[:, :1] / times[:, 1:]).median(0).values)
    return f"{name:24}{str(dtype)[6:]:10}{computing * 1e3:8.1f}{moving * 1e3:11.1f}{ratios}"


def work(rank: int, store: str, given: argparse.Namespace) -> None:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    torch.set_num_threads(1)
    timing.keep_freed_memory()
    dist.init_process_group("gloo", f"file://{store}", world_size=2, rank=rank)
    if rank == 0:
        print(f"{'Times in ms':34} product collective speed-up, and with transfer=bfloat16")
    for name in given.names:
        for dtype in (torch.float32, torch.bfloat16):
            line = measure(name, dtype, given.inner, given.slow)
            if rank == 0:
                print(line, flush=True)
    dist.destroy_process_group()


@contextlib.contextmanager
def namespaces() -> Iterator[list[list[str]]]:
    """Gives what to put before a command to run it in each."""

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    names = [f"eaves-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"link add {LINK} netns {names[0]} type veth peer {LINK} netns {names[1]}")
        for rank, name in enumerate(names):
            ip(f"-n {name} address add 192.0.2.{rank + 1}/24 dev {LINK}")
            ip(f"-n {name} link set {LINK} up")
            ip(f"-n {name} link set lo up")
        yield [["ip", "netns", "exec", name] for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--slow", action="store_true")
    parser.add_argument("--inner", type=int, default=4096)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.worker:
        return work(int(given.worker[0]), given.worker[1], given)
    places = namespaces() if given.slow else contextlib.nullcontext([[], []])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LINK if given.slow else "lo"}
    with places as prefixes, tempfile.TemporaryDirectory() as folder:
        ranks = [
            subprocess.Popen(
                [*prefix, sys.executable, *sys.argv, "--worker", str(rank), f"{folder}/store"],
                env=environment,
            )
            for rank, prefix in enumerate(prefixes)
        ]
        sys.exit(max([abs(rank.wait()) for rank in ranks]))


if __name__ == "__main__":
    main()
