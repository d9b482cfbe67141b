"""Every pair of dtypes, on their extreme values, with tensors, single values and numbers."""

import itertools

import eaves
import pytest
import torch

pytestmark = [pytest.mark.kernels, pytest.mark.portable]

inf, nan = torch.inf, torch.nan
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, torch.bfloat16, torch.float16, torch.float32, torch.float64]
NUMBERS = [True, 0, 1, -1, -3, 300, 2**31 + 128, 2.5, -0.0, 0.1, inf, nan]


def values(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        return torch.tensor([0, -0.0, 1, -1, 2.5, -3, 0.1, 257, inf, -inf, nan], dtype=dtype)
    info = torch.iinfo(dtype)
    given = [0, 1, -1, 2, -3, 100, info.max, info.min + 1]
    return torch.tensor([value for value in given if value >= info.min], dtype=dtype)


def operands(dtype):
    """What a column of `values(dtype)` is paired with."""
    rows = [values(other) for other in DTYPES]
    return itertools.product(
        [values(dtype)[:, None]], [*rows, *(row[-2] for row in rows), *NUMBERS]
    )


def widened(x, dtype):
    """In the type that a result of `dtype` is computed in."""
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.int64
    return (x if torch.is_tensor(x) else torch.tensor(x, dtype=wide)).to(wide)


def assert_right(ours, theirs, *call):
    rtol = 2 * torch.finfo(ours.dtype).eps if ours.is_floating_point() else 0
    torch.testing.assert_close(
        ours, theirs, rtol=rtol, atol=0, equal_nan=True, msg=lambda text: f"{call}\n{text}"
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "fmod", "remainder"])
def test_arithmetic_narrows_only_its_result(name, dtype):
    for x, y in operands(dtype):
        result = torch.result_type(x, y)
        if name == "div" and not result.is_floating_point:
            result = torch.float32
        is_bool = torch.bool in (dtype, torch.as_tensor(y).dtype)
        is_rest = name in ("fmod", "remainder")
        by_zero = not result.is_floating_point and (torch.as_tensor(y) == 0).any()
        if (name == "sub" and is_bool) or (is_rest and (by_zero or result == torch.bool)):
            with pytest.raises((TypeError, ValueError), match=name):
                getattr(eaves, name)(x, y)
            continue
        theirs = getattr(torch, name)(widened(x, result), widened(y, result)).to(result)
        assert_right(getattr(eaves, name)(x, y), theirs, x, y)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["eq", "lt", "ge"])
def test_integers_compare_by_their_values(name, dtype):
    for x, y in operands(dtype):
        common = torch.result_type(x, y)
        pair = (x, y) if common.is_floating_point else (widened(x, common), widened(y, common))
        assert_right(getattr(eaves, name)(x, y), getattr(torch, name)(*pair), x, y)


FILLS = {
    "masked_fill": lambda x, value: eaves.masked_fill(x, torch.tensor([True, True]), value),
    "index_fill": lambda x, value: eaves.index_fill(x, 0, torch.arange(2), value),
    "fill": eaves.fill,
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", FILLS)
def test_a_fill_casts_its_value(name, dtype):
    numbers = [True, 0, 3, 0.1, 2.5, 100.9]
    if dtype == torch.bool or dtype.is_floating_point:
        numbers += [-0.1, 256, inf, nan]
    singles = [] if name == "fill" else [torch.tensor(number) for number in numbers]
    for value in numbers + singles:
        exact = value if torch.is_tensor(value) else torch.tensor(value, dtype=torch.float64)
        assert_right(FILLS[name](values(dtype)[:2], value), exact.to(dtype).expand(2), value)


@pytest.mark.parametrize("factor", [-1, 0, 2, 256])
def test_a_factor_of_bools_is_a_bool(factor):
    x, y = torch.tensor([[False, False, True, True], [False, True, False, True]])
    either = x | (y & bool(factor))
    assert_right(eaves.add(x, y, alpha=factor), either)
    assert_right(eaves.index_add(x, 0, torch.arange(4), y, alpha=factor), either)
    assert_right(eaves.addr(x[None], x[-1:], y, alpha=factor), either[None])
    assert_right(eaves.addr(y[None], x[-1:], x, beta=factor), either[None])


def test_a_whole_factor_that_a_double_may_have_rounded_is_refused():
    x = torch.ones(2, dtype=torch.int64)
    assert eaves.addr(x, x, x, beta=2**53 - 1)[0, 0] == 2**53
    with pytest.raises(ValueError, match="beta"):
        eaves.addr(x, x, x, beta=2**53 + 1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", ["sum", "cumsum", "prod"])
def test_sums_and_products_in_any_dtype(name, dtype):
    for source in DTYPES:
        terms = [[0, 1], [2, 3], [5, 1]]
        if source.is_floating_point:
            terms += [[0.5, 0.25], [2.5, 1.5]]
        if source.is_signed and dtype != torch.uint8:
            terms += [[1, -1], [-2, -3]]
        x = torch.tensor(terms).to(source)
        theirs = getattr(torch, name)(x.to(dtype), 1).to(dtype)
        assert_right(getattr(eaves, name)(x, 1, dtype=dtype), theirs, x)


def test_a_mean_of_integers_does_not_wrap():
    x, index = torch.tensor([200], dtype=torch.uint8), torch.tensor([0])
    assert eaves.scatter_reduce(x, 0, index, x + 50, "mean").item() == 225
