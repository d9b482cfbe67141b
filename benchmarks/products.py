"""Products, convolution and attention: each dtype's rate beside PyTorch's, and a single token's
time beside that of reading its weight. Arguments are calls to time instead."""

import sys

import torch
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.samples import Sampler

HEADS = "T[2,8,1024,64]"
CALLS = (
    "matmul(T[2048,2048], T[2048,2048])",
    "linear(T[2048,256], T[768,256], T[768])",
    "bmm(T[32,256,64], T[32,256,64].permute(0,2,1))",
    "convolution(T[8,128,32,32], T[128,128,3,3], T[128], 1, 1)",
    "convolution(T[8,256,32,32], T[256,1,5,5], T[256], 1, 2, groups=256)",
    "convolution(T[8,128,16,16], T[128,64,4,4], T[64], 2, 1, 1, True)",
    f"scaled_dot_product_attention({HEADS}, {HEADS}, {HEADS})",
    f"scaled_dot_product_attention({HEADS}, {HEADS}, {HEADS}, is_causal=True)",
)
DTYPES = (torch.float32, torch.bfloat16)


def rates(call: Call, direction: str) -> str:
    spec, runs = SPECS[call.name], []
    for dtype in DTYPES:
        arguments = Sampler().arguments(spec, call.case(dtype, {}))
        varied = as_in_a_model(spec, arguments, direction)
        problem = pose(spec, arguments, direction, Sampler(), varied)
        runs += [problem.prepare(f) for f in (FUNCTIONS[call.name], spec.peer or spec.reference)]
    wide, their_wide, short, their_short = timing.interleave(runs, 2)
    return f"{their_wide / wide:9.2f}{their_short / short:9.2f}{their_wide / short:9.2f}"


def single_token(dtype: torch.dtype) -> None:
    x, weight = torch.randn(8192).to(dtype), torch.randn(16384, 8192).to(dtype)
    for name, w in (("rows", weight), ("columns", weight.view(8192, -1).T)):
        ours, theirs, read = timing.interleave(
            [
                lambda w=w: FUNCTIONS["linear"](x, w),
                lambda w=w: torch.nn.functional.linear(x, w),
                weight.view(torch.int64).sum,
            ],
            2,
        )
        print(f"one token, {dtype}, by {name}: {ours / read:.2f} reads, {theirs / ours:.2f}x")


def main() -> None:
    timing.keep_freed_memory()
    print("Speed-ups over PyTorch: float32, bfloat16, and bfloat16 over its float32")
    for call in map(Call, sys.argv[1:] or CALLS):
        print(call.text)
        for direction in ("forward", "backward", "jvp"):
            print(f"  {direction:9}{rates(call, direction)}", flush=True)
    for dtype in () if sys.argv[1:] else DTYPES:
        single_token(dtype)


if __name__ == "__main__":
    main()
