"""Quantisers on every 16-bit value and every code, and integer products at their extremes."""

import functools
import math

import eaves
import numpy as np
import pytest
import torch
import torch.nn.functional as F

pytestmark = [pytest.mark.portable, pytest.mark.kernels]

ml_dtypes = pytest.importorskip("ml_dtypes")  # tools/gpu_check.py does not ask for it.

INF, NAN = math.inf, math.nan

# The options that name each code, its lowest and highest levels, and its type in ml_dtypes.
CODES = {
    "int8": ({"dtype": torch.int8}, -128, 127, None),
    "int4": ({"format": "int4"}, -8, 7, None),
    "e4m3": ({"dtype": torch.float8_e4m3fn}, -448, 448, ml_dtypes.float8_e4m3fn),
    "e5m2": ({"dtype": torch.float8_e5m2}, -57344, 57344, ml_dtypes.float8_e5m2),
    "fp4": ({"format": "fp4"}, -6, 6, ml_dtypes.float4_e2m1fn),
}
MX = ["e4m3", "e5m2", "fp4"]
SOURCES = [torch.bfloat16, torch.float16, torch.float32]

each_code = pytest.mark.parametrize("code", CODES)
each_mx = pytest.mark.parametrize("code", MX)
each_source = pytest.mark.parametrize("dtype", SOURCES, ids=str)
# The CPU has a path of its own for finite rows whose width is a multiple of 64.
each_width = pytest.mark.parametrize("width", [576, 37])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def options(code):
    return CODES[code][0]


def paired(code, width):
    return width + width % 2 if "format" in options(code) else width


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def decode(q, code):
    """In float32."""
    raw, kind = q.contiguous().view(torch.uint8), CODES[code][3]
    if "format" in options(code):
        raw = torch.stack([raw & 15, raw >> 4], -1).flatten(-2)
    if kind is not None:
        return torch.from_numpy(raw.numpy().view(kind).astype(np.float32))
    return raw.view(torch.int8).float() if code == "int8" else (raw ^ 8).float() - 8


def nearest(x, code):
    """The level of each float32."""
    _, low, high, kind = CODES[code]
    x = (x if code in ("e4m3", "e5m2") else x.where(~x.isnan(), 0)).clamp(low, high)
    if kind is None:
        return x.round()
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(x.numpy().astype(kind).astype(np.float32))


def assert_levels(q, x, code):
    got, wanted = decode(q, code), nearest(x, code)
    assert_same(got, wanted)
    if code in MX:
        assert torch.equal(got.signbit()[~x.isnan()], wanted.signbit()[~x.isnan()])


def every_code(code):
    return torch.arange(256).to(torch.uint8).view(options(code).get("dtype", torch.uint8))


def levels(code):
    found = decode(every_code(code), code)
    return found[found.isfinite()].unique()


@functools.cache
def values(dtype, code):
    """All of a 16-bit dtype. In float32: the levels, the ties, and the neighbours of both."""
    if dtype != torch.float32:
        return torch.arange(-32768, 32768).to(torch.int16).view(dtype)
    steps = levels(code)
    steps = torch.cat([2 * steps[:1] - steps[1:2], steps, 2 * steps[-1:] - steps[-2:-1]])
    far = torch.tensor([1e-40, 2.0**15, 2.0**16, 2.0**23, 2.0**31, 2.0**32, 3e38, INF, NAN])
    x = torch.cat([steps, (steps[1:] + steps[:-1]) / 2, far, -far])
    return torch.cat([x, x.nextafter(torch.tensor(INF)), x.nextafter(torch.tensor(-INF))])


def in_rows(x, width):
    return F.pad(x, (0, -len(x) % width)).view(-1, width)


def led_by(top, x, width):
    """Rows that start with `top`, and hold those of `x` that are no larger."""
    return F.pad(in_rows(x[x.abs() <= top], width - 1), (1, 0), value=top)


def block_tops(x, block):
    return F.pad(x.float().abs(), (0, -x.shape[-1] % block)).unflatten(-1, (-1, block)).amax(-1)


def spread(scale, block, like):
    return scale.repeat_interleave(block, -1)[..., : like.shape[-1]]


def powers(exponents):
    return torch.from_numpy(exponents.numpy().view(ml_dtypes.float8_e8m0fnu).astype(np.float32))


