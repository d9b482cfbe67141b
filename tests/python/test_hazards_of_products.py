"""How products, convolution, attention and comparisons go wrong, with the right values."""

import math

import eaves
import pytest
import torch
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from support import assert_right

pytestmark = [pytest.mark.portable, pytest.mark.kernels]

attend = eaves.scaled_dot_product_attention
X, IMAGE, KERNEL = torch.ones(2, 3, 4), torch.ones(1, 4, 5, 5), torch.ones(2, 4, 3, 3)


@pytest.mark.parametrize(
    "text",
    [
        # Several spans of keys, and one head cut into parts.
        "attention_with_stats(T[2,1100,8], T[1,2100,8], T[1,2100,4], is_causal=True)",
        "scaled_dot_product_attention(T[70,8], T[2050,8], T[2050,8], T[70,2050])",
        # Several parts of a batch, and several blocks of one image's rows.
        "convolution(T[5,3,300,300], T[2,3,3,2], T[2], 1, 1)",
        "convolution(T[3,2,200,300], T[2,3,3,3], T[3], 2, 1, 1, True, 1)",
        "matmul(T[70000,1,2], T[70000,2,2])",
    ],
)
def test_seams(text, dtype=torch.float32):
    case = Call(text).case(dtype, {})
    arguments = Sampler().arguments(SPECS[case.name], case)
    for direction in DIRECTIONS:
        assert_right(case, arguments, direction)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "text",
    [
        # Several tiles along each axis, and sides of one.
        "linear(T[1100,67], T[2100,67], T[2100])",
        "addmm(T[70,1], T[2101,70].permute(1,0), T[2101,35])",
        "matmul(T[1500,1], T[1,1500])",
        "matmul(T[1500,1501], T[1501,1])",
        "matmul(T[2,130,140].narrow(2,1,131), T[2,131,150].narrow(2,3,129))",
        # Few rows and a large weight, which swap places; odd depths leave half a pair.
        "linear(T[13,1543], T[1110,1543], T[1110])",
        "addmm(T[70,301], T[70,801], T[301,801].permute(1,0))",
        "swiglu_ffn(T[33,300], T[333,300], T[333,300], T[257,333])",
        # Operands that the library does not take.
        "matmul(T[131,130].permute(1,0), T[131,531,2].narrow(2,0,1).permute(2,0,1))",
        # One token.
        "linear(T[9001], T[261,9001])",
        "matmul(T[300], T[300,9008])",
    ],
)
def test_large_products(text, dtype):
    test_seams(text, dtype)


def test_sums_are_wide():
    ones = torch.ones(1000, dtype=torch.bfloat16)
    assert eaves.matmul(ones, ones) == eaves.convolution(ones[None, None], ones[None, None]) == 1000
    batch, single = ones.view(1000, 1, 1), ones[:1].view(1, 1, 1)
    assert eaves.vjp(eaves.matmul, batch, ["other"], batch, single)[0] == 1000
    assert eaves.vjp(eaves.convolution, batch, ["weight", "bias"], batch, single, ones[:1]) == (
        1000,
        1000,
    )
    assert eaves.vjp(attend, batch[:, None], ["value"], batch[:, None], single, single)[0] == 1000


def test_a_zero_beta_hides_nan():
    nan = torch.full((3, 3), math.nan)
    for alpha in (1.0, 2.0):
        assert eaves.addmm(nan, X[0], X[0].T, beta=0, alpha=alpha).eq(4 * alpha).all()


def test_a_running_softmax_survives_masked_and_huge_scores():
    q, v = torch.ones(3, 1), torch.arange(3000.0)[:, None]
    mask = torch.zeros(3, 3000, dtype=torch.bool)
    mask[0, -2:] = mask[1, :2] = True
    y, stats = eaves.attention_with_stats(q, torch.full((3000, 1), 1000.0), v, mask)
    assert y.flatten().tolist() == [2998.5, 0.5, 0]
    assert stats.tolist() == pytest.approx([1000 + math.log(2)] * 2 + [-math.inf])
    gradients = eaves.vjp(attend, q, ["query", "key", "value"], q, v * 0, v, mask)
    assert gradients[0].eq(0).all() and gradients[1].isfinite().all() and gradients[2].sum() == 2
    assert attend(q, v * 100, v).eq(2999).all() and attend(q, v * -200, v).eq(0).all()


