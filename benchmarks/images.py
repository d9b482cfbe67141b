"""Times the image operators in the shapes and layouts that vision models use, interleaved.

    python benchmarks/images.py [WORD ...]

Each line has the speed-up over PyTorch or torchvision, and the time as a multiple of a copy's.
Words choose the calls that contain any of them.
"""

import argparse
from typing import Any

import torch
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.spec import SPECS
from eaves.spec.calls import DTYPES, Call
from eaves.spec.check import pose
from eaves.spec.samples import Sampler

LAST = ".permute(0,3,1,2)"
PHOTOS = ("T[8,3,1080,1920]", f"T[8,1080,1920,3]{LAST}")
FEATURES = ("T[16,64,112,112]", f"T[16,112,112,64]{LAST}")
CALLS = [
    *(f"interpolate({x}, None, 2.0, 'bilinear')" for x in FEATURES),
    *(f"interpolate({x}, None, 0.5, 'bilinear')" for x in FEATURES),
    *(f"interpolate({x}, [1440,2560], None, 'bilinear')" for x in PHOTOS),
    *(f"interpolate({x}, [720,1280], None, 'bilinear')" for x in PHOTOS),
    *(f"interpolate({x}, [224,398], None, 'bilinear', antialias=True)" for x in PHOTOS),
    *(f"interpolate({x}, [720,1280], None, 'bicubic', antialias=True)" for x in PHOTOS),
    *(f"max_pool2d({x}, 3, 2, 1)" for x in FEATURES),
    *(f"max_pool2d({x}, 3, 2, 1, return_indices=True)" for x in FEATURES),
    *(f"avg_pool2d({x}, 2)" for x in FEATURES),
    *(f"adaptive_avg_pool2d({x}, 7)" for x in FEATURES),
    *(f"adaptive_max_pool2d({x}, 7, True)" for x in FEATURES),
    *(f"adaptive_avg_pool2d({x}, 1)" for x in ("T[128,2048,7,7]", f"T[128,7,7,2048]{LAST}")),
    "max_pool1d(T[32,128,4096], 2)",
    "avg_pool1d(T[32,128,4096], 4)",
    "grid_sample(T[8,3,512,512], T[8,512,512,2])",
    "grid_sample(T[8,3,512,512], T[8,512,512,2], 'bicubic', 'reflection')",
    "grid_sample(T[8,3,512,512], T[8,512,512,2], 'nearest', 'border')",
    "roi_align(T[2,256,100,152], wide[512,5], 7, 0.25, 2, True)",
    "roi_align(T[2,256,200,304], wide[8,5], 7, 0.25, 2, True)",
    "nms(T[5000,4], T[5000], 0.5)",
]


def measure(text: str, dtype: torch.dtype, direction: str, effort: float) -> str:
    call, sampler = Call(text), Sampler()
    spec = SPECS[call.name]
    problem = pose(spec, sampler.arguments(spec, call.case(dtype, {})), direction, sampler)
    if problem is None:
        return ""
    runs: list[Any] = [
        problem.prepare(f) for f in (FUNCTIONS[call.name], spec.peer or spec.reference)
    ]
    source = torch.zeros(sum(x.nbytes for x in (*problem.inputs(spec), *runs[0]())) // 8)
    target = source.clone()
    ours, theirs, copy = timing.interleave([*runs, lambda: target.copy_(source)], effort)
    return f"{theirs / ours:6.2f}x{ours / copy:6.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--effort", type=float, default=0.5)
    options = parser.parse_args()
    timing.keep_freed_memory()
    columns = [(name, d) for d in ("forward", "backward") for name in ("bfloat16", "float32")]
    columns.append(("uint8", "forward"))
    print("".join(f"{name[:5]:>8} {d[:4]:5}" for name, d in columns))
    for text in CALLS:
        if not options.only or any(word in text for word in options.only):
            taken = columns if text.startswith("interpolate") else columns[:-1]
            cells = (measure(text, DTYPES[name], d, options.effort) for name, d in taken)
            print(f"{''.join(f'{cell:14}' for cell in cells):70}{text}", flush=True)


if __name__ == "__main__":
    main()
