"""Resizing, sampling, pooling and convolution: kernels' own paths, special values, bad input."""

import itertools

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from support import assert_right, drawn
from torch import tensor
from torch.testing import assert_close

pytestmark = pytest.mark.portable

INF, NAN = float("inf"), float("nan")
EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}
LAST = ".permute(0,3,1,2)"


def layouts(x):
    return x, x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.kernels
@pytest.mark.parametrize(
    "text",
    [
        # Rows of pixels in several strips, with few and many channels and taps.
        f"interpolate(T[1,9,1500,3]{LAST}, [14,2300], None, 'bicubic')",
        f"interpolate(T[1,40,1500,4]{LAST}, [3,37], None, 'bilinear', antialias=True)",
        f"interpolate(T[2,5,150,37]{LAST}, None, 0.5)",
        f"avg_pool2d(T[1,3,700,5]{LAST}, [3,300], [1,100])",
        f"max_pool2d(T[1,6,300,20]{LAST}, [2,5], 3, 1, return_indices=True)",
        "interpolate(T[3,2,13,21], [41,50], None, 'bilinear')",
        # Few samples of a large image, and many samples of one pixel or in one cell.
        "grid_sample(T[2,19,90,80], wide[2,2,3,2], 'bicubic')",
        "grid_sample(T[1,3,1,2], wide[1,300,200,2], 'bilinear', 'border')",
        "roi_align(T[1,17,30,30], wide[3,5], [1,2], 1.0, 11)",
        # Pixels and filters that fill no whole block, and padding on every side.
        "convolution(T[2,33,9,15], T[37,33,3,3], T[37], 1, 1)",
        "convolution(T[1,32,5,6,41], T[50,32,2,3,4], None, [1,1,2], [1,2,3], [2,1,1])",
        "convolution(T[1,224,140], T[70,224,9], None, 1, 4)",
        "quant_convolution(int8[1,87,9,9], int8[21,87,3,3], None, None, 1, 1)",
    ],
)
def test_kernels_on_shapes_of_their_own(text):
    for dtype in (torch.float32, torch.bfloat16):
        case = Call(text).case(dtype, {})
        for direction in DIRECTIONS:
            assert_right(case, Sampler().arguments(SPECS[case.name], case), direction)


@pytest.mark.kernels
def test_bytes_round_half_up_and_saturate():
    x = tensor([0, 1, 254, 255], dtype=torch.uint8).repeat(2, 3, 4, 10)
    for image in layouts(x):
        assert eaves.interpolate(image, None, 0.5, "bilinear").unique().tolist() == [1, 255]
        sharp = eaves.interpolate(image, None, 3.0, "bicubic")
        exact = F.interpolate(x.double(), None, 3.0, "bicubic")
        assert exact.min() < -1 and exact.max() > 256
        assert (sharp - exact.clamp(0, 255)).abs().max() <= 0.5 + 1e-4


def test_an_empty_result_has_a_gradient_of_zeros():
    x = torch.ones(3, 2, 5)
    (dx,) = eaves.vjp(eaves.adaptive_avg_pool2d, torch.ones(3, 2, 0), ["x"], x, [2, 0])
    assert torch.equal(dx, torch.zeros_like(x))


