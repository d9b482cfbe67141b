"""Norms of sums, quantising steps and the masked softmax: known values, hazards and bad input."""

import math

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.spec.accuracy import compare_rounded
from torch.testing import assert_close

pytestmark = pytest.mark.portable

dtypes = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
X = torch.ones(2, 3)


def test_the_check_takes_either_neighbour_only_near_a_tie():
    def error(got, unrounded):
        exact = torch.tensor([unrounded], dtype=torch.float64)
        return compare_rounded(torch.tensor([got], dtype=torch.int8), exact, 1.0, 2**-19).error

    assert max(error(2, 2.5), error(3, 2.5), error(3, 2.499999), error(2, 2.4)) <= 1
    assert min(error(3, 2.499), error(3, 2.0), error(0, math.nan)) > 1


@dtypes
def test_ties_go_to_even_and_the_rest_saturates(dtype):
    values = [0.5, 1.5, 2.5, -0.5, -1.5, 300, -300, math.inf, -math.inf, math.nan, 126.5]
    w = torch.tensor(values * 7, dtype=dtype)
    x = torch.ones(3, len(w), dtype=dtype)
    expected = [0, 2, 2, 0, -2, 127, -128, 127, -128, 0, 126] * 7
    assert eaves.rms_norm_quant(x, w, 1.0, eps=0).tolist() == [expected] * 3
    assert eaves.gelu_quant(x * 64, w / 64).tolist() == [expected] * 3
    unsigned = eaves.rms_norm_quant(x, w, 1.0, 2, eps=0, dtype=torch.uint8)
    assert unsigned.tolist() == [[2, 4, 4, 2, 0, 255, 0, 255, 0, 0, 128] * 7] * 3


def test_casts_to_bytes_wrap_in_vectors_too():
    x = torch.tensor([1.9, -1.9, 257, -130, 2.0**31, -(2.0**40), 3e9, math.nan, math.inf] * 9)
    assert eaves.cast(x, torch.int8).tolist() == [1, -1, 1, 126, 0, 0, 0, 0, 0] * 9


@dtypes
@pytest.mark.parametrize("length", [3, 100, 4100])
def test_each_rows_scale(dtype, length):
    torch.manual_seed(0)
    x, y = torch.randn(2, 5, length).to(dtype)
    x[0], y[0], x[1, 1] = 0, 0, math.nan
    smooth = torch.rand(length).to(dtype) + 1
    total = x.double() + y.double()
    found = eaves.add_rms_norm_dynamic_quant(x, y, smooth2=smooth)
    norm = F.rms_norm(total, [length], eps=1e-6)
    for (q, scale), h in [
        (found[:2], norm),
        (found[3:], norm * smooth),
        (eaves.add_layer_norm_dynamic_quant(x, y)[:2], F.layer_norm(total, [length])),
        (eaves.gelu_dynamic_quant(x.abs()), F.gelu(x.double().abs())),
    ]:
        rtol = 2**-15 if dtype == torch.bfloat16 else 2**-20
        expected = (h.abs().amax(-1, True) / 127).float()
        assert_close(scale, expected, rtol=rtol, atol=0, equal_nan=True)
        assert not q[:2].any()
        assert q[2:].abs().amax(-1).tolist() == [127] * 3


def test_tiny_and_huge_rows_keep_their_values():
    w = torch.tensor([1e-37, -5e-38] * 20)
    q, scale, _ = eaves.add_rms_norm_dynamic_quant(torch.ones(40), torch.zeros(40), w, 0)
    assert_close(q * scale.double(), w.double(), rtol=0, atol=1e-38)
    x = torch.tensor([1e30, -1e30] * 20)
    assert eaves.add_rms_norm_dynamic_quant(x, x)[0].tolist() == [127, -127] * 20
    assert_close(eaves.add_layer_norm(x, x).y, x.sign())


@pytest.mark.parametrize("count", [1, 4, 7])
def test_any_number_of_addends_is_rounded_once(count):
    addends = [torch.full((2, 40), 256.0).bfloat16()] + [torch.ones(2, 40).bfloat16()] * (count - 1)
    q, _, total = eaves.multi_add_rms_norm_dynamic_quant(addends)
    assert q.eq(127).all()
    assert total.eq(torch.tensor(255.0 + count).bfloat16()).all()


@dtypes
@pytest.mark.parametrize("length", [5, 77, 1500])
@pytest.mark.parametrize("norm", [eaves.add_layer_norm, eaves.add_rms_norm])
def test_results_may_replace_the_addends(norm, length, dtype):
    x, y = torch.randn(2, 70, length).to(dtype)
    expected = norm(x, y)
    norm(x, y, out=(x, y))
    assert_close((x, y), tuple(expected), rtol=0, atol=0)


def test_a_grad_for_either_result_alone():
    torch.manual_seed(0)
    x, y, g = torch.randn(3, 4, 40)
    assert_close(eaves.vjp(eaves.add_layer_norm, (None, g), ["x"], x, y, alpha=2)[0], 2 * g)
    expected = eaves.vjp(eaves.rms_norm, g, ["x"], x + y)[0]
    found = eaves.vjp(eaves.add_rms_norm, (g, None), ["x", "residual"], x, y)
    assert_close(found, (expected, expected))
    (found,) = eaves.vjp(eaves.add_rms_norm_cast, (g, g, g, None), ["x"], x, y)
    assert_close(found, 2 * expected + g)


