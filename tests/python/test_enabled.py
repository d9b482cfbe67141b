"""Plain PyTorch calls under eaves.enabled()."""

import itertools
import operator

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.torch import override
from eaves.torch.aten import handlers
from torch.nn.attention import SDPBackend, sdpa_kernel

MASK = torch.arange(40) % 3 == 0
INDEX = torch.tensor([4, 0, 1, 1, 3, 4, 2])
PLACES = INDEX[None, :, None].repeat(6, 1, 40)


def attend(q, k, v):
    """Only with eaves does PyTorch's fused attention have a JVP."""
    backends = [SDPBackend.MATH, *[SDPBackend.FLASH_ATTENTION] * bool(override._logs)]
    with sdpa_kernel(backends):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).clone()


# Each takes x [6, 5, 40] and w [40], and names the ATen operators that eaves must serve for it.
PROGRAMS = {
    "_fused_rms_norm _fused_rms_norm_backward": lambda x, w: F.rms_norm(x, [40], w),
    "native_layer_norm native_layer_norm_backward": lambda x, w: F.layer_norm(x, [40], w, -w),
    "native_batch_norm native_batch_norm_backward": lambda x, w: F.batch_norm(
        x, w[:5].detach(), w[5:10].detach().exp(), w[10:15], w[15:20]
    ),
    "linalg_vector_norm clamp_min": lambda x, w: F.normalize(x, dim=-1),
    "gelu gelu_backward": lambda x, w: F.gelu(x, approximate="tanh") + F.gelu(x),
    "silu silu_backward silu_": lambda x, w: F.silu(x) + F.silu(x * 2, inplace=True),
    "relu relu_ threshold_backward": lambda x, w: F.relu(x) + (-x).relu_(),
    "hardtanh hardtanh_ hardtanh_backward": lambda x, w: F.relu6(4 * x) + F.hardtanh_(x * 2),
    "sigmoid sigmoid_ sigmoid_backward": lambda x, w: x.sigmoid() + (-x).sigmoid_() * w,
    "softplus softplus_backward": lambda x, w: F.softplus(x, 2, 3),
    "tanh tanh_ tanh_backward": lambda x, w: x.tanh() + (x * w).tanh_(),
    "_softmax _softmax_backward_data": lambda x, w: x.softmax(-1) + x.softmax(1),
    "exp exp_ neg neg_": lambda x, w: x.exp() + (-x).neg_().neg_().exp_(),
    "add.Tensor add_.Tensor": lambda x, w: torch.add(x, w, alpha=2).add_(0.5),
    "sub.Tensor sub_.Tensor": lambda x, w: (1 - x).sub_(w),
    "mul.Tensor mul_.Tensor": lambda x, w: (x * w).mul_(3),
    "div.Tensor div_.Tensor": lambda x, w: (x / w.exp()).div_(3),
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": lambda x, w: x.square() + (2**x) ** w.tanh(),
    "sqrt rsqrt sqrt_ rsqrt_": lambda x, w: (
        x.exp().sqrt() + x.exp().rsqrt() + x.cosh().sqrt_() + x.cosh().rsqrt_()
    ),
    "sum sum.dim_IntList": lambda x, w: x.sum((0, 2)) + w.sum(),
    "mean mean.dim": lambda x, w: x.mean(1, keepdim=True) + w.mean(),
    "max.dim min.dim max min": lambda x, w: x.max(1).values + x.min(1)[0] + w.max() + w.min(),
    "amax amin": lambda x, w: x.amax(1) + x.amin(1),
    "clamp clamp_ clamp.Tensor clamp_max": lambda x, w: (
        x.clamp(-1, 1) + x.clamp(w).clamp_(max=2) + x.clamp_max(0)
    ),
    "minimum maximum": lambda x, w: torch.minimum(x, w) * torch.maximum(x, -w),
    "where.self": lambda x, w: torch.where(MASK, x, w),
    "masked_fill.Scalar masked_fill_.Scalar masked_fill.Tensor": lambda x, w: (
        x.masked_fill(MASK, 2).masked_fill_(MASK.roll(1), 1).masked_fill(MASK.roll(2), w[0])
    ),
    "sin cos": lambda x, w: x.sin() * w.cos(),
    "cat stack": lambda x, w: torch.stack([torch.cat([x, x * w], 1)] * 2, -1),
    "repeat": lambda x, w: x.repeat(2, 1, 3),
    "repeat_interleave.Tensor": lambda x, w: x.repeat_interleave(INDEX[:5], 1),
    "copy_": lambda x, w: x.mT.contiguous().repeat_interleave(2, 1),
    "pixel_shuffle pixel_unshuffle": lambda x, w: F.pixel_unshuffle(F.pixel_shuffle(x[:4], 2), 5),
    "constant_pad_nd": lambda x, w: F.pad(x, [1, 2, 0, -1], value=3),
    "reflection_pad2d reflection_pad2d_backward": lambda x, w: F.pad(x, [1, 2, 3, 0], "reflect"),
    "replication_pad1d replication_pad1d_backward": lambda x, w: F.pad(x, [1, 2], "replicate"),
    "embedding embedding_dense_backward": lambda x, w: F.embedding(INDEX, x[0], 1),
    "index_select index_add index_add_": lambda x, w: x.index_add(
        1, INDEX, x.index_select(1, INDEX)
    ),
    "gather scatter_add scatter_add_": lambda x, w: x.scatter_add(1, PLACES, x.gather(1, PLACES)),
    "masked_scatter masked_scatter_": lambda x, w: x.masked_scatter(MASK, -x).masked_scatter_(
        ~MASK, x
    ),
    "cumsum": lambda x, w: x.cumsum(1),
    "sort.stable topk": lambda x, w: x.sort(1)[0] + w.topk(3)[0].sum(),
    "median median.dim": lambda x, w: x.median(1)[0] + w.median(),
    "argmax argmin": lambda x, w: w[x.argmax(-1)] + w[x.argmin(-1)],
    "std.correction var.correction": lambda x, w: x.std(1, unbiased=False) + w.var(),
    "upsample_nearest2d upsample_nearest2d_backward": lambda x, w: F.interpolate(x[None], None, 2),
    "upsample_bilinear2d upsample_bilinear2d_backward": lambda x, w: F.interpolate(
        x[None], [7, 9], mode="bilinear"
    ),
    "upsample_bicubic2d upsample_bicubic2d_backward": lambda x, w: F.interpolate(
        x[None], None, 1.5, "bicubic", True
    ),
    "mm addmm bmm baddbmm mv dot": lambda x, w: (
        torch.baddbmm(x, x @ x.mT, x, alpha=0.1)
        + F.linear(x, x[0], w[:5]) @ x[1]
        + (x[0] @ w)[0]
        + w @ w
    ),
    "convolution convolution_backward": lambda x, w: F.conv_transpose1d(
        F.conv1d(x, w.view(4, 5, 2), w[:4], 2), w[:24].view(4, 2, 3), groups=2
    ),
    "scaled_dot_product_attention": lambda x, w: attend(x[None], (x * w)[None, :3], x[None, 3:]),
    "lt.Scalar ge.Tensor logical_and logical_not fill_.Scalar": lambda x, w: torch.where(
        (x < 0.5).logical_and(x >= w).logical_not(), x, torch.ones_like(x) * w
    ),
    "_index_put_impl_": lambda x, w: x[INDEX, INDEX - 5] * w,
    "_to_copy": lambda x, w: x.double().exp().to(x.dtype),
}


