"""The CUDA kernels' own seams: sizes at which they change their ways, which few samples reach."""

import eaves
import pytest
import torch
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from support import assert_right

pytestmark = [pytest.mark.portable, pytest.mark.kernels]

SEAMS = {
    "rows within a warp, a block, and beyond": [
        "layer_norm(T[70,8], [8], T[8], T[8])",
        "layer_norm(T[19,520], [520], T[520], T[520])",
        "layer_norm(T[11,4096], [4096], T[4096], T[4096])",
        "layer_norm(T[11,4104], [4104], T[4104], T[4104])",
        "rms_norm(T[11,520], wide[520])",
        "rms_norm(T[3,8192], T[8192])",
        "rms_norm(T[9,8199], T[8199])",
        "softmax(T[2,40000], -1)",
        "layer_norm(T[11,8192], [8192], T[8192], T[8192])",
        "softmax(T[5,1544], -1)",
    ],
    "rows side by side": [
        "rms_norm(T[2,72,45].permute(0,2,1), T[72])",
        "rms_norm(T[2,1000,19].permute(0,2,1), T[1000])",
        "softmax(T[9000,18], 0)",
    ],
    "folds in one, two and three passes": [
        "sum(T[16,264], 0)",
        "sum(T[300,264], 0)",
        "mean(T[3,8200], 1)",
        "sum(T[3000000])",
        "max(T[3,70000], 1)",
        "min(T[5000,9], 0)",
        "mul(T[3,400,72], T[3,1,72])",
        "mul(T[3,9000,4], T[3,1,1])",
    ],
    "tiles and vectors": [
        "permute(T[2,70,130], [0,2,1])",
        "permute(T[128,3,64], [2,1,0])",
        "pixel_shuffle(T[2,12,5,37], 2)",
        "pad(T[2,3,9,37], [1,2,3,1], 'reflect')",
        "pad(T[3,4,3,5,4], [1,1,1,1,1,1], 'replicate')",
    ],
    "boxes in slabs": ["pad(T[5,1100,1003], [1,1,2,0], 'reflect')"],
    "more axes than 32-bit places take": ["mul(T[3,2,3,2,3,8], T[3,1,3,1,3,1])"],
    "planes in groups that overlap": [
        "interpolate(T[3,7,9,11], scale_factor=1.5, mode='bicubic')",
        "interpolate(T[2,20,50], [17], mode='linear')",
        "max_pool(T[1,19,9,12], [3,3], [2,2], 'same')",
    ],
    "lines that share their angles": [
        "rope(T[2,7,5,72], float32[5,72], float32[5,72])",
        "rope(T[2,5,6,64], T[5,1,32], T[5,1,32], interleaved=True)",
    ],
    "segments and long lines": [
        "cumsum(T[700,40], 0)",
        "sort(T[3,256], 1)",
        "sort(T[3,257], 1)",
        "median(T[300,5], 0)",
    ],
    "targets with whole stretches of sources": [
        "embedding(int64[700], T[3,40])",
        "index_add(T[5,2,3], 1, int32[300], T[5,300,3])",
        "scatter_add(T[3,2], 1, int64[3,333], T[3,333])",
        "scatter_add(T[1,3], 0, int64[128,3], T[128,3])",
    ],
    "tables in several parcels": ["interpolate(T[1,2,9000], [20000], mode='linear')"],
    "states in several tiles and splits": [
        "linear_attention(T[2,32,1100], T[2,32,600], T[2,32,600])",
        "linear_attention(T[1,45,70], T[1,45,33], T[1,41,33])",
    ],
}


@pytest.mark.parametrize("text", [text for texts in SEAMS.values() for text in texts])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_seams(text, dtype):
    case = Call(text).case(dtype, {})
    arguments = Sampler().arguments(SPECS[case.name], case)
    for direction in DIRECTIONS:
        assert_right(case, arguments, direction)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64], ids=str)
def test_a_scan_in_segments_of_segments(dtype):
    """Whole numbers, since over such a length the float64 reference drifts by itself."""
    x = torch.randint(-9, 10, (4_300_000,), generator=torch.manual_seed(0)).to(dtype)
    assert torch.equal(eaves.cumsum(x, 0), x.cumsum(0))


FAR_APART = {
    "vectors": lambda x: eaves.cat([x, x], 0),
    "shifted": lambda x: eaves.pad(x, [1, 2, 1, 0], "reflect"),
    "carried": lambda x: eaves.contiguous(x[..., :5]),
    "turned": lambda x: eaves.permute(x, [0, 2, 1]),
    "map": lambda x: eaves.mul(x, x[:, :1]),
    "row": lambda x: eaves.softmax(x, -1),
    "fold": lambda x: eaves.max(x, 0).values,
    "gather": lambda x: eaves.index_select(x, 1, torch.tensor([3, 0])),
    "window": lambda x: eaves.interpolate(x, [48]),
}


@pytest.mark.parametrize("name", FAR_APART)
def test_strides_that_32_bits_do_not_hold(name):
    x = torch.randn(2, 17, 24, generator=torch.manual_seed(0)).bfloat16()
    apart = torch.empty_strided(x.shape, (2**30, 24, 1), dtype=x.dtype).copy_(x)
    assert torch.equal(FAR_APART[name](apart), FAR_APART[name](x))


def test_a_transpose_with_ragged_tiles():
    x = torch.arange(70 * 130.0).view(70, 130)
    assert torch.equal(eaves.permute(x, [1, 0]), x.T)


@pytest.mark.parametrize("length", [8, 2048, 9000])
def test_rows_that_overflow_among_others(length):
    """In place, so that a row done twice would show."""
    x = torch.randn(300 if length < 1000 else 20, length, generator=torch.manual_seed(0))
    x[[0, 7, -1]] *= 1e30
    w, grad = torch.linspace(1, 2, length), x.flip(1).sign()
    exact = w.double().requires_grad_()
    y = torch.rms_norm(x.double(), [length], exact, 1e-6)
    (dw,) = eaves.vjp(eaves.rms_norm, grad, ["w"], x, w, 1e-6)
    torch.testing.assert_close(
        dw, torch.autograd.grad(y, exact, grad)[0].float(), atol=1e-4, rtol=0
    )
    torch.testing.assert_close(eaves.rms_norm(x, w, 1e-6, out=x), y.float())


def test_long_lines_with_nan_and_ties():
    x = torch.arange(1200.0).remainder(7).view(2, 600)
    x[1, [100, 400]] = torch.nan
    for dtype in (torch.float32, torch.float64):
        for descending in (False, True):
            expected = x.sort(dim=1, descending=descending, stable=True).indices
            assert torch.equal(eaves.argsort(x.to(dtype), 1, descending), expected)
        assert eaves.median(x.to(dtype), 1).indices[1] == 100


def test_float32_meets_bfloat16_weights_without_losing_bits():
    x = torch.randn(64, 1, generator=torch.manual_seed(0))
    assert torch.equal(
        eaves.linear(x, torch.full((8, 1), 2.0, dtype=torch.bfloat16)), 2 * x.expand(64, 8)
    )
