"""Known values, hazards and errors of the reductions and scans."""

import builtins
import decimal
import math

import eaves
import pytest
import torch
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.samples import Sampler
from support import assert_right
from torch import tensor

pytestmark = [pytest.mark.kernels, pytest.mark.portable]

NAN, INF = math.nan, math.inf
X = torch.ones(2, 3)


def same(got, expected, rtol=0.0):
    expected = torch.as_tensor(expected, dtype=got.dtype).expand(got.shape)
    torch.testing.assert_close(got, expected, rtol=rtol, atol=0, equal_nan=True)


def gradient(function, x, *args):
    return eaves.vjp(function, torch.ones_like(function(x, *args)), ["x"], x, *args)[0]


@pytest.mark.parametrize(
    "text",
    [
        *(f"vector_norm(T[37,70], {p}, {d})" for p in ("0", "-inf", "0.5", "-1.5") for d in (0, 1)),
        "vector_norm(T[5,7,33], inf, [0,2], True)",
        "foreach_norm([T[70], T[3,5], float32[9]], inf)",
        "foreach_norm([T[70], T[3,5], T[]], 3, float32)",
        "foreach_norm([T[4099], T[3,5].permute(1,0), T[0], T[]])",
        "prod(T[1100,9], 0)",
        "prod(T[4,5,6,7].permute(2,0,3,1), [0,3])",
        "prod(T[], 0)",
        "prod(T[5,40], 1, dtype=float32)",
        "cumsum(T[70,33], 0, exclusive=True)",
        "cumsum(T[19,1030], 1)",
        "cumsum(T[9000], 0)",
        "cumsum(T[3,1], 1, exclusive=True)",
        "cumsum(T[3,2500], 1, reverse=True)",
        "var_mean(T[5,3,40], [0,2], True, True)",
        "std_mean(T[40,33], 0)",
        "logsumexp(T[], 0)",
    ],
)
def test_more_calls(text):
    for dtype in (torch.bfloat16, torch.float32, torch.float64):
        case = Call(text).case(dtype, {})
        arguments = Sampler().arguments(SPECS[case.name], case)
        for direction in ("forward", "backward", "jvp"):
            assert_right(case, arguments, direction)


@pytest.mark.parametrize(
    ("values", "order", "norm"),
    [
        ([3, -4, 0], 0, 2),
        ([NAN, INF, -0.0], 0, 2),
        ([3, -4, 0], INF, 4),
        ([3, -4, 5], -INF, 3),
        ([3, NAN, INF], INF, NAN),
        ([3, NAN, 0], -INF, NAN),
        ([3, NAN, 0], 3, NAN),
        ([3, -INF, 0], 3, INF),
        ([0, 0, 0], 3, 0),
        ([3, 0, 4], -2, 0),
        ([2, -2, INF], -1, 1),
        ([INF, INF], -2, INF),
        ([1e30, -1e30, 0], 10, 2**0.1 * 1e30),
        ([1e-30, -1e-30, 0], 10, 2**0.1 * 1e-30),
        ([1e-30, -1e-30, 1], -10, 2**-0.1 * 1e-30),
    ],
)
def test_norms(values, order, norm):
    x = tensor(values, dtype=torch.float32).repeat(40, 1)
    same(eaves.vector_norm(x, order, 1), norm, 1e-6)
    same(eaves.vector_norm(x.T.contiguous(), order, 0), norm, 1e-6)


def test_slopes_of_norms():
    same(gradient(eaves.vector_norm, tensor([2.0, -2, 1]), INF), [0.5, -0.5, 0])
    same(gradient(eaves.vector_norm, tensor([0.0, -4]), 0.5), [0, -1], 1e-6)
    for order in (0, 0.5, 3, -2, INF):
        same(gradient(eaves.vector_norm, torch.zeros(3), order), 0)


