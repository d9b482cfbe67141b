"""Elementwise operators on the values that random samples never hit."""

import itertools

import eaves
import pytest
import torch

pytestmark = [pytest.mark.kernels, pytest.mark.portable]

inf, nan = torch.inf, torch.nan
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3.5, 7, 0.1, 1e-40, 1e30, -3e38, inf, -inf, nan]


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(ours.signbit() & (ours == 0), theirs.signbit() & (theirs == 0))


def pairs(values, dtype):
    return torch.tensor(list(itertools.product(values, values)), dtype=dtype).T.contiguous()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounding(dtype):
    x = torch.tensor([*SPECIAL, 2**23 + 1, 0.49999997, -0.3] * 3, dtype=dtype)
    for name in ("floor", "ceil", "trunc", "round", "frac"):
        assert_same(getattr(eaves, name)(x), getattr(torch, name)(x))
    # 2.675 lies under the tie in float32, and the product with 100 would round up to it.
    x = torch.tensor([2.675, 0.125, 3e38, -inf])
    assert_same(eaves.round(x, decimals=2), torch.tensor([2.67, 0.12, 3e38, -inf]))
    assert eaves.round(torch.tensor([250.0, 351]), decimals=-2).tolist() == [200, 400]


def test_floating_rests_are_exact():
    x, y = pairs(SPECIAL, torch.float32)
    exact = torch.tensor([torch.fmod(a.double(), b.double()) for a, b in zip(x, y, strict=True)])
    assert_same(eaves.fmod(x, y), exact.float())
    moved = torch.where((exact != 0) & ((exact < 0) != (y < 0)), exact + y, exact)
    assert_same(eaves.remainder(x, y), moved.float())


@pytest.mark.parametrize("mode", ["floor", "trunc"])
def test_whole_quotients(mode):
    x, y = pairs([v for v in SPECIAL if not 1e20 < abs(v) < inf and v != 1e-40], torch.float32)
    assert_same(eaves.div(x, y, rounding_mode=mode), torch.div(x, y, rounding_mode=mode))
    x, y = pairs([1, -1, 7, -7, 2, 2**62 + 1], torch.int64)
    assert torch.equal(eaves.div(x, y, rounding_mode=mode), torch.div(x, y, rounding_mode=mode))
    assert eaves.div(torch.tensor([-(2**63)]), -1, rounding_mode=mode).item() == -(2**63)


def test_an_integer_over_zero_is_an_error_that_writes_nothing():
    x = torch.arange(1, 5)
    for other in (0, torch.tensor([1, 2, 0, 1])):
        for f in (
            eaves.fmod,
            eaves.remainder,
            lambda *a, out: eaves.div(*a, rounding_mode="floor", out=out),
        ):
            with pytest.raises(ValueError, match="other: expected no zero"):
                f(x, other, out=x)
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64])
def test_bits_in_words_and_tails(dtype):
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randint(2 if dtype == torch.bool else 2**62, (2, 70_005), generator=generator).to(
        dtype
    )
    for name in ("and", "or", "xor"):
        for other in (y[:-3], y[0], y[5].item()):
            ours, theirs = (getattr(m, f"bitwise_{name}")(x[3:], other) for m in (eaves, torch))
            assert torch.equal(ours, theirs)
    assert torch.equal(eaves.bitwise_not(x), ~x)
    with pytest.raises(TypeError, match="bitwise_and: other: expected bool or an integer"):
        eaves.bitwise_and(x, 1.5)


def test_ends_and_zeros():
    x = torch.tensor([1e8, -3.0])
    assert eaves.lerp(x, 1.0, 1).tolist() == [1, 1]
    assert torch.equal(eaves.lerp(x, 1.0, 0), x)
    assert eaves.div_no_nan(torch.tensor([nan, inf, 0, 1]), 0).tolist() == [0] * 4
    assert_same(
        eaves.logit(torch.tensor([0, 0.5, 1, 1.5, -1])), torch.tensor([-inf, 0, inf, nan, nan])
    )
    assert eaves.log2(2.0 ** torch.arange(-149, 128).double().float()).tolist()[30:] == list(
        range(-119, 128)
    )


def test_bad_arguments():
    x = torch.ones(2, 3)
    for call, message in [
        (lambda: eaves.glu(x), "glu: x: expected an even size"),
        (lambda: eaves.swiglu(x, x, limit=-1.0), "swiglu: limit"),
        (lambda: eaves.geglu(x, 0, approximate="fast"), "geglu: approximate"),
        (lambda: eaves.swish(x, nan), "swish: beta"),
        (lambda: eaves.celu(x, 0), "celu: alpha"),
        (lambda: eaves.hardtanh(x, 1, 0), "hardtanh: max_val"),
        (lambda: eaves.logit(x, 0.6), "logit: eps"),
        (lambda: eaves.div(x, x, rounding_mode="up"), "div: rounding_mode"),
        (lambda: eaves.bias_add(x, x[0], 0), "bias_add: bias"),
        (lambda: eaves.isclose(x, x, -1), "isclose: rtol"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
