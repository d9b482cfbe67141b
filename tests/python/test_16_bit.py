"""Every unary operator, and its derivative, on all 65,536 values of each 16-bit dtype."""

import eaves
import pytest
import torch
from eaves._derivatives import bind
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec import SPECS
from eaves.spec.accuracy import compare, ulp
from eaves.spec.directions import Problem

pytestmark = [pytest.mark.kernels, pytest.mark.portable]


def is_unary(op):
    tensors = [p for p in op.parameters if p.type == "tensor"]
    return (
        op.family in ("math", "activation")
        and len(tensors) == 1
        and op.result_type == "Tensor"
        and not op.name.startswith(("is", "bitwise", "logical"))
        and not op.name.endswith(("cast", "softmax", "threshold", "glu", "_mul"))
    )


VARIANTS = [(name, {}) for name, op in OPERATORS.items() if is_unary(op)]
VARIANTS += [("gelu", {"approximate": "tanh"}), ("softplus", {"beta": 3.0, "threshold": 200.0})]
VARIANTS += [("gelu", {"approximate": "sigmoid"}), ("swish", {"beta": -0.5})]
VARIANTS += [("logit", {"eps": 1e-3}), ("round", {"decimals": 1}), ("round", {"decimals": -2})]
VARIANTS += [("threshold", {"threshold": 0.3, "value": -2.0})]
VARIANTS += [("pow", {"exponent": y}) for y in (2, 3, 0.5, -0.5, -1, -2, 1.75, -7, 40)]

variants = pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)

GATED = ("silu", "swish", "gelu", "hardswish", "mish")

# Autograd forms these slopes from the result, which has cancelled to nothing in the tails.
SLOPES = {
    "tanh": lambda x: torch.cosh(x) ** -2,
    "sigmoid": lambda x: torch.sigmoid(x) * torch.sigmoid(-x),
    "expm1": torch.exp,
}


def all_values(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def reference(name, options):
    return lambda x: Problem(name, "forward", bind(name, [x], options)).call(SPECS[name].reference)[
        0
    ]


@dtypes
@variants
def test_within_one_ulp(name, options, dtype):
    x = all_values(dtype)
    expected = reference(name, options)(x.double())
    if name in GATED:  # The formulas give inf * 0 here; the limit is zero.
        expected[x == -torch.inf * options.get("beta", 1)] = 0
    miss = compare(FUNCTIONS[name](x, **options), expected, ulps=1)
    assert miss.error <= 1, miss.detail


@dtypes
@variants
def test_slope_within_one_ulp(name, options, dtype):
    x = all_values(dtype)
    x = x[x.isfinite() & (x != 0)]
    wide = x.double()
    function = reference(name, options)
    expected = SLOPES.get(name, torch.func.grad(lambda v: function(v).sum()))(wide)
    (got,) = eaves.vjp(FUNCTIONS[name], torch.ones_like(x), ["x"], x, **options)
    # A slope among float32's subnormals, or past its range, is not held to this.
    info = torch.finfo(torch.float32)
    usable = function(wide).isfinite() & (expected.abs() < info.max / 2)
    allowed = ulp(expected, dtype) + 2**-20 * (name in ("silu", "swish", "gelu", "mish")) * (
        wide.abs() * abs(options.get("beta", 1)) < 2
    )
    wrong = usable & ~((got.double() - expected).abs() <= allowed) & (got != expected.to(dtype))
    assert not wrong.any(), (x[wrong][:3], got[wrong][:3], expected[wrong][:3])


@dtypes
def test_casts_are_exact(dtype):
    x = all_values(dtype)
    for wide in (torch.float32, torch.float64):
        torch.testing.assert_close(eaves.cast(x, wide), x.to(wide), rtol=0, atol=0, equal_nan=True)
    finite = x[x.isfinite()].float().sort().values
    ties = (finite[1:].double() / 2 + finite[:-1].double() / 2).float()
    for near in (ties, ties.nextafter(finite[1:]), ties.nextafter(finite[:-1]), finite * 1.999):
        for source in (near, near.double()):
            assert torch.equal(
                eaves.cast(source, dtype).view(torch.int16), near.to(dtype).view(torch.int16)
            )


@pytest.mark.cpu_only
@dtypes
@variants
def test_large_tensors_are_looked_up_in_a_table(name, options, dtype):
    values = all_values(dtype)
    # Odd ends, so that the whole cache lines have a head and a tail.
    x, out = values.repeat(33)[3:-4], torch.zeros(33 * 2**16, dtype=dtype)
    expected = FUNCTIONS[name](values, **options).repeat(33)[3:-4]
    for y in (out[1:-6], x):
        FUNCTIONS[name](x, **options, out=y)
        assert (y.eq(expected) | (y.isnan() & expected.isnan())).all()
    assert not out[:1].any() and not out[-6:].any()