@each_code
@each_source
@each_width
def test_every_value_rounds_and_saturates(code, dtype, width):
    every = values(dtype, code)
    for part in every, every[every.isfinite()]:
        x = in_rows(part, paired(code, width))
        for scale in 1.0, 0.3:
            q = eaves.quantize(x, scale, **options(code))
            assert_levels(q, x.float() / torch.tensor(scale), code)
        q = eaves.quantize(x, 4.0, multiplies=True, **options(code))
        assert_levels(q, x.float() * 4, code)


@pytest.mark.parametrize("dtype", SOURCES, ids=str)
@pytest.mark.parametrize("target", [torch.int8, torch.uint8, torch.int16, torch.int32], ids=str)
def test_integer_roundings(dtype, target):
    x, ends = in_rows(values(dtype, "int8"), 64), torch.iinfo(target)
    roundings = {
        "even": torch.round,
        "away": lambda y: (y.abs() + 0.5).floor().copysign(y),
        "floor": torch.floor,
        "ceil": torch.ceil,
        "trunc": torch.trunc,
    }
    for name, step in roundings.items():
        wanted = step(x.double()).nan_to_num(0).clamp(ends.min, ends.max).to(target)
        assert_same(eaves.quantize(x, 1.0, dtype=target, rounding=name), wanted)


def test_a_zero_point_is_added_after_rounding_unless_it_multiplies():
    x = torch.tensor([0.5, 1.5, 126.0, -200.0])
    assert eaves.quantize(x, 1.0, 3).tolist() == [3, 5, 127, -128]
    assert eaves.quantize(x, 1.0, 3, multiplies=True).tolist() == [4, 4, 127, -128]


@each_code
@each_source
@each_width
def test_every_code_decodes(code, dtype, width):
    q = in_rows(every_code(code).view(torch.uint8).repeat(3), width).view(every_code(code).dtype)
    got = eaves.dequantize(q, 1.0, format=options(code).get("format", ""), dtype=dtype)
    wanted = decode(q, code).to(dtype)
    assert_same(got, wanted)
    assert torch.equal(got.signbit()[wanted == 0], wanted.signbit()[wanted == 0])