@pytest.mark.cpu_only
def test_addends_do_not_share_their_grad_attribute():
    x, y = (torch.randn(4, 8, requires_grad=True) for _ in range(2))
    eaves.add_rms_norm(x, y).sum.sum().backward()
    x.grad.zero_()
    assert y.grad.eq(1).all()


@pytest.mark.cpu_only
def test_no_silent_gradient_through_a_quantising_operator():
    x = torch.randn(4, 8, requires_grad=True)
    total = eaves.add_rms_norm_quant(x, x, None, 0.1)[1]
    with pytest.raises(NotImplementedError, match="add_rms_norm_quant: no derivative"):
        total.sum().backward()


@dtypes
def test_masks(dtype):
    x = torch.zeros(3, 40, dtype=dtype)
    x[:, 2:] = math.nan  # What is hidden does not count.
    y = eaves.scaled_masked_softmax(x[:2], is_causal=True)
    assert y.tolist() == [[1] + [0] * 39, [0.5, 0.5] + [0] * 38]
    hidden = torch.ones(40, dtype=torch.bool)
    assert_close(eaves.scaled_masked_softmax(x, hidden), torch.full_like(x, 1 / 40))
    assert eaves.scaled_masked_softmax(x, hidden, fill=-math.inf).isnan().all()
    assert not eaves.vjp(eaves.scaled_masked_softmax, x, ["x"], x, hidden)[0].any()
    added = torch.tensor([-math.inf, 1000, 1000], dtype=dtype)
    assert eaves.scaled_masked_softmax(torch.zeros_like(added), added).tolist() == [0, 0.5, 0.5]


BAD = {
    "add_rms_norm: residual: expected shape": lambda: eaves.add_rms_norm(X, X[0]),
    "add_layer_norm: bias: expected shape": lambda: eaves.add_layer_norm(X, X, None, X),
    "add_rms_norm_cast: x: expected a floating": lambda: eaves.add_rms_norm_cast(X.int(), X),
    "rms_norm_quant: scale: expected a positive": lambda: eaves.rms_norm_quant(X, None, 0),
    "rms_norm_quant: scale: expected a shape": lambda: eaves.rms_norm_quant(X, None, X),
    "rms_norm_quant: scale2: expected": lambda: eaves.rms_norm_quant(X, None, 1, zero_point2=1),
    "gelu_quant: dtype: expected a quantised": lambda: eaves.gelu_quant(X, 1, dtype="float32"),
    "gelu_quant: approximate: expected": lambda: eaves.gelu_quant(X, 1, approximate="erf"),
    "dtype: expected a signed dtype": lambda: eaves.gelu_dynamic_quant(X, dtype="uint8"),
    "x: expected a value in each row": lambda: eaves.gelu_dynamic_quant(X[:, :0]),
    "addends: expected at least one": lambda: eaves.multi_add_rms_norm_dynamic_quant([], X[0]),
    "addends: expected shape": lambda: eaves.multi_add_rms_norm_dynamic_quant([X, X.T]),
    "modulate: shift: expected a shape": lambda: eaves.modulate(X, None, X.T),
    "mask: expected none with is_causal": lambda: eaves.scaled_masked_softmax(X, X, is_causal=True),
    "mask: expected bool or a floating": lambda: eaves.scaled_masked_softmax(X, X.int()),
    "mask: expected a shape": lambda: eaves.scaled_masked_softmax(X[0], X),
    "quantized_batch_norm: x: expected a quantised": lambda: eaves.quantized_batch_norm(
        X, None, None, X[0], X[0], 0, 1, 0
    ),
    "num_groups: expected a divisor": lambda: eaves.group_norm_silu_quant(X, 2, None, None, 1),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("source", [torch.bfloat16, torch.float32])
def test_float8_results_are_the_nearest_and_saturate(dtype, source):
    x = torch.randn(6, 4, 200, generator=torch.Generator().manual_seed(0)).to(source)
    top = torch.finfo(dtype).max
    scale, wide = 1.5 / top, x.double()
    norm = torch.nn.functional.rms_norm(wide, [200], eps=1e-6)
    grouped = torch.nn.functional.silu(torch.nn.functional.group_norm(wide, 2))
    for q, exact in [
        (eaves.rms_norm_quant(x, None, scale, dtype=dtype), norm / scale),
        (eaves.gelu_quant(x, 1 / scale, dtype=dtype), torch.nn.functional.gelu(wide) / scale),
        (eaves.group_norm_silu_quant(x, 2, None, None, scale, dtype=dtype), grouped / scale),
        (
            eaves.add_rms_norm_dynamic_quant(x, x, dtype=dtype)[0],
            norm * top / norm.abs().amax(-1, True),
        ),
    ]:
        near = [(exact * (1 + s * 2**-14)).clamp(-top, top).to(dtype).float() for s in (-1, 1)]
        assert q.dtype == dtype and q.float().abs().max() == top
        assert ((q.float() == near[0]) | (q.float() == near[1])).all()