@pytest.mark.parametrize("order", [0, 0.5, 3, -2, -INF])
def test_second_derivatives_of_norms(order):
    x = tensor([[0.5, -1.5, 2], [1, 3, -0.7]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: eaves.vector_norm(x, order, 1), x)


def test_products():
    same(eaves.prod(tensor([2.0**100, 2.0**100, 2.0**-100, 2.0**-99])), 2)
    same(eaves.prod(torch.full((70_001,), -1.0)), -1)
    same(eaves.prod(tensor([0, INF])), NAN)
    assert eaves.prod(tensor([-0.0, 2])).signbit()
    same(eaves.prod(torch.ones(3, 0), 1), 1)
    odd = torch.arange(1, 40_001, 2, dtype=torch.int32).view(200, 100)
    for dim in (0, 1):
        same(eaves.prod(odd, dim), odd.prod(dim))
    same(eaves.prod(odd), odd.prod())
    assert eaves.prod(torch.full((70,), 0.5), dtype=torch.bool)


def test_a_long_product():
    case = Call("prod(T[70,300])").case(torch.float32, {})
    arguments = Sampler().arguments(SPECS["prod"], case)
    for direction in ("forward", "backward", "jvp"):
        assert_right(case, arguments, direction)
    # In float64 the reference rounds at every factor too, so decimals are the judge.
    x = arguments["x"].double()
    exact = math.prod(map(decimal.Decimal, x.flatten().tolist()))
    same(eaves.prod(x), float(exact), 2 * math.sqrt(x.numel()) * 2**-53)


def test_slopes_of_products():
    x = tensor([[2, -3, 4], [2, 0, -4], [0, 3, 0], [2.0**-100, 2.0**-100, 1]])
    slopes = [[-12, 8, -6], [0, -8, 0], [0, 0, 0], [2.0**-100, 2.0**-100, 0]]
    same(gradient(eaves.prod, x, 1), slopes, 1e-6)
    hessian = torch.func.hessian(eaves.prod)(tensor([0.0, 3, 0]))
    same(hessian, [[0, 0, 3], [0, 0, 0], [3, 0, 0]])


def test_logsumexp():
    x = tensor([[1000, 1000], [-INF, -INF], [INF, 1], [-INF, 5], [NAN, 1], [-1000, -2000]])
    same(eaves.logsumexp(x, 1), [1000 + math.log(2), -INF, INF, 5, NAN, -1000], 1e-7)
    same(eaves.logsumexp(torch.ones(2, 0), 1), -INF)
    same(gradient(eaves.logsumexp, tensor([1e4, 1e4, -INF])), [0.5, 0.5, 0])


@pytest.mark.parametrize("shape", [(600_001,), (70, 1031), (3, 40, 300)])
def test_one_flag_decides(shape):
    for place in (0, math.prod(shape) // 2, -1):
        x = torch.zeros(shape, dtype=torch.bool)
        x.view(-1)[place] = True
        for dim in (None, *range(x.ndim)):
            assert torch.equal(eaves.any(x, dim), x.any(dim))
            assert torch.equal(eaves.all(~x, dim), (~x).all(dim))
    assert not eaves.any(torch.zeros_like(x)) and eaves.all(torch.ones_like(x))


def test_truth():
    assert eaves.all(tensor([NAN, -INF, 1e-45])) and not eaves.any(tensor([0.0, -0.0]))
    assert eaves.all(tensor([1e-300], dtype=torch.float64)) and eaves.any(tensor([2**62, -(2**62)]))
    for dtype in (torch.bool, torch.float32):
        assert eaves.all(torch.ones(0, dtype=dtype)) and not eaves.any(torch.ones(0, dtype=dtype))


def test_each_term_of_a_boolean_sum_is_a_boolean():
    x = tensor([[0.5, 0], [-1, 1], [0, 0]])
    assert eaves.sum(x, 1, dtype=torch.bool).tolist() == [True, True, False]
    assert eaves.cumsum(x, 1, dtype=torch.bool).tolist() == [[True] * 2, [True] * 2, [False] * 2]


def test_equal():
    x = torch.arange(40_000.0).view(200, 200)
    assert eaves.tensor_equal(x, x.T.contiguous().T) and not eaves.tensor_equal(x, x.view(-1))
    for place in (0, 20_000, -1):
        y = x.clone()
        y.view(-1)[place] += 1
        assert not eaves.tensor_equal(x, y)
    assert not eaves.tensor_equal(tensor([NAN]), tensor([NAN]))
    assert eaves.tensor_equal(tensor([0.0, INF]), tensor([-0.0, INF]))
    assert not eaves.tensor_equal(tensor([2**62]), tensor([2**62 + 1]))
    assert (
        not eaves.tensor_equal(X, X[:1])
        and eaves.tensor_equal(X[:0], X[:0])
        and eaves.tensor_equal(X, X.int())
    )


def test_moments():
    x = tensor([[10000.0, 10001, 10002], [1, INF, 2]])
    spread, mean = eaves.var_mean(x, 1)
    same(spread, [1, NAN])
    same(mean, [10001, INF])
    assert eaves.std_mean(x[0] * 2)._asdict() == {"std": 2, "mean": 20002}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_one_outputs_dtype_does_not_round_another(dtype):
    x = tensor([[100.0, 101, 102]], dtype=dtype)
    outs = torch.zeros(1, dtype=torch.float8_e4m3fn), torch.zeros(1)
    eaves.var_mean(x, 1, out=outs)
    assert [y.item() for y in outs] == [1, 101]
    assert eaves.var(x, 1, out=outs[0].zero_()).item() == 1


def test_sums_of_squares():
    same(eaves.square_sum(torch.ones(1000, dtype=torch.bfloat16), scale=0.5), 500)
    assert eaves.square_sum(tensor([100, -100], dtype=torch.int8)).item() == 20_000
    assert eaves.square_sum(tensor([1, 2]), scale=0.5).item() == 2.5


def test_scans():
    x = tensor([1.0, 2, INF, 4])
    same(eaves.cumsum(x, 0, exclusive=True), [0, 1, 3, INF])
    same(eaves.cumsum(x, 0, reverse=True), [INF, INF, INF, 4])
    same(eaves.cumsum(tensor(5), 0, exclusive=True), 0)
    eaves.cumsum(x, 0, exclusive=True, reverse=True, out=x)
    same(x, [INF, INF, 4, 0])


@pytest.mark.cpu_only
def test_operators_keep_their_names():
    """Neither the builtins nor the package's own modules take their place."""
    import eaves.tracing.command

    assert eaves.trace(X) == 2 and eaves.all is not builtins.all
    scope = {}
    exec("from eaves._ops import *", scope)
    assert scope["any"](X) and scope["cat"]([X, X]).shape == (4, 3)


@pytest.mark.cpu_only
def test_equal_is_served():
    with eaves.enabled(always=True) as log:
        answers = torch.equal(X, X.clone()), torch.equal(X, X * 2), torch.equal(X, X.T)
    assert answers == (True, False, False) and log.served["aten::equal"] == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eaves.vector_norm(X, NAN), ValueError, "vector_norm: ord:"),
        (lambda: eaves.vector_norm(X[:0], -1), ValueError, "vector_norm: ord: .* no elements"),
        (lambda: eaves.prod(X, 2), IndexError, "prod: dim:"),
        (lambda: eaves.all(X, [0, 0]), ValueError, "all: dim:"),
        (lambda: eaves.logsumexp(X, 2), IndexError, "logsumexp: dim:"),
        (lambda: eaves.tensor_equal(X, 1.0), TypeError, "equal: other:"),
        (lambda: eaves.var_mean(X.long()), TypeError, "var_mean: x:"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