def inputs(dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = ((6, 5, 40), (40,))
    return [torch.randn(s, generator=generator).to(dtype).requires_grad_() for s in shapes]


def derivatives(program, x, w):
    y = program(x, w)
    seed = torch.linspace(-1, 2, y.numel()).bfloat16().to(y.dtype).view(y.shape)
    gradients = torch.autograd.grad(y, (x, w), seed, materialize_grads=True)
    return y, *gradients, torch.func.jvp(program, (x, w), (x.flip(0), w.flip(0)))[1]


@pytest.mark.parametrize("names", PROGRAMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_served_and_right(names, dtype):
    program, given = PROGRAMS[names], inputs(dtype)
    stock = derivatives(program, *given)
    with eaves.enabled(always=True) as log:
        ours = derivatives(program, *given)
    assert {f"aten::{name}" for name in names.split()} <= set(log.served)
    assert [(y.dtype, y.stride()) for y in ours[:1]] == [(y.dtype, y.stride()) for y in stock[:1]]
    exact = derivatives(program, *(x.detach().double().requires_grad_() for x in given))
    for got, theirs, reference in zip(ours, stock, exact, strict=True):
        floor = torch.finfo(dtype).eps * reference.norm()
        assert (got - reference).norm() <= 1.5 * (theirs - reference).norm() + floor


def test_every_handler_names_an_aten_operator():
    for name in handlers():
        base, _, overload = name.partition(".")
        assert hasattr(getattr(torch.ops.aten, base), overload or "default")


def test_blocks_nest_and_restore():
    x = torch.ones(3)
    with eaves.enabled(always=True) as outer:
        with pytest.raises(ZeroDivisionError), eaves.enabled(always=True) as inner:
            x.exp()
            raise ZeroDivisionError
        x.exp()
        assert "CPU (inactive)" in torch._C._dispatch_dump("aten::exp")
    x.exp()
    assert (outer.served["aten::exp"], inner.served["aten::exp"]) == (2, 1)
    assert "CPU (inactive)" not in torch._C._dispatch_dump("aten::exp")

    log = eaves.enable(always=True)
    x.exp()
    eaves.disable()
    eaves.disable()
    x.exp()
    assert log.served == {"aten::exp": 1}


def test_the_rest_is_left_to_pytorch():
    counts, z, x = torch.arange(3), torch.ones(2, dtype=torch.cfloat), torch.randn(4, 3)
    with eaves.enabled(always=True) as log:
        assert (counts + 1).tolist() == [1, 2, 3]
        assert (z * 2j).tolist() == [2j, 2j]
        assert (x * 1j).dtype == torch.cfloat
        assert F.batch_norm(x.double(), None, None, training=True).mean().abs() < 1e-6
        assert F.rms_norm(x, [4, 3]).square().mean() == pytest.approx(1, rel=1e-4)
        assert F.rms_norm(x[:0], [3]).shape == (0, 3)
        with pytest.raises(RuntimeError, match="must match the size"):
            x + x.T
        with pytest.raises(IndexError, match="Dimension out of range"):
            x.softmax(3)
        with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
            x[0].clone().add_(x)
    assert {"aten::add.Tensor", "aten::mul.Tensor", "aten::native_batch_norm"} <= set(log.passed)


def test_what_is_declined_behaves_as_before():
    with eaves.enabled(always=True):
        quotient = torch.div(torch.tensor(7, dtype=torch.uint8), 2, rounding_mode="floor")
        with pytest.raises(RuntimeError):
            torch.tensor(1.0).addr_(torch.ones(2), torch.ones(3))
    assert (quotient.dtype, quotient.item()) == (torch.uint8, 3)


def test_near_points_far_from_the_origin_keep_their_distance():
    x = torch.full((200, 2), 4096.0)
    with eaves.enabled():
        assert torch.cdist(x, x + torch.tensor([0.375, 0.5])).eq(0.625).all()


def test_numbers_promote_as_before():
    dtypes = (torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64, torch.cfloat)
    tensors = [torch.ones(shape, dtype=dtype) for dtype in dtypes for shape in ((), (2,))]

    def everything():
        operations = (operator.add, operator.mul, operator.truediv, operator.lt)
        numbers = (True, 300, 0.1, 2j)
        return [
            f(x, n)
            for f, x, n in itertools.product(operations, tensors, numbers)
            if (f is not operator.lt or not (x.is_complex() or n == 2j))
            and (f, x.dtype, n) != (operator.truediv, torch.float16, 2j)  # PyTorch lacks it.
        ]

    stock = everything()
    with eaves.enabled(always=True):
        ours = everything()
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("names", list(PROGRAMS)[:3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_only_one_of_forward_and_backward_is_enabled(names, dtype):
    x, w = inputs(dtype)
    seed = x.detach().flip(0)
    stock = PROGRAMS[names](x, w)
    expected = torch.autograd.grad(stock, x, seed, retain_graph=True)
    with eaves.enabled(always=True):
        ours = PROGRAMS[names](x, w)
        late = torch.autograd.grad(stock, x, seed)
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            moved = PROGRAMS[names](x, w)
    tolerance = 8 * torch.finfo(dtype).eps
    for found in (late, torch.autograd.grad(ours, x, seed), torch.autograd.grad(moved, x, seed)):
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_second_derivatives_and_in_place_bookkeeping():
    x, w = (t[..., :4].detach().requires_grad_() for t in inputs(torch.float64))
    with eaves.enabled(always=True):
        for f in (F.rms_norm, F.layer_norm):
            assert torch.autograd.gradgradcheck(lambda x, w, f=f: F.silu(f(x, [4], w)), (x[0], w))
        y = x.exp()
        y.mul_(2)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_where_pytorch_is_wrong_or_loose():
    x, w = (
        torch.randn(4096, 64).bfloat16(),
        torch.ones(64, dtype=torch.bfloat16, requires_grad=True),
    )
    ones = torch.ones(16)
    with eaves.enabled():
        (bias_gradient,) = torch.autograd.grad(F.layer_norm(x, [64], w * 1, w).sum(), w)
        (only_weight,) = torch.autograd.grad(F.layer_norm(x, [64], w).sum(), w)
        assert ((bias_gradient - only_weight).float() - 4096).abs().max() <= 32
        assert F.rms_norm(torch.tensor([1e30, -1e30]), [2]).tolist() == [1, -1]
        assert (w[0] + 0.00391).item() == 1.0078125
        assert torch.full((2**24,), 0.1).norm() == pytest.approx(409.6)
        assert F.silu(torch.tensor(-torch.inf)) == 0
        row, many = torch.zeros(1000, dtype=torch.int64), torch.ones(1000, dtype=torch.bfloat16)
        assert many[:1].index_add(0, row, many) == many[:1].index_put([row], many, True) == 1000
        table = many[:2].view(2, 1).requires_grad_()
        assert torch.autograd.grad(F.embedding(row, table).sum(), table)[0][0] == 1000
        image = (torch.randn(1, 4, 64, 64) + 1000).contiguous(memory_format=torch.channels_last)
        assert (
            F.group_norm(image, 2) - F.group_norm(image.double().contiguous(), 2)
        ).abs().max() < 1e-3
        assert torch.tensor(1 + 2**-8 + 2**-40, dtype=torch.float64).bfloat16() == 1.0078125
        assert torch.tensor([1, torch.inf, torch.inf]).quantile(0.5) == torch.inf
        with pytest.raises(RuntimeError, match="partial overlap"):
            ones[2::2].add_(ones[:-2:2])


def test_random_streams_change_only_on_request():
    def draw():
        torch.manual_seed(0)
        return torch.cat([torch.randn(100), torch.rand(100), torch.empty(100).uniform_(2, 3)])

    stock = draw()
    with eaves.enabled(always=True):
        assert torch.equal(draw(), stock)
    with eaves.enabled(random=True) as log:
        assert torch.equal(draw(), draw()) and not torch.equal(draw()[:200], stock[:200])
        assert (draw()[200:] >= 2).all()
    assert {"aten::normal_", "aten::uniform_"} <= set(log.served)


def test_copies_of_every_kind():
    x, z = torch.arange(6.0).view(2, 3), torch.ones(2, dtype=torch.cfloat) * 1j
    image, kernel = torch.randn(8, 4, 30, 30).double(), torch.randn(4, 4, 3, 3).double()
    expected = F.conv2d(image, kernel, kernel[0, :, 0, 0])
    with eaves.enabled(always=True):
        assert torch._neg_view(x).clone()[1, 0] == -3
        assert z.conj().clone()[0] == -1j
        assert x.long().T.contiguous().tolist() == [[0, 3], [1, 4], [2, 5]]
        x[:] = x[0]
        assert x.tolist() == [[0, 1, 2]] * 2
        # This one copies on PyTorch's worker threads.
        torch.testing.assert_close(F.conv2d(image, kernel, kernel[0, :, 0, 0]), expected)
