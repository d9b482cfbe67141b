"""Known values, hazards and errors of the operators in algebra.h."""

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
BF16 = torch.bfloat16
X, V = torch.ones(2, 3), torch.ones(3)
LORA = X, X, torch.ones(2, 1, 4, 3), torch.ones(2, 1, 2, 4)


def same(got, expected, rtol=0.0):
    expected = torch.as_tensor(expected, dtype=got.dtype).expand(got.shape)
    torch.testing.assert_close(got, expected, rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "text",
    [
        *(f"cdist(T[2,1,9,13], T[3,21,13], {p})" for p in ("0", "0.5", "3", "7", "inf")),
        "cdist(T[70,3], T[530,3])",
        "cdist(T[19,270], T[2,260,270])",
        "segsum(T[2,3,70])",
        "segsum(T[200], exp=True)",
        "mul_add_n([*[T[3,40]]*5], [*[T[40]]*4, float32[3,1]])",
        "add_n([*[T[40]]*35])",
        "diff(T[3,40], 50)",
        "diff(T[3,40], 0, 0, T[1,40])",
        "diff(T[3,0], 1, 1, T[3,2], T[3,1])",
        "addr(T[3,40], T[3], T[40], beta=0)",
        "bias_add_backward(T[40])",
        "bias_add_backward(T[3,5,2,40], 1)",
        "transform_bias_rescale_qkv(T[2,37,288], T[288], 3)",
    ],
)
def test_more_calls(text):
    for dtype in (BF16, torch.float32, torch.float64):
        case = Call(text).case(dtype, {})
        arguments = Sampler().arguments(SPECS[case.name], case)
        for direction in ("forward", "backward", "jvp"):
            assert_right(case, arguments, direction)


def test_sums_round_once():
    ones = torch.ones(1000, dtype=BF16)
    same(eaves.dot(ones, ones), 1000)
    same(eaves.trace(ones.diag()), 1000)
    same(eaves.add_n([ones[:40]] * 1000), 1000)
    same(eaves.mul_add_n([ones[:40]] * 1000, [ones[:1]] * 1000), 1000)
    same(eaves.bias_add_backward(ones[:, None].expand(-1, 5), 1, tensor([1000])), 1000)


def test_sums_of_lists():
    assert eaves.add_n([tensor([-0.0])] * 3).signbit()
    assert eaves.mul_add_n([tensor([-0.0])], [tensor([1.0])]).signbit()
    x = torch.arange(3000.0)
    for count in (2, 11):
        y = x.clone()
        same(eaves.add_n([*[x] * (count - 1), y], out=y), x * count)