@each_mx
def test_every_code_decodes_under_every_exponent(code):
    q = every_code(code).repeat(256, 1)
    plain = decode(q, code)
    exponents = torch.arange(256).to(torch.uint8)[:, None].repeat(1, plain.shape[1] // 32)
    got = eaves.dequantize(q, exponents, format=options(code).get("format", ""))
    assert_same(got, plain * spread(powers(exponents), 32, plain))


@each_code
@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("depth", [128, 38])
def test_products_decode_every_code(code, rows, depth):
    format = options(code).get("format", "")
    known = every_code(code)
    raw = known.view(torch.uint8)[decode(known[:, None], code).isfinite().all(1)]
    stored = depth // 2 if format else depth
    weight = raw[(torch.arange(len(raw))[:, None] + torch.arange(stored)) % len(raw)]
    weight = weight.view(known.dtype)
    x = torch.eye(depth)[torch.arange(-rows, 0) % depth]
    wanted = x @ decode(weight, code).T
    for w in weight.T, weight.T.contiguous():
        for dtype in torch.float32, torch.bfloat16:
            got = eaves.weight_only_mm(x.to(dtype), w, torch.ones(len(raw)), format=format)
            assert_same(got.float(), wanted)
        a = eaves.quantize(x, 1.0, **options(code))
        assert_same(eaves.scaled_mm(a, w, 1.0, 1.0, a_format=format, b_format=format), wanted)


@pytest.mark.parametrize("code", ["e4m3", "e5m2"])
@pytest.mark.parametrize("rows", [1, 40])
def test_products_keep_codes_that_are_not_finite(code, rows):
    weight = torch.zeros(256, 128, dtype=torch.uint8)
    weight[:, 77] = torch.arange(256)
    weight = weight.view(options(code)["dtype"])
    x, wanted = torch.ones(rows, 128), decode(weight, code)[:, 77].expand(rows, -1)
    assert_same(eaves.weight_only_mm(x, weight.T, torch.ones(256)), wanted)
    assert_same(eaves.scaled_mm(x.to(weight.dtype), weight.T, 1.0, 1.0), wanted)


def assert_dynamic(x, code, block):
    q, scale = eaves.dynamic_quantize(x, block=[block], **options(code))
    wanted = block_tops(x, block) / torch.tensor(float(CODES[code][2]))
    assert_same(scale, wanted)
    assert_levels(q, x.float() / spread(wanted.where(wanted != 0, 1), block, x), code)


@each_code
@each_source
@each_width
def test_dynamic_scales_on_every_value(code, dtype, width):
    every, width = values(dtype, code), paired(code, width)
    assert_dynamic(led_by(CODES[code][2], every, width), code, width)
    # In the order of their bits, the blocks run from subnormal to the largest.
    assert_dynamic(in_rows(every[every.isfinite()], width), code, 64)


def mx_exponents(x, code, block, rule):
    top, high = block_tops(x, block).double(), CODES[code][2]
    power = top.frexp().exponent - math.frexp(high)[1]
    if rule == "ceil":
        power += top > high * power.double().exp2()
    return (power.clamp(min=-127) + 127).where(top != 0, 0).to(torch.uint8)


@each_mx
@each_source
@each_width
@pytest.mark.parametrize("rule", ["floor", "ceil"])
def test_mx_on_every_value(code, dtype, width, rule):
    every, width, high = values(dtype, code), paired(code, width), CODES[code][2]
    finite = in_rows(every[every.isfinite()], width)
    for x, block in (finite, 32), (finite, 64), (led_by(high, every, 32), 32):
        q, exponents = eaves.mx_quantize(x, block=block, scale_rounding=rule, **options(code))
        assert_same(exponents, mx_exponents(x, code, block, rule))
        scaled = x.float() / spread(powers(exponents), block, x)
        assert_levels(q, scaled, code)
        assert rule == "floor" or scaled.abs().max() <= high


@each_mx
@each_source
@pytest.mark.parametrize("rounding", ["floor", "away"])
def test_mx_roundings(code, dtype, rounding):
    x, steps = led_by(CODES[code][2], values(dtype, code), 32), levels(code).double()
    q, _ = eaves.mx_quantize(x, rounding=rounding, **options(code))
    x = x.double()
    if rounding == "floor":
        wanted = steps[torch.searchsorted(steps, x, right=True) - 1]
    else:
        ties = (steps[1:] + steps[:-1]) / 2
        wanted = steps[torch.searchsorted(ties, x.abs(), right=True)].copysign(x)
    assert_same(decode(q, code), wanted.float())


@each_code
@each_source
@pytest.mark.parametrize("width", [256, 202])
@pytest.mark.parametrize("odd_one", [INF, -INF, NAN])
def test_a_block_that_is_not_finite_spoils_only_itself(code, dtype, width, odd_one):
    clean = torch.randn(3, width).to(dtype)
    clean[2] = 0
    x = clean.clone()
    x[1, 70] = odd_one
    quantizers = [(eaves.dynamic_quantize, 64)]
    quantizers += [(eaves.mx_quantize, block) for block in (32, 64) if code in MX]
    for quantize, block in quantizers:
        y, wanted = (
            eaves.dequantize(
                *quantize(t, block=block, **options(code)),
                block=block,
                format=options(code).get("format", ""),
            )
            for t in (x, clean)
        )
        assert wanted.isfinite().all()
        wanted[1, 64 : 64 + block] = NAN
        assert_same(y, wanted)
        assert not y[2].any()
        dense, strided = (
            quantize(t, block=block, **options(code)) for t in (x, x.T.contiguous().T)
        )
        assert torch.equal(dense[0].view(torch.uint8), strided[0].view(torch.uint8))


@pytest.mark.parametrize("width", [64, 37])
def test_asymmetric_rows_that_are_constant_or_not_finite(width):
    x = torch.tensor([0.0, 3.0, -3.0, 1.0, 1.0, 1.0])[:, None].repeat(1, width)
    x[3:, 5] = torch.tensor([INF, -INF, NAN])
    q, scale, zero = eaves.dynamic_quantize(x, asymmetric=True)
    assert_same(eaves.dequantize(q, scale, zero)[:3], x[:3])
    assert scale[3:].isnan().all()


def test_an_asymmetric_range_may_be_wider_than_float32():
    q, scale, _ = eaves.dynamic_quantize(torch.tensor([[3e38, -3e38]]), asymmetric=True)
    assert scale.item() == pytest.approx(6e38 / 255)
    assert q.tolist() == [[127, -128]]


def extremes(rows, depth, low, high):
    """Rows of the lowest, of the highest, of both in turn, and of both at random."""
    x = torch.where(torch.rand(rows, depth) < 0.5, low, high)
    x[0::4], x[1::4] = low, high
    x[2::4] = torch.where(torch.arange(depth) % 2 == 0, low, high)
    return x


def in_pairs(x):
    return (x[..., ::2] & 15 | (x[..., 1::2] & 15) << 4).to(torch.uint8)


def exact(a, b):
    return (a.double() @ b.double()).int()


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 131_071, 5),
        (1, 4096, 67),
        (3, 4099, 33),
        (6, 131_008, 4),
        (70, 2051, 67),
        (64, 4096, 64),
    ],
)
def test_int8_sums_are_exact(rows, depth, columns):
    """Two products of -128 overflow 16 bits, and these sums have more bits than a float32."""
    a, b = (extremes(n, depth, -128, 127).to(torch.int8) for n in (rows, columns))
    wanted = exact(a, b.T)
    assert wanted[0, 0] == 128 * 128 * depth
    bias = torch.arange(columns, dtype=torch.int32) * 2 + 1
    for w in b.T, b.T.contiguous():
        assert_same(eaves.scaled_mm(a, w), wanted)
        assert_same(eaves.scaled_mm(a, w, bias=bias), wanted + bias)
        assert_same(eaves.scaled_mm(a, w, 0.5, 0.25), wanted.float() / 8)


