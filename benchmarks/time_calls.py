"""Times calls beside PyTorch and a copy, interleaved, without checking them. For tuning.

    python benchmarks/time_calls.py "rms_norm(T[N//72,72], T[72])" --directions forward

N is the number of elements that fill --mib.
"""

import argparse

from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.spec import SPECS
from eaves.spec.calls import DTYPES, Call
from eaves.spec.check import as_in_a_model, pose
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="+", type=Call)
    parser.add_argument("--mib", type=float, default=128)
    parser.add_argument("--dtypes", default="bfloat16,float32")
    parser.add_argument("--directions", default=",".join(DIRECTIONS))
    parser.add_argument("--effort", type=float, default=1)
    arguments = parser.parse_args()
    timing.keep_freed_memory()
    timer, sampler = timing.Timer(arguments.effort), Sampler()
    print("For each direction: time as a multiple of a copy's, and speed-up over PyTorch.")
    for call in arguments.calls:
        for dtype in map(DTYPES.__getitem__, arguments.dtypes.split(",")):
            spec = SPECS[call.name]
            case = call.case(dtype, {"N": int(arguments.mib * 2**20) // dtype.itemsize})
            values = sampler.arguments(spec, case)
            line = f"{case!s:66.66}"
            for direction in arguments.directions.split(","):
                varied = as_in_a_model(spec, values, direction)
                problem = pose(spec, values, direction, sampler, varied)
                if problem is None:
                    continue
                ours = problem.prepare(FUNCTIONS[call.name])
                if t := timer.measure(spec, problem, ours, compiles=False, is_torch=False):
                    line += f" {direction[0]} {t.seconds / t.copy_seconds:5.2f}"
                    line += f" {t.torch_seconds / t.seconds:5.1f}x"
            print(line, flush=True)


if __name__ == "__main__":
    main()
