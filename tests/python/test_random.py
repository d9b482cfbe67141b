"""Distributions against SciPy, bounds after rounding, streams, and dropout's masks."""

import math
import re

import eaves
import numpy as np
import pytest
import torch
from scipy import stats

pytestmark = pytest.mark.portable

LIKE = torch.empty(20_001)
FLOATING = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
#: Seeds are fixed, so this only has to tell a wrong distribution from a right one.
UNLIKELY = 1e-3


@pytest.mark.parametrize("dtype", FLOATING[2:], ids=str)
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("uniform_like", (-3, 5), stats.uniform(-3, 8)),
        ("normal_like", (2, 0.5), stats.norm(2, 0.5)),
        ("exponential_like", (4,), stats.expon(scale=0.25)),
        ("trunc_normal_like", (), stats.truncnorm(-2, 2)),
        ("trunc_normal_like", (0, 0.02), stats.norm(0, 0.02)),
        ("trunc_normal_like", (1, 2, 41, 43), stats.truncnorm(20, 21, 1, 2)),
        ("trunc_normal_like", (0, 1, -math.inf, -7), stats.truncnorm(-math.inf, -7)),
        ("trunc_normal_like", (0, 1e7, -1, 1), stats.uniform(-1, 2)),
    ],
)
def test_distributions(name, parameters, law, dtype):
    y = getattr(eaves, name)(LIKE, *parameters, dtype=dtype, seed=5, offset=3)
    assert stats.kstest(y.double().numpy(), law.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_bounds_hold_after_rounding(dtype):
    step = torch.finfo(dtype).eps
    y = eaves.uniform_like(LIKE, 1, 1 + 3 * step, dtype=dtype, seed=1)
    assert y.unique().tolist() == [1, 1 + step, 1 + 2 * step]
    for y in (
        eaves.uniform_like(LIKE, 0.301, 0.33, dtype=dtype, seed=1).double(),
        eaves.trunc_normal_like(LIKE, 0, 1, 0.301, 0.33, dtype=dtype, seed=1).double(),
    ):
        assert 0.301 <= y.min() < 0.304 and 0.326 < y.max() < 0.33
    assert eaves.uniform_like(LIKE, 2, 2, dtype=dtype).eq(2).all()
    assert eaves.exponential_like(LIKE, 1e300, dtype=dtype).double().min() > 0


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", FLOATING[2:], ids=str)
def test_uniforms_have_the_same_bits_with_or_without_fused_arithmetic(dtype):
    unit = eaves.rand_like(LIKE, dtype=dtype, seed=2).numpy()
    expected = unit * unit.dtype.type(2.5 + 0.3) + unit.dtype.type(-0.3)
    assert np.array_equal(eaves.uniform_like(LIKE, -0.3, 2.5, dtype=dtype, seed=2), expected)


def test_each_offset_is_a_stream_of_its_own():
    offsets = (0, 1, 2, 2**32, 2**32 + 1, 2**56 - 1)
    drawn = [eaves.rand_like(LIKE, dtype=torch.float64, seed=1, offset=k) for k in offsets]
    assert torch.cat(drawn).unique().numel() == len(offsets) * len(LIKE)
    assert torch.equal(drawn[0], eaves.rand_like(LIKE, dtype=torch.float64, seed=1))


def test_integers():
    y = eaves.randint_like(LIKE, -3, 8, dtype=torch.int8, seed=1)
    assert stats.chisquare(torch.bincount(y + 3, minlength=11)).pvalue > UNLIKELY
    assert (y.min(), y.max()) == (-3, 7)
    for dtype in (torch.int64, torch.bfloat16, torch.float64):
        assert torch.equal(eaves.randint_like(LIKE, -3, 8, dtype=dtype, seed=1), y.to(dtype))
    assert eaves.randint_like(LIKE, 0, 256, dtype=torch.uint8, seed=1).unique().numel() == 256
    y = eaves.randint_like(LIKE, -(2**63), 2**63 - 1, dtype=torch.int64, seed=1)
    assert stats.kstest(y.double() / 2.0**64 + 0.5, "uniform").pvalue > UNLIKELY
    assert stats.chisquare(torch.bincount(y & 15)).pvalue > UNLIKELY


def test_bernoulli():
    p = torch.tensor([[0], [0.01], [0.7], [1.0]], requires_grad=True)
    y = eaves.bernoulli(LIKE.expand(4, -1), p, seed=1)
    assert not y.requires_grad and not y[0].any() and y[3].all()
    for row, chance in ((1, 0.01), (2, 0.7)):
        assert stats.binomtest(int(y[row].sum()), len(LIKE), chance).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_every_form_of_dropout_has_one_mask(dtype):
    x = torch.randn(333, 61, generator=torch.manual_seed(0)).to(dtype).T
    stream = {"seed": 4, "offset": 9}
    y, mask = eaves.dropout_with_mask(x, 0.2, **stream)
    assert stats.binomtest(int(mask.sum()), x.numel(), 0.8).pvalue > UNLIKELY
    assert torch.equal(y, (x.double() * mask * 1.25).to(dtype))
    assert torch.equal(mask, eaves.bernoulli(x, 0.8, dtype=torch.bool, **stream))
    bits = eaves.dropout_bits(x, 0.2, **stream)
    assert np.array_equal(bits, np.packbits(mask.flatten().numpy(), bitorder="little"))
    assert torch.equal(eaves.masked_scale_bits(x, bits, 1.25), y)
    assert torch.equal(eaves.dropout(x, 0.2, **stream, out=x), y)


def test_dropout_at_its_ends():
    x = torch.tensor([1, math.nan, -math.inf, -2.0])
    for p, training in ((1, True), (0, True), (0.5, False)):
        expected = torch.nn.functional.dropout(x, p, training)
        torch.testing.assert_close(eaves.dropout(x, p, training), expected, equal_nan=True)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.cpu_only)])