def test_lanczos_is_pytorchs():
    x = drawn(1, 2, 19, 12)
    try:
        expected = F.interpolate(x, (7, 30), mode="lanczos", antialias=True)
    except NotImplementedError:
        pytest.skip("this PyTorch has none")
    assert_close(eaves.interpolate(x, (7, 30), mode="lanczos", antialias=True), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
def test_ties_infinities_and_nan_choose_as_pytorch_does(dtype):
    choices = tensor([-INF, -INF, -0.0, 0.0, 1, 1, 1, NAN], dtype=dtype)
    for most, width in itertools.product((2, 7, 8), (3, 37)):
        x = choices[torch.randint(most, (2, 17, 4, 5, width), generator=torch.manual_seed(most))]
        expected = F.max_pool3d(x.double(), 3, 2, 1, return_indices=True)
        for image in layouts(x):
            y, indices = eaves.max_pool3d(image, 3, 2, 1, return_indices=True)
            assert_close((y.double(), indices), expected, **EXACTLY)
            assert_close(eaves.max_pool3d(image, 3, 2, 1), y, **EXACTLY)


def test_integers_keep_all_their_bits():
    x = tensor([[[2**62, 2**62 + 1, -5, -6]]])
    y, indices = eaves.max_pool1d(x, 2, return_indices=True)
    assert (y.tolist(), indices.tolist()) == ([[[2**62 + 1, -5]]], [[[1, 2]]])


@pytest.mark.kernels
def test_a_pooling_gradient_takes_indices_in_any_order():
    grad = torch.ones(3, 2, 3000, dtype=torch.bfloat16)
    places = torch.arange(3000).flip(0).mul(7).expand(3, 2, -1).clone()
    places[1] = 20_999
    expected = torch.zeros(3, 2, 21_000).scatter_add(2, places, grad.float()).bfloat16()
    assert expected[1, 0, -1] == 3008
    assert torch.equal(eaves.max_pool_backward(grad, places, 21_000), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("index", [-1, 6, 2**62])
def test_a_bad_pooling_index_leaves_the_output(index):
    grad, out = torch.ones(1, 4, 1, 2), torch.ones(1, 4, 2, 3)
    for places in layouts(torch.full((1, 4, 1, 2), index)):
        for given in (None, out):
            with pytest.raises(
                IndexError, match="max_pool_backward: indices: expected values from 0 to 5"
            ):
                eaves.max_pool_backward(grad, places, [2, 3], out=given)
    assert out.eq(1).all()


@pytest.mark.cpu_only
def test_autograd_keeps_a_poolings_indices_and_not_its_input():
    x = drawn(2, 3, 6, 6).requires_grad_()
    image = x * 1
    y = eaves.max_pool2d(image, 3, 2)
    image.detach().neg_()
    assert_close(*(torch.autograd.grad(z.square().sum(), x) for z in (y, F.max_pool2d(x, 3, 2))))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_points_far_away_read_nothing_but_the_border(mode, dtype):
    x = tensor([[1.0, 2], [3, 4]], dtype=dtype).expand(1, 5, 2, 2)
    grid = tensor([[[[INF, INF], [-1e30, -INF], [3e9, -3e9]]]], dtype=dtype)
    assert not eaves.grid_sample(x, grid, mode).any()
    assert_close(eaves.grid_sample(x, grid, mode, "border")[0, 4, 0], x.new_tensor([4, 1, 2]))
    unknown = eaves.grid_sample(x, torch.full_like(grid, NAN), mode)
    assert not unknown.any() if mode == "nearest" else unknown.isnan().all()


@pytest.mark.kernels
def test_integer_sums_are_exact_at_the_extremes():
    x, weight = (
        torch.full((1, 1200, 8, 8), 255, dtype=torch.uint8),
        torch.full((9, 1200, 3, 3), -128).char(),
    )
    weight[:, 0, 0, 0] = -127
    assert eaves.quant_convolution(x, weight).eq(255 * (1 - 128 * 10_800)).all()


X = torch.ones(1, 2, 4, 4)
BYTES = X.char()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eaves.interpolate(X, 2, antialias=True), "antialias: expected false in this mode"),
        (
            lambda: eaves.interpolate(X, 2, coordinates="edges"),
            "coordinates: expected half_pixel, ",
        ),
        (
            lambda: eaves.interpolate(X, 2, nearest_mode="ceil"),
            "nearest_mode: expected the default",
        ),
        (
            lambda: eaves.interpolate(X, 2, coordinates="tf_crop_and_resize"),
            "roi: expected 4 values",
        ),
        (lambda: eaves.grid_sample(X, X), r"grid: expected shape \[1, 2 axes, 2\]"),
        (lambda: eaves.max_pool2d(X, 2, padding=2), "padding: expected at most half"),
        (lambda: eaves.max_pool2d(X, 2, 1, 3, 5), "dilation: expected windows that each meet"),
        (lambda: eaves.max_pool3d(X, [1, 2]), "kernel_size: expected one or three"),
        (lambda: eaves.avg_pool1d(X, 2), "x: expected two axes"),
        (lambda: eaves.image_preprocess(X, crop=[1, 0, 2, 4]), "crop: expected a top"),
        (lambda: eaves.image_preprocess(X, mean=[1.0, 2.0]), "mean: expected one value, or 4"),
        (lambda: eaves.deform_im2col(X, X, 2), "offset: expected four axes, with two channels"),
        (
            lambda: eaves.quant_convolution(BYTES, BYTES, zero_point=128),
            "zero_point: expected a value",
        ),
        (lambda: eaves.quant_convolution(BYTES, BYTES, activation="relu"), "scale: expected one"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