def test_a_zero_beta_leaves_x_unread():
    same(eaves.addr(X * NAN, V[:2], V, beta=0, alpha=2), 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_cross(dtype):
    axes = torch.eye(3, dtype=dtype)
    same(eaves.cross(axes, axes.roll(-1, 0)), axes.roll(1, 0))
    x = Sampler().tensor((100, 3), dtype)
    same(eaves.cross(x, x), 0)
    same(eaves.cross(x.T.contiguous(), x.T.contiguous(), 0), 0)


def test_diff():
    same(eaves.diff(tensor([3, 5, 4]), prepend=0), [3, 2, -1])
    same(eaves.diff(tensor([True, True, False, True])), [False, True, True])
    assert eaves.diff(tensor([1, 2]), append=0.5).tolist() == [1, -1.5]
    x = torch.arange(3000.0)
    same(eaves.diff(x, prepend=-1, out=x), 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("barrier", [-INF, -1e30])
def test_a_barrier_leaves_other_segments_alone(barrier, dtype):
    x = torch.ones(150, dtype=dtype)
    x[3] = barrier
    steps = torch.arange(146, dtype=dtype)
    lengths = steps[:, None] - steps
    same(eaves.segsum(x)[4:, 4:], lengths.masked_fill(lengths < 0, -INF))
    same(eaves.segsum(x, exp=True)[3:, :3], 0)


def test_distances():
    far = tensor([[1e4, 1e4], [1e4 + 3, 1e4 + 4]])
    for p, distance in ((0, 2), (1, 7), (2, 5), (INF, 4), (100, 4)):
        same(eaves.cdist(far, far, p), [[0, distance], [distance, 0]], 1e-6)
        same(eaves.cdist(tensor([[NAN, 1]]), far, p), NAN)
        same(eaves.vjp(eaves.cdist, X[:, :2], ["x1"], X, X, p)[0], 0)
    same(eaves.vjp(eaves.cdist, X[:1, :1], ["x1"], X[:1, :2], X[:1, :2] * 0, INF)[0], 0.5)


def test_sinkhorn_balances_what_exp_cannot_hold():
    x = Sampler().tensor((40, 8), torch.float32) + torch.arange(40)[:, None] * 100
    x[:, 0] -= 500
    x[1, 1] = -INF
    y = eaves.sinkhorn(x, 10**12, 1e-4)
    same(y.sum(1), 1 / 40, 1.1e-4)
    same(y.sum(0), 1 / 8, 1e-6)
    assert y[1, 1] == 0


def test_groups_may_be_empty_and_leave_rows_over():
    grad = tensor([1, 2, 4, 8, NAN])[:, None]
    same(eaves.bias_add_backward(grad, 1, tensor([0, 3, 0, 1]))[:, 0], [0, 7, 0, 8])


def test_unused_adapters_are_not_read():
    y, x, a, b = (t.clone() for t in LORA)
    a[1] = b[1] = NAN
    eaves.add_lora(y, x, a, b, tensor([-1, 0]), 0, 0.5, 1, out=y)
    same(y, [[1, 1, 1], [1, 7, 7]])


@pytest.mark.cpu_only
def test_a_bad_value_leaves_out_untouched():
    out = X.clone()
    with pytest.raises(IndexError, match="add_lora: index: expected values from -1 to 1, got 2"):
        eaves.add_lora(*LORA, tensor([0, 2]), out=out)
    for sizes in ([3, -1], [1, 2]):
        with pytest.raises(ValueError, match="bias_add_backward: group_sizes:"):
            eaves.bias_add_backward(X, 1, tensor(sizes), out=out)
    same(out, 1)


@pytest.mark.cpu_only
def test_heads_are_split_as_in_pytorch():
    qkv, bias = (Sampler().tensor(shape, torch.float32) for shape in ((2, 5, 72), (72,)))
    with eaves.enabled(always=True) as log:
        ours = torch._transform_bias_rescale_qkv(qkv, bias, 3)
    assert log.served["aten::_transform_bias_rescale_qkv"] == 1
    torch.testing.assert_close(ours, torch._transform_bias_rescale_qkv(qkv, bias, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eaves.dot(X, X), ValueError, "dot: x: expected one axis"),
        (lambda: eaves.dot(V, V[:1]), ValueError, "dot: other:"),
        (lambda: eaves.outer(V, X), ValueError, "outer: vec2:"),
        (lambda: eaves.addr(X, V, V), ValueError, "addr: x:"),
        (lambda: eaves.addr(1, V.int(), V.int(), alpha=0.5), ValueError, "addr: alpha:"),
        (lambda: eaves.cross(X, X, 0), ValueError, "cross: x: expected size 3"),
        (lambda: eaves.cross(X, V), ValueError, "cross: other:"),
        (lambda: eaves.cross(X, torch.ones(3, 3)), ValueError, "cross: other:"),
        (lambda: eaves.trace(V), ValueError, "trace: x: expected a matrix"),
        (lambda: eaves.add_n([]), ValueError, "add_n: expected a list"),
        (lambda: eaves.add_n([X, X.T]), ValueError, "add_n: tensors:"),
        (lambda: eaves.mul_add_n([X, X], [X]), ValueError, "mul_add_n: others:"),
        (lambda: eaves.diff(X, -1), ValueError, "diff: n:"),
        (lambda: eaves.diff(X, append=V), ValueError, "diff: append:"),
        (lambda: eaves.diff(X.byte(), prepend=300), ValueError, "diff: prepend:"),
        (lambda: eaves.segsum(V.long()), TypeError, "segsum: x:"),
        (lambda: eaves.cdist(X, X.T), ValueError, "cdist: x2:"),
        (lambda: eaves.cdist(X, X, -1), ValueError, "cdist: p:"),
        (lambda: eaves.sinkhorn(V), ValueError, "sinkhorn: x:"),
        (lambda: eaves.sinkhorn(X, 0), ValueError, "sinkhorn: iterations:"),
        (lambda: eaves.sinkhorn(X, 1, NAN), ValueError, "sinkhorn: tolerance:"),
        (lambda: eaves.bias_add_backward(X, 0, V.long()), ValueError, "bias_add_backward: dim:"),
        (lambda: eaves.add_lora(*LORA, V.long()), ValueError, "add_lora: index:"),
        (lambda: eaves.add_lora(*LORA, V[:2].long(), 1), ValueError, "add_lora: layer:"),
        (lambda: eaves.add_lora(*LORA, V[:2].long(), offset=2), ValueError, "add_lora: offset:"),
        (lambda: eaves.transform_bias_rescale_qkv(X[None], V, 2), ValueError, "heads:"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