def test_a_backward_draws_the_mask_of_its_forward(compiled):
    f = (
        torch.compile(lambda x: eaves.dropout(x), backend="aot_eager")
        if compiled
        else eaves.dropout
    )
    x = torch.ones(200, requires_grad=True)
    first, second = f(x), f(x)
    assert not torch.equal(first, second)
    for y in (first, second):
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)
    assert torch.equal(*torch.func.jvp(eaves.dropout, (x,), (x,)))
    torch.manual_seed(0)
    first = eaves.dropout(x)
    torch.manual_seed(0)
    assert torch.equal(eaves.dropout(x), first)


def test_a_choice_is_fair_in_every_place():
    mask = torch.zeros(2, 3, 4, dtype=torch.bool)
    mask.view(-1)[[1, 5, 6, 17, 23]] = True
    counts = torch.zeros(2, 2, 3, 4)
    for offset in range(300):
        indices, valid = eaves.random_choice_with_mask(mask, 2, seed=1, offset=offset)
        assert valid.all() and not torch.equal(*indices)
        counts[(torch.arange(2), *indices.T)] += 1
    assert counts[:, mask].sum() == 600
    assert stats.chisquare(counts[:, mask].flatten()).pvalue > UNLIKELY
    indices, valid = eaves.random_choice_with_mask(mask, 30)
    assert valid.tolist() == [True] * 5 + [False] * 25 and not indices[5:].any()
    assert sorted(indices[:5].tolist()) == mask.nonzero().tolist()


@pytest.mark.cpu_only
def test_enabled_draws_on_request():
    def draw():
        torch.manual_seed(0)
        x = torch.ones(1000)
        return [
            torch.empty(1000).normal_(3, 2),
            torch.empty(1000).uniform_(2, 3),
            torch.empty(1000).exponential_(2),
            torch.randint(2, 9, (1000,)).float(),
            torch.empty(1000).random_(5),
            torch.bernoulli(x / 4),
            torch.nn.functional.dropout(x, 0.2),
            torch.native_dropout(x, 0.2, True)[0],
        ]

    stock = draw()
    with eaves.enabled(always=True):
        assert all(map(torch.equal, draw(), stock))
    with eaves.enabled(random=True):
        ours, again = draw(), draw()
    for y, repeated, theirs in zip(ours, again, stock, strict=True):
        assert torch.equal(y, repeated) and not torch.equal(y, theirs)
        assert stats.ks_2samp(y, theirs).pvalue > UNLIKELY


X = torch.zeros(9)
BYTE = torch.zeros(1, dtype=torch.uint8)
ERRORS = {
    "rand_like: offset: expected an integer from 0": lambda **k: eaves.rand_like(X, offset=-1, **k),
    "uniform_like: high: expected at least low": lambda **k: eaves.uniform_like(X, 1, 0, **k),
    "uniform_like: low: expected a finite": lambda **k: eaves.uniform_like(X, math.nan, **k),
    "uniform_like: high - low: expected": lambda **k: eaves.uniform_like(X, -3e38, 3e38, **k),
    "normal_like: std: expected zero or more": lambda **k: eaves.normal_like(X, 0, -1, **k),
    "trunc_normal_like: b: expected more": lambda **k: eaves.trunc_normal_like(X, a=2, **k),
    "trunc_normal_like: a and b: expected": lambda **k: eaves.trunc_normal_like(X, 90, **k),
    "exponential_like: lambd: expected a positive": lambda **k: eaves.exponential_like(X, 0, **k),
    "randint_like: high: expected more than low": lambda **k: eaves.randint_like(X, 3, 3, **k),
    "randint_like: high: expected at most": lambda **k: eaves.randint_like(X, 0, 2**24 + 2, **k),
    "randint_like: low: expected at least 0": lambda **k: eaves.randint_like(BYTE, -1, 3, **k),
    "bernoulli: p: expected a probability": lambda **k: eaves.bernoulli(X, 1.5, **k),
    "bernoulli: p: expected a shape": lambda **k: eaves.bernoulli(X, X[:2], **k),
    "dropout: p: expected a probability": lambda **k: eaves.dropout(X, math.nan, **k),
    "dropout: x: expected a floating dtype": lambda **k: eaves.dropout(BYTE, **k),
    "masked_scale_bits: bits: expected a vector of at least 2": lambda **k: eaves.masked_scale_bits(
        X, BYTE, **k
    ),
    "random_choice_with_mask: mask: expected bool": lambda **_: eaves.random_choice_with_mask(X),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    out = torch.full_like(X, 7)
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        ERRORS[message](out=out)
    assert out.eq(7).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("bad", [-0.1, 1.1, math.nan])
def test_a_bad_probability_in_a_tensor_leaves_the_output(bad):
    p = torch.tensor([0.5, bad, 0.5])
    with pytest.raises(ValueError, match="bernoulli: x: expected probabilities from 0 to 1"):
        eaves.bernoulli(p, out=p)
    assert p[0] == p[2] == 0.5
