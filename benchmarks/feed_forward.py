"""The bfloat16 feed-forward blocks beside PyTorch's, and beside its float32 matrix product."""

import functools

import torch
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.chunks import flops_of
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler

BLOCKS = (
    "swiglu_ffn(T[M,2048], T[6144,2048], T[6144,2048], T[2048,6144])",
    "gelu_ffn(T[M,1152], T[4608,1152], T[4608], T[1152,4608], T[1152])",
)


def main() -> None:
    timing.keep_freed_memory()
    square = torch.randn(2048, 2048)
    product = functools.partial(torch.mm, square, square)
    print(f"{'':12}{'rows':>6}{'GFLOP/s':>9}{'of float32 mm':>15}{'speed-up':>10}")
    for call in map(Call, BLOCKS):
        spec = SPECS[call.name]
        for rows in (1, 4, 16, 64, 512, 2048):
            arguments = Sampler().arguments(spec, call.case(torch.bfloat16, {"M": rows}))
            problem = Problem(call.name, "forward", arguments)
            runs = [problem.prepare(f) for f in (FUNCTIONS[call.name], spec.reference)]
            ours, theirs, plain = timing.interleave([*runs, product])
            rate = flops_of(spec, arguments) / ours
            share = rate / (2 * 2048**3 / plain)
            print(f"{call.name:12}{rows:6}{rate / 1e9:9.0f}{share:15.0%}{theirs / ours:9.1f}x")


if __name__ == "__main__":
    main()
