"""What ten times the size costs in time and scratch, and what a result's new pages cost."""

import ctypes
import functools

import torch
from eaves import _core
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.directions import Problem, Run
from eaves.spec.samples import Sampler
from peak_memory import scratch

#: One call for each CPU kernel that streams. The first tensor has N = B * 2^20 elements.
CALLS = (
    "gelu(T[N], approximate='tanh')",
    "gated_residual(T[B,512,2048], T[B,512,2048], T[B,2048])",
    "rms_norm(T[N//2048,2048], T[2048])",
    "softmax(T[N//1943,1943], -1)",
    "mean(T[B,512,2048], 1)",
    "rope(T[B,32,512,64], float32[512,64], float32[512,64])",
    "contiguous(T[B,256,64,64].permute(0,2,3,1))",
    "index_select(T[B,512,2048], 1, int64[400])",
    "interpolate(T[B,64,128,128], scale_factor=0.5, mode='bilinear')",
    "linear_attention(T[B,32,32,1024], T[B,32,32,1024], T[B,32,32,1024])",
)
ELEMENTS = 2 * _core.cache_bytes()


def posed(call: Call, elements: int, direction: str) -> Problem:
    spec, sampler = SPECS[call.name], Sampler()
    values = sampler.arguments(
        spec, call.case(torch.bfloat16, {"N": elements, "B": elements >> 20})
    )
    return pose(spec, values, direction, sampler, as_in_a_model(spec, values, direction))


def without_huge_pages(run: Run) -> None:
    switch_off = functools.partial(ctypes.CDLL(None).prctl, 41)  # PR_SET_THP_DISABLE
    switch_off(1, 0, 0, 0)
    run()
    switch_off(0, 0, 0, 0)


def pages() -> None:
    print("| Milliseconds | Small pages | Huge pages | `out=` | PyTorch |\n|---|---|---|---|---|")
    x = torch.randn(ELEMENTS, dtype=torch.bfloat16)
    out = torch.zeros_like(x)
    ours = functools.partial(FUNCTIONS["relu"], x)
    runs = [lambda: without_huge_pages(ours), ours, lambda: ours(out=out), lambda: torch.relu(x)]
    cells = (f"{seconds * 1e3:.1f}" for seconds in timing.interleave(runs, 2))
    print(f"| `relu` of {x.nbytes >> 20} MiB | {' | '.join(cells)} |\n", flush=True)


def growth(call: Call, direction: str) -> str:
    problems = [posed(call, n, direction) for n in (ELEMENTS, 10 * ELEMENTS)]
    runs = [p.prepare(FUNCTIONS[call.name]) for p in problems]
    if timing.are_views(problems[0], runs[0]()):
        return ""
    small, large = (scratch(p)[0] / 2**20 for p in problems)
    fast, slow = timing.interleave(runs, 3)
    return f"{slow / fast:.1f}x; {small:.0f}, {large:.0f}"


def main() -> None:
    pages()
    timing.keep_freed_memory()
    print("| Time's ratio; MiB of scratch at each size | Forward | Backward |\n|---|---|---|")
    for call in map(Call, CALLS):
        cells = (growth(call, direction) for direction in ("forward", "backward"))
        print(f"| `{call.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
