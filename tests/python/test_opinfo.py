"""PyTorch's own test inputs, with and without eaves.enabled()."""

import collections
import copy
import functools
import itertools
import warnings
from pathlib import Path

import eaves
import pytest
import torch
from eaves.spec.accuracy import SLACK
from torch.utils._pytree import tree_flatten, tree_map_only

LISTS = sorted(Path(__file__).with_name("opinfo").glob("*.txt"))
NAMES = [name for path in LISTS for name in path.read_text().split()]
#: PyTorch gives NaN there, so it gets the lowest finite number instead.
WRONG_AT_MINUS_INFINITY = ("nn.functional.silu", "nn.functional.mish")
#: PyTorch's slope is a float32 sixth in float64 too, so it gets the formula instead.
FORMULAS = {("nn.functional.hardsigmoid", torch.float64): lambda x: (x / 6 + 0.5).clamp(0, 1)}
QUICK_DTYPES = (torch.float32, torch.bfloat16, torch.int64)
DTYPES = (*QUICK_DTYPES, torch.float16, torch.float64, torch.uint8, torch.int32, torch.bool)


@functools.cache
def database():
    from torch.testing._internal import common_methods_invocations as source

    by_name = collections.defaultdict(list)
    for info in (*source.op_db, *source.foreach_reduce_op_db):
        by_name[info.name].append(info)
    return by_name


def leaves(x):
    return [y for y in tree_flatten(x)[0] if torch.is_tensor(y)]


def copied(x):
    """With its strides."""
    if x.layout != torch.strided:
        return x
    whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage().clone())
    return whole.as_strided(x.shape, x.stride(), x.storage_offset())


def widened(x, step):
    if x.is_complex():
        return torch.view_as_complex(widened(as_real(x), step).contiguous())
    if not x.is_floating_point():
        return x
    signs = (torch.arange(x.numel()) % 3 - 1).view(x.shape).double()
    return x.double() * (1 + step * signs) if step else x.double()


def outcome(form, info, values, start=lambda: None):
    """What a call gives, and how often it changed its tensors; or the type of its exception."""
    x, args, kwargs = tree_map_only(torch.Tensor, copied, values)
    torch.default_generator.manual_seed(0)
    start()
    try:
        results = form(info, x, args, kwargs)
    except Exception as error:
        return type(error), None
    return leaves(results), [y._version for y in leaves((x, args, kwargs))]


def function(info, x, args, kwargs):
    return info(x, *args, **kwargs)


def in_place(info, x, args, kwargs):
    return info.inplace_variant(x, *args, **kwargs)


def with_out(info, x, args, kwargs):
    out = tree_map_only(torch.Tensor, torch.zeros_like, info(x, *args, **kwargs))
    info(x, *args, **kwargs, out=out if torch.is_tensor(out) else tuple(out))
    return out


def backward(info, x, args, kwargs):
    varied = x if "batch_norm" in info.name else (x, args)  # Running statistics take no gradient.
    inputs = [y for y in leaves(varied) if y.is_floating_point()]
    for y in inputs:
        y.requires_grad_()
    y = leaves(info(x, *args, **kwargs))[0]
    seed = (torch.arange(y.numel()) % 7 - 2.5).view(y.shape).to(y.dtype)
    return torch.autograd.grad(y, inputs, seed, allow_unused=True)


def strides(x):
    return [s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1 and x.numel()]


def largest(x):
    return float(x.abs().nan_to_num(0, 0).max()) if x.numel() and x.is_floating_point() else 0


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def agrees(ours, theirs, exact, terms):
    """Close to PyTorch's result. Or else as near to its float64 one as PyTorch's is, or as that
    moves when the inputs move by a rounding."""
    if ours.is_sparse:
        ours, theirs = ours.to_dense(), theirs.to_dense()
    ours, theirs = as_real(ours), as_real(theirs)
    if not ours.is_floating_point():
        return torch.equal(ours, theirs)
    eps, tiny = torch.finfo(ours.dtype).eps, torch.finfo(ours.dtype).tiny
    if torch.isclose(ours, theirs, 4 * eps, tiny, equal_nan=True).all():
        return True
    step = min(eps, torch.finfo(torch.float32).eps)
    truth, *moved = (as_real(exact(step * k).to_dense()).double() for k in (0, 1, -1, 2))
    error, *others = ((y.double() - truth).abs().nan_to_num(0, 0) for y in (ours, theirs, *moved))
    floor = SLACK[ours.dtype] * max(largest(truth), terms)
    is_near = error <= eps * truth.abs() + floor + 2 * torch.stack(others).max()
    same = [(ours == y) | (ours.isnan() & y.isnan()) for y in (truth.to(ours.dtype), theirs)]
    return bool((is_near & ours.isfinite() & truth.isfinite() | same[0] | same[1]).all())