def test_nan_stays_with_its_query():
    q = torch.randn(70, 4)
    q[3, 0] = math.nan
    assert attend(q, X[0], X[0]).isnan().any(1).nonzero().tolist() == [[3]]


def test_the_log_sum_exp_has_a_gradient():
    q, k = torch.randn(2, 5, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda q, k: eaves.attention_with_stats(q, k, k), (q, k), fast_mode=True
    )


@pytest.mark.parametrize(
    "arguments",
    [
        "T[1,2560,8,8], T[32,2560,3,3], T[32], 1, 1",
        "T[5,32770,5], T[6,16385,3], T[6], 2, 0, 2, groups=2",
        "T[1,6000,6,6], T[6000,16,3,3], T[32], 1, 1, 1, True, 0, 2",
        "T[2,2,30100], T[16,2,30001]",
    ],
)
def test_a_deep_convolution_adds_in_blocks(arguments):
    case = Call(f"convolution({arguments})").case(torch.float32, {})
    values = Sampler(0).arguments(SPECS["convolution"], case)
    for direction in DIRECTIONS:
        assert_right(case, values, direction)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "arguments",
    [
        "T[1,2,2,500,500], T[3,2,2,3,3]",
        "T[2,4,5,70,90], T[6,2,3,2,3], None, [2,1,1], [2,1,0], [2,1,1], groups=2",
        "T[2,2,3,120000], T[2,3,3,2], None, 2, 1, 1, True, 1",
    ],
)
def test_a_weight_gradient_adds_large_planes_in_blocks(arguments):
    case = Call(f"convolution({arguments})").case(torch.float32, {})
    assert_right(case, Sampler(0).arguments(SPECS["convolution"], case), "backward")


def test_comparisons():
    special = torch.tensor([math.nan, -math.inf, -0.0, 0.0, 1e-45, 0.1, math.inf]).repeat(9)
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"):
        for x in (special, special.bfloat16(), special.double() * 1e-270):
            assert torch.equal(*(getattr(m, name)(x[:, None], x) for m in (eaves, torch)))
    assert eaves.eq(special.bfloat16(), 0.1).sum() == 9
    large = torch.tensor([2**62, 2**62 + 1])
    assert eaves.lt(large, 2**62 + 1).tolist() == [True, False]
    assert not eaves.eq(torch.tensor([44], dtype=torch.uint8), 300)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eaves.matmul(X, X), ValueError, "matmul: other: expected 4 rows"),
        (lambda: eaves.matmul(X, torch.ones(3, 4, 1)), ValueError, "other: expected batch axes"),
        (lambda: eaves.matmul(X.long(), X.mT), TypeError, "matmul: x:"),
        (lambda: eaves.matmul(X, X[0, 0, 0]), ValueError, "other: expected at least one axis"),
        (lambda: eaves.bmm(X, X[0].T), ValueError, "bmm: mat2:"),
        (lambda: eaves.addmm(X, X[0], X[0].T), ValueError, "addmm: x:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, groups=2), ValueError, "convolution: weight:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, groups=0), ValueError, "groups:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, X[0, 0]), ValueError, "bias:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, stride=0), ValueError, "stride:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, padding=[1, 1, 1]), ValueError, "padding:"),
        (lambda: eaves.convolution(IMAGE, KERNEL, dilation=3), ValueError, "a kernel that fits"),
        (lambda: eaves.convolution(IMAGE, KERNEL, output_padding=1), ValueError, "output_padding:"),
        (
            lambda: eaves.convolution(IMAGE[:, :2], KERNEL, None, 1, 4, 1, True),
            ValueError,
            "padding:",
        ),
        (lambda: eaves.convolution(IMAGE, KERNEL, padding=2**31 - 1), ValueError, "shape|elements"),
        (lambda: attend(X, X.mT, X.mT), ValueError, "attention: key: expected 4 channels"),
        (lambda: attend(X, X, X.mT), ValueError, "value: expected 3 tokens"),
        (lambda: attend(X.repeat(2, 1, 1), X, X), ValueError, "key: expected 4 heads"),
        (lambda: attend(X, X, X, X), ValueError, "attn_mask:"),
        (lambda: attend(X, X, X, X[..., :3].long()), TypeError, "attn_mask:"),
        (lambda: attend(X, X, X, dropout_p=0.1), NotImplementedError, "dropout_p:"),
        (lambda: eaves.fill(X.byte(), 300), ValueError, "fill: value:"),
        (lambda: eaves.foreach_norm([X], torch.nan), ValueError, "foreach_norm: ord:"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