@pytest.mark.parametrize("rows", [1, 37])
def test_scaled_sums_may_exceed_int32(rows):
    a, b = (extremes(n, 140_000, -128, 127).to(torch.int8) for n in (rows, 3))
    assert_same(eaves.scaled_mm(a, b.T, 1.0, 1.0), (a.double() @ b.double().T).float())


@pytest.mark.parametrize("rows", [1, 37])
def test_unsigned_and_int4_sums_are_exact(rows):
    a, b = extremes(rows, 32_770, 255, 0), extremes(9, 32_770, -128, 127)
    assert_same(eaves.scaled_mm(a.to(torch.uint8), b.to(torch.int8).T), exact(a, b.T))
    assert_same(eaves.scaled_mm(b.to(torch.int8), a.to(torch.uint8).T), exact(b, a.T))
    assert_same(eaves.scaled_mm(a.to(torch.uint8), a.to(torch.uint8).T), exact(a, a.T))
    small = extremes(rows, 32_770, -8, 7)
    packed = in_pairs(small)
    assert_same(eaves.scaled_mm(b.to(torch.int8), packed.T, b_format="int4"), exact(b, small.T))
    got = eaves.scaled_mm(packed, packed.T, a_format="int4", b_format="int4")
    assert_same(got, exact(small, small.T))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("form", ["int4", ""])
@pytest.mark.parametrize(("group", "groups"), [(32, 1), (32, 7), (96, 3), (160, 2), (256, 2)])
def test_each_weight_meets_its_own_groups_scale(rows, form, group, groups):
    """Scales are powers of two, so that all sums are exact. Few depths fill whole vectors."""
    x = torch.randint(-128, 128, (rows, group * groups))
    x[:, 1::5], x[:, 2::7] = -128, 127
    w = torch.randint(-8, 8, (67, group * groups))
    stored = (in_pairs(w) if form else w.to(torch.int8)).T
    x_scale, w_scale = (2.0 ** torch.randint(-1, 2, (n, groups)) for n in (rows, 67))
    zero = torch.randint(-2, 3, (67, groups))

    def wide(per_group):
        return per_group.repeat_interleave(group, 1).double()

    got = eaves.weight_only_mm(x.float(), stored, w_scale.T, zero.T.float(), format=form)
    assert_same(got, (x.double() @ ((w - wide(zero)) * wide(w_scale)).T).float())
    meant = (w * wide(w_scale)).T
    got = eaves.weight_only_mm(x.float(), stored, w_scale.T, format=form)
    assert_same(got, (x.double() @ meant).float())
    for scale in x_scale, x_scale[:, :1]:
        got = eaves.scaled_mm(x.to(torch.int8), stored, scale, w_scale.T, b_format=form)
        assert_same(got, ((x * wide(scale.expand(-1, groups))) @ meant).float())


def test_int8_rows_keep_their_scales_in_uneven_groups():
    sizes = torch.tensor([1, 0, 3, 1])
    x, w = torch.randint(-128, 128, (6, 192)), torch.randint(-8, 8, (4, 5, 192))
    x_scale, w_scale = (2.0 ** torch.randint(-1, 2, shape) for shape in [(6, 3), (4, 5, 3)])
    got = eaves.grouped_mm(
        x.to(torch.int8),
        in_pairs(w).mT,
        sizes,
        counts=True,
        x_scale=x_scale,
        w_scale=w_scale.mT,
        w_format="int4",
    )
    rows = (x * x_scale.repeat_interleave(64, -1))[:5, :, None]
    weights = (w * w_scale.repeat_interleave(64, -1)).repeat_interleave(sizes, 0)
    assert_same(got, F.pad((weights @ rows)[..., 0], (0, 0, 0, 1)))