def settled(form, info, values):
    """PyTorch may give tied elements, and with `sorted=False` all, in any order. A sort is then
    made stable, and of the other operators only the values count."""
    x, args, kwargs = values
    if info.name in ("sort", "argsort"):
        named = dict(zip(("dim", "descending"), args, strict=False))
        return form, (x, (), named | kwargs | {"stable": True})
    if info.name not in ("topk", "median"):
        return form, values
    if x.unique().numel() == x.numel() and kwargs.get("sorted", True) and args[3:] != (False,):
        return form, values

    def only_values(*given):
        return leaves((function if form is backward else form)(*given))[0].flatten().sort()[0]

    return only_values, values


def outcomes_with_eaves(info, batch, counts):
    with eaves.enabled(always=True) as log:
        for form, values in batch:
            yield outcome(form, info, values, log.served.clear)
            counts["OpInfo calls"] += 1
            counts["OpInfo calls in which eaves served an operator"] += bool(log.served)


def difference(form, info, values, ours, our_versions):
    if info.name in WRONG_AT_MINUS_INFINITY and values[0].isneginf().any():
        values = values[0].clamp(min=torch.finfo(values[0].dtype).min), *values[1:]
    formula = FORMULAS.get((info.name, getattr(values[0], "dtype", None)))
    if formula and form is backward:
        info = copy.copy(info)
        info.op = formula
    theirs, their_versions = outcome(form, info, values)
    if isinstance(theirs, type) or isinstance(ours, type):
        return None if ours is theirs else f"gave {ours}, not {theirs}"
    forms = [[(y.shape, y.dtype, y.is_sparse or strides(y)) for y in r] for r in (ours, theirs)]
    if forms[0] != forms[1] or our_versions != their_versions:
        return f"gave {forms[0]} and versions {our_versions}, not {forms[1]} and {their_versions}"

    @functools.cache
    def exact(step):
        return outcome(form, info, tree_map_only(torch.Tensor, lambda x: widened(x, step), values))[
            0
        ]

    # A gradient's terms may cancel.
    terms = max([1, *map(largest, leaves(values) if form is backward else ())])
    for k, (got, expected) in enumerate(zip(ours, theirs, strict=True)):
        if not agrees(
            got.detach(), expected.detach(), lambda step, k=k: exact(step)[k].detach(), terms
        ):
            return f"result {k} is {got}, not {expected}"
    return None


def cases(info, long):
    forms = [function, *[with_out] * info.supports_out, *[backward] * info.supports_autograd]
    forms += [in_place] * (info.inplace_variant is not None)
    for dtype in DTYPES if long else QUICK_DTYPES:
        if not info.supports_dtype(dtype, "cpu"):
            continue
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", dtype))
        for sample in samples if long else samples[:: len(samples) // 4 + 1]:
            yield from itertools.product(
                forms, [sample, sample.noncontiguous()] if long else [sample]
            )
        if long and info.reference_inputs_func is not None:
            yield from ((function, sample) for sample in info.reference_inputs("cpu", dtype))
    if info.error_inputs_func is not None:
        yield from ((function, error.sample_input) for error in info.error_inputs("cpu"))


@pytest.mark.parametrize("name", NAMES)
def test_opinfo(name, request, record_property):
    counts, failures = collections.Counter(), []
    with warnings.catch_warnings(action="ignore"):
        for info in database()[name]:
            remaining = cases(info, request.config.getoption("--long"))
            while some := list(itertools.islice(remaining, 64)):
                batch = [settled(form, info, (s.input, s.args, s.kwargs)) for form, s in some]
                ours = list(outcomes_with_eaves(info, batch, counts))
                for (_, sample), (form, values), got in zip(some, batch, ours, strict=True):
                    if found := difference(form, info, values, *got):
                        text = f"{form.__name__} of {sample.summary()}: {found}"
                        failures.append(" ".join(text.split())[:700])
    assert not failures, f"{len(failures)} of {counts['OpInfo calls']}:\n" + "\n".join(
        failures[:: len(failures) // 3 + 1]
    )
    assert counts["OpInfo calls in which eaves served an operator"] > 0
    for key, count in counts.items():
        record_property(key, count)
