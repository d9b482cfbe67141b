"""Quantised and grouped operators, and searches, under eaves.enabled(). OpInfo lacks most."""

import eaves
import pytest
import torch

aten = torch.ops.aten
FLOATS = (torch.float32, torch.bfloat16, torch.float16)
E4, E5 = torch.float8_e4m3fn, torch.float8_e5m2
PER_TENSOR = aten.fake_quantize_per_tensor_affine_cachemask.default
BY_TENSORS = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default
PER_CHANNEL = aten.fake_quantize_per_channel_affine_cachemask.default
INT_MM, INT8_WEIGHT = aten._int_mm.default, aten._weight_int8pack_mm.default
SCALED, GROUPED = aten._scaled_mm.default, aten._grouped_mm.default


def whole(*shape, dtype=torch.float32, top=4):
    """Sums of these are exact, so that the order of the terms does not matter."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-top, top, shape, generator=generator).to(dtype)


def powers(*shape, dtype=torch.float32):
    return (2 ** whole(*shape, top=2)).to(dtype)


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


def outcome(op, arguments):
    try:
        found = op(*arguments)
    except Exception as error:
        return type(error)
    return found if isinstance(found, tuple) else (found,)


def compare(op, *arguments, served=True):
    stock = outcome(op, arguments)
    with eaves.enabled(always=True) as log:
        ours = outcome(op, arguments)
    assert (log.served[op.name()], log.passed[op.name()]) == (served, not served), log.reasons
    if isinstance(stock, type):
        assert ours is stock
    else:
        torch.testing.assert_close(ours, stock, rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fake_quantisation(dtype):
    x = (whole(6, 3, 10, 40, top=400) * 0.05).to(dtype)  # Many lie near a tie.
    scales, zero_points = torch.tensor([0.1, 0.5, 0.0371]), int32(3, -100, 0)
    for given in (x, x.contiguous(memory_format=torch.channels_last), x.mT[::2]):
        compare(PER_CHANNEL, given, scales, zero_points, 1, -128, 127)
        for scale, zero_point in zip(scales, zero_points, strict=True):
            compare(BY_TENSORS, given, scale, zero_point, torch.tensor(1), -128, 127)
        for scale in (0.1, 0.3, 0.5):
            compare(PER_TENSOR, given, scale, 3, 0, 255)


def test_int8_products():
    a, b = whole(19, 70, dtype=torch.int8, top=128), whole(24, 70, dtype=torch.int8, top=128)
    compare(INT_MM, a, b.T)
    compare(INT_MM, a.T.contiguous().T, b.T.contiguous())
    for dtype in FLOATS:
        weight = whole(24, 64, dtype=torch.int8, top=128)
        compare(INT8_WEIGHT, whole(19, 64, dtype=dtype), weight, powers(24, dtype=dtype))


@pytest.mark.parametrize("by_rows", [False, True])
def test_float8_products(by_rows):
    scales = (powers(19, 1), powers(1, 24)) if by_rows else (powers(), powers(1) / 8)
    for left, right in ((E4, E4), (E4, E5), (E5, E4)):
        operands = whole(19, 32, dtype=left), whole(24, 32, dtype=right).T, *scales
        if by_rows and outcome(SCALED, (*operands, None, None, torch.float32)) is RuntimeError:
            pytest.skip("this PyTorch has no scales for rows on the CPU")
        for dtype in FLOATS:
            for bias in (None, whole(24, dtype=dtype)):
                compare(SCALED, *operands, bias, None, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_grouped_products_and_their_gradients(dtype):
    x, w, ends = whole(24, 16, dtype=dtype), whole(4, 8, 16, dtype=dtype).mT, int32(5, 5, 16, 24)
    compare(GROUPED, x, w, ends)
    compare(GROUPED, x, w.contiguous(), ends)
    compare(GROUPED, x.T, whole(24, 8, dtype=dtype), ends)

    def gradients():
        y = GROUPED(x.requires_grad_(), w.requires_grad_(), ends)
        return torch.autograd.grad(y, (x, w), whole(24, 8, dtype=dtype))

    stock = gradients()
    with eaves.enabled(always=True) as log:
        ours = gradients()
    assert log.served[GROUPED.name()] == 3
    torch.testing.assert_close(ours, stock, rtol=0, atol=0)


def test_out_is_written():
    a, b = whole(5, 16, dtype=torch.int8), whole(16, 8, dtype=torch.int8)
    operands = a.to(E4), b.to(E4), powers(), powers()
    sums, scaled = torch.zeros(5, 8, dtype=torch.int32), torch.zeros(5, 8)
    with eaves.enabled(always=True) as log:
        torch._int_mm(a, b, out=sums)
        torch._scaled_mm(*operands, out_dtype=torch.float32, out=scaled)
    assert {"aten::_int_mm.out", "aten::_scaled_mm.out"} <= set(log.served)
    assert torch.equal(sums, a.int() @ b.int()) and torch.equal(scaled, sums * powers() ** 2)


X, ONE, ENDS = whole(8, 8), torch.tensor(1.0), int32(3, 8)
BYTES, F8, W = X.to(torch.int8), X.to(E4), whole(2, 8, 8)
NANS = torch.tensor([1, torch.inf, torch.nan, torch.nan])
ZEROS = torch.zeros(8, dtype=torch.int32)
DECLINED = {
    "NaN": (PER_TENSOR, NANS, 0.5, 3, 0, 15),
    "float64": (PER_TENSOR, X.double(), 0.1, 3, 0, 15),
    "a scale of zero": (PER_TENSOR, X, 0.0, 3, 0, 15),
    "a zero point out of range": (PER_CHANNEL, X, powers(8), ZEROS, 0, 1, 15),
    "a floating zero point": (PER_CHANNEL, X, powers(8), ZEROS + 1.0, 0, 0, 15),
    "a negative axis": (PER_CHANNEL, X, powers(8), ZEROS, -1, 0, 15),
    "one scale for all channels": (PER_CHANNEL, X, powers(1), ZEROS[:1], 0, 0, 15),
    "switched off": (BY_TENSORS, X, ONE * 3, ZEROS[0], torch.tensor(0), 0, 15),
    "a batch": (INT_MM, BYTES[None], BYTES),
    "float8 for int8": (INT_MM, F8, F8),
    "a strided weight": (INT8_WEIGHT, X, BYTES.T, powers(8)),
    "scales of another dtype": (INT8_WEIGHT, X.bfloat16(), BYTES, powers(8)),
    "a float8 result": (SCALED, F8, F8, ONE, ONE),
    "a result's scale": (SCALED, F8, F8, ONE, ONE, None, ONE * 2, torch.float32),
    "mixed kinds of scale": (SCALED, F8, F8, powers(8, 1), ONE, None, None, torch.float32),
    "int64 offsets": (GROUPED, X, W, ENDS.long()),
    "an offset past the end": (GROUPED, X, W, ENDS + 1),
    "a bias": (GROUPED, X, W, ENDS, X[:2]),
    "unaligned rows": (GROUPED, whole(8, 3), W[:, :3], ENDS),
    "a padded result": (GROUPED, X, W[:, :3].mT, ENDS),
    "groups of columns": (GROUPED, W, X, ENDS),
    "a search among NaN": (aten.searchsorted.Tensor, NANS, NANS),
    "a search among bools": (aten.searchsorted.Tensor, NANS > 1, NANS > 1),
}


@pytest.mark.parametrize("case", DECLINED)
def test_other_variants_are_left_to_pytorch(case):
    compare(*DECLINED[case], served=False)
