"""Each rank draws all ranks' inputs, and so can work out the single-process result by itself."""

import functools
import itertools
import types
import zlib

import torch
import torch.distributed as dist
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map


def place():
    return dist.get_rank(), dist.get_world_size()


def draw(key, shape, dtype=torch.float64, high=None):
    generator = torch.Generator().manual_seed(zlib.crc32(str(key).encode()))
    if high is not None:
        return torch.randint(high, shape, generator=generator).to(dtype)
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, generator=generator, dtype=dtype)
    return torch.randn(shape, generator=generator).to(dtype)


def each(name, shape, dtype=torch.float64, high=None):
    """A tensor for each rank. `shape` may be a function of the rank."""
    shape_of = shape if callable(shape) else lambda _: shape
    return [draw((name, r), shape_of(r), dtype, high) for r in range(place()[1])]


def assert_rounded(got, exact, dtype=None):
    """Within one rounding to `got`'s dtype of a sum in float32, or else in float64."""
    assert got.dtype == (dtype or got.dtype) and got.shape == exact.shape
    # Terms are products of standard normals, however much a single sum cancels.
    size = max(float(exact.abs().max()), 1) if exact.numel() else 0
    noise = 8 * torch.finfo(torch.promote_types(got.dtype, torch.float32)).eps * size
    noise *= 2 if got.dtype == torch.float64 else 1  # The reference then errs as much.
    assert_close(got.double(), exact.double(), rtol=torch.finfo(got.dtype).eps / 2, atol=noise)


def assert_same_everywhere(x):
    copies = [None] * place()[1]
    dist.all_gather_object(copies, x.detach().contiguous().view(torch.uint8).numpy().tobytes())
    assert len(set(copies)) == 1


def compare(call, model, is_replicated=False, owner=lambda name, rank: rank, **inputs):
    """Values, gradients and tangents. A list has an input for each rank, or for each `owner`, and a
    tensor is the same on all. `model` gets them all, and gives each rank's results."""
    rank, ranks = place()

    def own(given):
        return [x[owner(k, rank)] if isinstance(x, list) else x for k, x in given.items()]

    def ours(*given):
        return tree_leaves(call(types.SimpleNamespace(**dict(zip(inputs, given, strict=True)))))

    def theirs(given):
        return [tree_leaves(y) for y in model(types.SimpleNamespace(**given))]

    count = itertools.count()
    moves = tree_map(lambda x: draw(("move", next(count)), x.shape, x.dtype), inputs)
    wide = functools.partial(tree_map, torch.Tensor.double)
    # One sum does not show how large its terms were. It gets terms that add up exactly.
    if theirs(wide(inputs))[0][0].numel() == 1:
        inputs, moves = tree_map(lambda x: (x * 64).round() / 64, (inputs, moves))
    exact, exact_tangents = torch.func.jvp(theirs, (wide(inputs),), (wide(moves),))
    results = ours(*own(inputs))
    grads = [
        [draw(("grad", k, r * (not is_replicated)), y.shape, z.dtype) for k, (y, z) in pairs]
        for r in range(ranks)
        for pairs in [enumerate(zip(exact[r], results, strict=True))]
    ]
    # A result that all ranks share counts once.
    counted = slice(1 if is_replicated else ranks)
    pull = torch.func.vjp(lambda given: theirs(given)[counted], wide(inputs))[1]
    exact_gradients = own(pull(wide(grads[counted]))[0])

    leaves = [x.clone().requires_grad_() for x in own(inputs)]
    gradients = torch.autograd.grad(ours(*leaves), leaves, grads[rank])
    tangents = torch.func.jvp(ours, tuple(own(inputs)), tuple(own(moves)))[1]
    found = [*results, *gradients, *tangents]
    for got, wanted in zip(
        found, [*exact[rank], *exact_gradients, *exact_tangents[rank]], strict=True
    ):
        assert_rounded(got, wanted)
    for y in results * is_replicated:
        assert_same_everywhere(y)


@functools.cache
def grid(across):
    """This rank's two groups, where ranks lie in rows of `across`: its column, and its row."""
    ranks = torch.arange(place()[1]).view(-1, across)
    return [dist.new_subgroups_by_enumeration(x.tolist())[0] for x in (ranks.T, ranks)]


def widths():
    """The sizes of tensor group that the ranks allow."""
    return [n for n in range(1, place()[1] + 1) if place()[1] % n == 0]
