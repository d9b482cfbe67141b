"""Times each catalogue name's call on large tensors beside PyTorch eager, interleaved.

    python benchmarks/catalogue.py [FAMILY or NAME ...]

A gradient's name is timed backward. Names that share a call are timed once. The symbols of a call
all get one size, the largest at which its tensors fit --mib. Then come lists of 200 small tensors.
"""

import argparse
import bisect
import collections
import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import eaves
import torch
from eaves import catalogue
from eaves._lists import list_name
from eaves._ops import FUNCTIONS
from eaves.qualify import timing
from eaves.qualify.costs import cost_of
from eaves.spec import SPECS
from eaves.spec.base import Arguments
from eaves.spec.calls import DTYPES, Call, Case
from eaves.spec.check import pose
from eaves.spec.samples import Sampler

SIZES = sorted({step << shift for step in (8, 10, 12, 14) for shift in range(25)})
FLOOR = 0.9
#: Where PyTorch has only a formula of many steps, a ratio can be so large as to decide a mean.
CAP = 10


def large_case(variant: catalogue.Variant, dtype: torch.dtype, budget: float) -> Case:
    text = variant.calls[0]
    call = Call(text if "(" in text else f"{text}({SPECS[text].calls[0]})")

    def case(size: int) -> Case:
        return call.case(dtype, dict.fromkeys(call.symbols, size))

    fitting = bisect.bisect(SIZES, budget, key=lambda size: cost_of(case(size)).size)
    return case(SIZES[max(fitting - 1, 0)])


def tensors_named(arguments: Arguments, names: Sequence[str]) -> list[str]:
    """A list's name stands for all its items."""
    return [k for k, x in arguments.items() if list_name(k) in names and torch.is_tensor(x)]


def speed_up(case: Case, backward: tuple[str, ...], effort: float) -> float:
    spec, sampler = SPECS[case.name], Sampler()
    arguments = sampler.arguments(spec, case)
    varied = tensors_named(arguments, backward)
    problem = pose(spec, arguments, "backward" if backward else "forward", sampler, varied)
    assert problem is not None
    runs = [problem.prepare(f) for f in (FUNCTIONS[case.name], spec.peer or spec.reference)]
    ours, theirs = timing.interleave(runs, effort)
    return theirs / ours


def small_lists(dtype: torch.dtype, size: int, effort: float) -> dict[str, float]:
    x, y, z = ([torch.rand(size).to(dtype) + 1 for _ in range(200)] for _ in range(3))
    calls: dict[str, tuple[Any, ...]] = {
        "add": (x, y),
        "mul": (x, 1.0),
        "sqrt": (x,),
        "exp": (y,),
        "lerp": (x, y, 0.25),
        "addcdiv": (x, y, z, 1e-3),
    }
    found = {}
    for name, arguments in calls.items():
        for suffix in ("", "_")[: 1 if name == "exp" else 2]:
            out = {"out": x} if suffix else {}
            runs: list[Callable[[], Any]] = [
                functools.partial(getattr(eaves, f"foreach_{name}"), *arguments, **out),
                functools.partial(getattr(torch, f"_foreach_{name}{suffix}"), *arguments),
            ]
            ours, theirs = timing.interleave(runs, 3 * effort)
            found[name + suffix] = theirs / ours
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--mib", type=float, default=64)
    parser.add_argument("--dtypes", default="bfloat16,float32")
    parser.add_argument("--effort", type=float, default=1)
    options = parser.parse_args()
    timing.keep_freed_memory()
    dtypes, wanted = [DTYPES[name] for name in options.dtypes.split(",")], set(options.only)
    measure = functools.cache(
        lambda text, backward: speed_up(Call(text).case(dtypes[0], {}), backward, options.effort)
    )
    ratios: dict[tuple[str, torch.dtype], dict[Any, tuple[float, str]]]
    ratios = collections.defaultdict(dict)
    for variant in catalogue.variants():
        if wanted and not wanted & {variant.family, variant.operator, *variant.names}:
            continue
        line = f"{variant.family:11}{variant.names[0]:38.38}"
        for dtype in dtypes:
            key = str(large_case(variant, dtype, options.mib * 2**20)), tuple(variant.backward)
            ratios[variant.family, dtype][key] = measure(*key), variant.names[0]
            line += f"{measure(*key):7.2f}x"
        print(f"{line}  {key[0]:.100}", flush=True)

    print(f"\nSpeed-up: calls, geometric mean up to {CAP}x each, and those under {FLOOR}x")
    for (family, dtype), found in ratios.items():
        mean = statistics.geometric_mean(min(ratio, CAP) for ratio, _ in found.values())
        slow = ", ".join(f"{name} {x:.2f}" for x, name in sorted(found.values()) if x < FLOOR)
        print(f"{family:11}{dtype!s:15}{len(found):4}{mean:7.2f}x  {slow}")
    for dtype in dtypes if not wanted or wanted & {"foreach", "lists"} else ():
        print(f"\n200 tensors of {dtype}; a name that ends in _ works in place")
        for size in (64, 1024, 4096, 16384):
            each = small_lists(dtype, size, options.effort)
            listed = ", ".join(f"{name} {ratio:.1f}" for name, ratio in each.items())
            print(f"{size:6} elements{statistics.geometric_mean(each.values()):7.2f}x  {listed}")


if __name__ == "__main__":
    main()
