import dataclasses

import torch
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.check import check, pose
from eaves.spec.samples import Sampler

# Around each vector width, step, tile, strip and block of the CPU skeletons.
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 54, 63, 64, 65, 72, 100, 128, 255]
SIZES += [256, 257, 300, 512, 1000, 1025, 2304, 4097, 4160, 9001, 16385, 70_001]

LAYOUTS = ["dense", "reversed", "offset", "padded", "stepped"]


def drawn(*shape, high=None, seed=0):
    generator = torch.Generator().manual_seed(seed)
    if high is None:
        return torch.randn(shape, generator=generator, dtype=torch.float64)
    return torch.randint(high, shape, generator=generator)


def relaid(x, layout):
    """The same values with other strides. Gaps hold NaN, so that reading one shows."""
    if not torch.is_tensor(x) or x.ndim == 0 or layout == "dense":
        return x
    gap = float("nan") if x.is_floating_point() else 1
    *leading, last = x.shape
    if layout == "reversed":
        target = x.new_empty(x.shape[::-1]).permute(*reversed(range(x.ndim)))
    elif layout == "offset":
        target = x.new_full((x.numel() + 2,), gap)[1:-1].view(x.shape)
    elif layout == "padded":
        target = x.new_full((*leading, last + 5), gap)[..., 2:-3]
    else:
        target = x.new_full((*leading, 2 * last), gap)[..., ::2]
    return target.copy_(x)


def assert_right(case, arguments, direction, varied=None, seed_layout="dense", function=None):
    spec = SPECS[case.name]
    problem = pose(spec, arguments, direction, Sampler(1), varied)
    if problem is None:
        return None, None
    problem = dataclasses.replace(problem, seeds=[relaid(s, seed_layout) for s in problem.seeds])
    inputs = [x for x in (*arguments.values(), *problem.seeds) if torch.is_tensor(x)]
    before = [x.clone() for x in inputs]
    got = problem.prepare(function or FUNCTIONS[case.name])()
    miss = check(spec, problem, got)
    assert miss.error <= 1, (
        f"{case} {direction}: {miss.error:.3g} times the tolerance: {miss.detail}"
    )
    for x, y in zip(inputs, before, strict=True):
        is_same = torch.equal(x, y) or (x.eq(y) | (x.isnan() & y.isnan())).all()
        assert is_same, f"{case} {direction} changed an input"
    return problem, got