def test_a_scaled_products_floating_bias_has_a_gradient():
    a, b = (torch.randint(-9, 9, shape, dtype=torch.int8) for shape in [(3, 64), (64, 5)])
    bias, grad = torch.zeros(5, requires_grad=True), torch.randint(9, (3, 5)).float()
    eaves.scaled_mm(a, b, 0.5, 0.25, bias).backward(grad)
    assert_same(bias.grad, grad.sum(0))


@pytest.mark.parametrize("rows", [1, 37])
def test_an_integer_bias_joins_the_sum_before_it_is_rounded(rows):
    a, b = (torch.full((n, 4099), 127, dtype=torch.int8) for n in (rows, 19))
    bias = torch.arange(19, dtype=torch.int32) - 127 * 127 * 4099
    assert_same(eaves.scaled_mm(a, b.T, 1.0, 1.0, bias), torch.arange(19.0).expand(rows, -1))


@pytest.mark.parametrize("rows", [1, 37])
def test_semi_structured_sums_are_exact(rows):
    x, weight = (extremes(n, 8200, -128, 127).to(torch.int8) for n in (rows, 19))
    weight *= (torch.rand(19, 2050, 4).argsort() < 2).flatten(1)
    assert_same(eaves.semi_structured_mm(x, *eaves.to_semi_structured(weight)), exact(x, weight.T))


@pytest.mark.cpu_only
@pytest.mark.parametrize("starts", [[0, 7], [0, -1], [0, 2**40], [0, 2**63 - 1]], ids=str)
def test_bad_starts_leave_the_caches_alone(starts):
    cache, scales = torch.full((2, 8, 4), 9, dtype=torch.int8), torch.full((2, 8, 1), 9.0)
    with pytest.raises((IndexError, ValueError), match="starts"):
        eaves.dynamic_quantize_scatter(cache, scales, torch.ones(2, 2, 4), torch.tensor(starts))
    assert (cache == 9).all()
    assert (scales == 9).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("ends", [[4, 2], [-1, 6], [2, 7], [2, 2**40]], ids=str)
def test_bad_offsets(ends):
    x, scales, offsets = torch.ones(6, 32), torch.ones(2, 32), torch.tensor(ends)
    for call in (
        lambda: eaves.quantize(x, scales, offsets=offsets),
        lambda: eaves.dynamic_quantize(x, scales, offsets=offsets),
        lambda: eaves.mx_quantize(x, axis=0, offsets=offsets),
        lambda: eaves.swiglu_quant(x, weight_scale=scales, offsets=offsets),
        lambda: eaves.dequantize(x.to(torch.int8), scales, block=[8, 1], offsets=offsets),
    ):
        with pytest.raises((IndexError, ValueError), match="offsets"):
            call()


@pytest.mark.cpu_only
@pytest.mark.parametrize("place", [(3, 0), (0, 4), (-1, 0), (0, -1)], ids=str)
def test_bad_sparse_indices(place):
    with pytest.raises(IndexError, match="indices"):
        eaves.sparse_mm(torch.tensor(place)[:, None], torch.ones(1), [3, 4], torch.ones(4, 2))


Q, X = torch.ones(8, 8, dtype=torch.int8), torch.ones(8, 8)


@pytest.mark.parametrize(
    "call",
    [
        lambda s: eaves.dequantize(Q, s),
        lambda s: eaves.dynamic_quantize(s)[1],
        lambda s: eaves.swiglu_quant(s.expand(8, 8))[1],
        lambda s: eaves.fake_quantize(X, s, 0, -8, 7, axis=0)[0],
        lambda s: eaves.scaled_mm(Q, Q, s, 1.0),
        lambda s: eaves.scaled_mm(Q, Q, 1.0, s),
        lambda s: eaves.weight_only_mm(X, Q, s),
        lambda s: eaves.weight_only_mm(X, Q, X[0], s),
    ],
)
def test_a_missing_derivative_raises(call):
    s = torch.ones(8, requires_grad=True)
    with pytest.raises(NotImplementedError, match="derivative"):
        torch.autograd.grad(call(s).sum(), s)
