"""Known ways in which operator libraries go wrong, each with its right value.

Small examples are tiled, so that they land in a vector body, a tail and a second thread's share.
"""

import ctypes
import ctypes.util
import math
import mmap
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import eaves
import pytest
import torch
from torch import tensor

pytestmark = [pytest.mark.kernels, pytest.mark.portable]

NAN, INF = math.nan, math.inf
BF16, F32 = torch.bfloat16, torch.float32
floats = pytest.mark.parametrize("dtype", [BF16, torch.float16, F32, torch.float64], ids=str)
wide_range = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)


def same(got, expected, rtol=0.0):
    """Equal, NaN and the sign of zero included."""
    expected = torch.as_tensor(expected, dtype=got.dtype).expand(got.shape)
    torch.testing.assert_close(got, expected, rtol=rtol, atol=0, equal_nan=True)
    if got.is_floating_point():
        assert torch.equal(got.signbit() | got.isnan(), expected.signbit() | expected.isnan())


def elementwise(function, inputs, expected, dtype, rtol=0.0):
    for copies in (1, 70_001):
        tiled = [tensor(x, dtype=dtype).repeat(copies) for x in inputs]
        same(function(*tiled), tensor(expected).repeat(copies), rtol)


def rowwise(function, row, expected, dtype, rtol=0.0):
    """For functions whose result does not change when the row is repeated."""
    for rows, copies in ((1, 1), (37, 1), (3, 67), (700, 64)):
        x = tensor(row, dtype=dtype).repeat(rows, copies)
        for view in (x, x.T.contiguous().T):
            same(function(view), tensor(expected).repeat(rows, copies), rtol)


def slope(function):
    def derivative(x):
        (backward,) = torch.func.vjp(function, x)[1](torch.ones_like(x))
        same(torch.func.jvp(function, (x,), (torch.ones_like(x),))[1], backward)
        return backward

    return derivative


def untouched_zeros(count, dtype):
    """Pages that are only read cost no memory."""
    memory = mmap.mmap(-1, count * dtype.itemsize, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype)


class TestAddressing:
    @pytest.mark.cpu_only
    def test_index_past_32_bits(self):
        x = untouched_zeros(2**31 + 1, BF16)
        x[-1] = 1
        assert eaves.argmax(x) == 2**31
        assert eaves.sum(x) == 1

    def test_small_view_with_huge_strides(self):
        x = untouched_zeros(2**32 + 64, BF16).as_strided((3, 64), (2**31, 1))
        x.copy_(tensor([[1.0], [2], [4]]))
        same(eaves.add(x, x), [[2], [4], [8]])
        same(eaves.sum(x, 0), 7)
        same(eaves.mean(x, 1), [1, 2, 4])
        same(eaves.rms_norm(x, out=x), 1)

    @pytest.mark.cpu_only
    def test_more_than_2_to_the_32_elements(self):
        assert (
            eaves.sum(torch.ones(1024, dtype=BF16).expand(2**22 + 1, 1024), dtype=torch.float32)
            == 2**32 + 1024
        )

    def test_many_rows(self):
        same(eaves.softmax(torch.zeros(65536, 2), 1), 0.5)

    def test_strides(self):
        same(eaves.sum(tensor([[1.0, 2, 3], [4, 5, 6]]).T, 1), [5, 7, 9])

    def test_zero_strides_and_axes_of_size_one(self):
        same(eaves.sum(tensor([1.0, 2]).expand(3, 2), 0), [3, 6])
        same(eaves.exp(torch.zeros(40).as_strided((1, 40, 1), (12345, 1, 999))), 1)
        x, w = torch.randn(70, 40, requires_grad=True), torch.randn(40, requires_grad=True)
        ours = torch.autograd.grad(eaves.rms_norm(x, w).sum(), (x, w))
        dense = torch.autograd.grad(eaves.rms_norm(x, w), (x, w), torch.ones(70, 40))
        torch.testing.assert_close(ours, dense, rtol=0, atol=0)

    def test_misalignment(self):
        assert eaves.sum(torch.arange(9.0)[1:]) == 36
        for offset in range(1, 33, 5):
            x, out = torch.randn(50_000), torch.empty(50_000 + offset)[offset:]
            same(eaves.neg(x, out=out), -x)

    @floats
    def test_spare_lanes_hold_the_identity(self, dtype):
        for length in range(1, 70):
            x = -torch.ones(19, length, dtype=dtype)
            same(eaves.amax(x, 1), -1)
            same(eaves.min(-x, 1).values, 1)
            same(eaves.sum(x, 1), -length)

    @wide_range
    def test_nothing_outside_is_touched(self, dtype):
        """The tensors begin or end at a page that cannot be read."""
        page, libc = mmap.PAGESIZE, ctypes.CDLL(None)
        memory = torch.frombuffer(mmap.mmap(-1, 6 * page), dtype=torch.uint8)
        for guard in (0, 5):
            assert libc.mprotect(ctypes.c_void_p(memory.data_ptr() + guard * page), page, 0) == 0
        inside = memory[page : 5 * page].view(dtype)
        for rows in (1, 3, 17):
            for length in range(1, 100):
                for flat in (inside[: rows * length], inside[-rows * length :]):
                    for x in (flat.view(rows, length), flat.view(length, rows).T):
                        x.fill_(2)
                        same(eaves.sum(x, 1), 2 * length)
                        same(eaves.max(x, 0).values, 2)
                        same(eaves.square(x, out=x), 4)
                        same(eaves.rms_norm(x, eps=0, out=x), 1, rtol=1e-6)

    def test_layout_follows_the_input(self):
        x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        for y in (eaves.relu(x), eaves.add(x, torch.ones(5)), eaves.cast(x, BF16)):
            assert y.stride() == x.stride()
        assert eaves.batch_norm(x, torch.zeros(3), torch.ones(3)).stride() == x.stride()
        assert eaves.add(x.contiguous(), x).is_contiguous()

    def test_empty(self):
        same(eaves.sum(torch.empty(0)), 0)
        same(eaves.mean(torch.empty(0)), NAN)
        assert eaves.max(torch.empty(0, 3), 1).indices.shape == (0,)
        with pytest.raises(ValueError, match=r"max: x: expected at least one element.*\[0\]"):
            eaves.max(torch.empty(0), 0)

    def test_exact_alias(self):
        elementwise(lambda x: eaves.add(x, x, out=x), [[1, 2]], [2, 4], F32)

    @pytest.mark.parametrize(
        "views",
        [
            lambda x: (x[1:], x[:-1]),
            lambda x: (x[2::2], x[:-2:2]),
            lambda x: (x.view(4, 4), x.view(4, 4).T),
            lambda x: (x, x[:1]),
        ],
    )
    def test_partial_overlap_is_refused(self, views):
        x = torch.ones(16)
        out, other = views(x)
        with pytest.raises(ValueError, match=r"add: out: expected other itself.*partial overlap"):
            eaves.add(out, other, out=out)
        same(x, 1)

    def test_interleaved_views_do_not_overlap(self):
        x = torch.ones(500, 8)
        eaves.add(x[:, ::2], x[:, 1::2], out=x[:, ::2])
        eaves.mul(x[:, :4], 3, out=x[:, 4:])
        same(x, [2, 1, 2, 1, 6, 3, 6, 3])

    def test_an_output_must_not_repeat_elements(self):
        with pytest.raises(ValueError, match="relu: out: expected strides"):
            eaves.relu(torch.ones(3, 2), out=torch.zeros(2).expand(3, 2))


class TestValues:
    @floats
    def test_nan_survives(self, dtype):
        for function in (eaves.relu, eaves.relu6, lambda x: eaves.clamp(x, 0, 1)):
            elementwise(function, [[NAN, 1]], [NAN, 1], dtype)
        for function in (eaves.minimum, eaves.maximum, eaves.clamp):
            elementwise(function, [[NAN, 1, 1], [1, NAN, 1]], [NAN, NAN, 1], dtype)
        elementwise(lambda x: eaves.clamp(x, max=NAN), [[1]], [NAN], dtype)
        elementwise(lambda x: eaves.where(x == 7, x, 2), [[NAN, 7]], [2, 7], dtype)
        for position in (0, 16, 70_000):
            x = torch.zeros(70_001, dtype=dtype).index_fill(0, tensor(position), NAN)
            same(torch.stack([eaves.amax(x), eaves.amin(x), eaves.sum(x)]), NAN)

    def test_any_nan_stays_nan_in_bfloat16(self):
        nans = tensor([0x7F800001, 0x7FFFFFFF, -1, -0x7FFFFF], dtype=torch.int32).view(F32)
        ones = torch.ones(64, dtype=BF16)
        same(eaves.cast(nans.repeat(20), BF16), NAN)
        same(eaves.rms_norm(ones, nans.repeat(16)), NAN)
        for nan in nans:
            same(eaves.masked_fill(ones, ones > 0, nan), NAN)

    @floats
    def test_softmax_with_infinities(self, dtype):
        same(eaves.softmax(tensor([-INF, 1000, 1000], dtype=dtype), 0), [0, 0.5, 0.5])
        late = tensor([-INF] * 9000 + [1000, 1000], dtype=dtype).repeat(9, 1)
        same(eaves.softmax(late, 1), [0] * 9000 + [0.5, 0.5])
        rowwise(lambda x: eaves.softmax(x, 1), [-INF], [NAN], dtype)
        rowwise(lambda x: eaves.softmax(x, 1), [1, NAN], [NAN, NAN], dtype)
        for length in (3, 100, 70_001):
            values, indices = eaves.max(torch.full((length,), -INF, dtype=dtype), 0)
            assert (values, indices) == (-INF, 0)

    @floats
    def test_signed_zero(self, dtype):
        elementwise(eaves.rsqrt, [[-0.0, 0]], [-INF, INF], dtype)
        for name in [
            "relu",
            "relu6",
            "sqrt",
            "tanh",
            "sin",
            "erf",
            "expm1",
            "log1p",
            "silu",
            "gelu",
        ]:
            elementwise(getattr(eaves, name), [[-0.0, 0]], [-0.0, 0], dtype)
        elementwise(eaves.maximum, [[-0.0, 0], [0, -0.0]], [-0.0, 0], dtype)
        elementwise(lambda x: eaves.add(x, -0.0), [[-0.0]], [-0.0], dtype)
        rowwise(lambda x: eaves.rms_norm(x), [-0.0, 0], [-0.0, 0], dtype)
        assert eaves.argmax(tensor([-0.0, 0], dtype=dtype)) == 0

    @floats
    def test_first_tie_and_first_nan(self, dtype):
        for copies in (1, 9, 100, 30_000):
            for row, index in (([3, 7, 7], 1), ([9, 8, -NAN, NAN], 2)):
                x = tensor(row, dtype=dtype).repeat(5, copies)
                same(eaves.argmax(x, 1), index)
                same(eaves.argmin(-x.T.contiguous(), 0), index)

    @wide_range
    def test_saturation(self, dtype):
        def tanh_gelu(x):
            return eaves.gelu(x, approximate="tanh")

        elementwise(eaves.softplus, [[200, -200, INF]], [200, 0, INF], dtype)
        elementwise(lambda x: eaves.softplus(x, threshold=INF), [[200]], [200], dtype)
        for function in (eaves.silu, eaves.gelu, tanh_gelu):
            elementwise(function, [[-200, 30, -INF, INF]], [-0.0, 30, -0.0, INF], dtype)
            extremes = [[1e20, -1e20, INF, -INF]]
            elementwise(lambda x, f=function: slope(f)(x).abs(), extremes, [1, 0, 1, 0], dtype)
        for function in (eaves.sigmoid, eaves.tanh):
            elementwise(slope(function), [[1e20, -1e20, INF, -INF]], [0, 0, 0, 0], dtype)

    @wide_range
    def test_norms_of_huge_rows(self, dtype):
        for size in (1e18, 1e30, 3e38):
            rowwise(eaves.rms_norm, [size, -size], [1, -1], dtype, 1e-6)
            rowwise(lambda x: eaves.layer_norm(x, x.shape[1]), [size, -size], [1, -1], dtype, 1e-6)
        same(eaves.normalize(tensor([[0, 1e30]], dtype=dtype)), [0, 1], 1e-6)

    @pytest.mark.parametrize("length", [5, 100])
    def test_huge_rows_among_others(self, length):
        x, w, g = torch.randn(90, length), torch.randn(length), torch.randn(90, length)
        scale = torch.ones(90, 1).index_fill(0, tensor([0, 17, 18, 89]), 2.0**100)
        dx, dw = eaves.vjp(eaves.rms_norm, g, ["x", "w"], x * scale, w, 0)
        expected = eaves.vjp(eaves.rms_norm, g, ["x", "w"], x, w, 0)
        torch.testing.assert_close((dx * scale, dw), expected)

    def test_accumulators_are_wide(self):
        ones = torch.ones(1000, 40, dtype=BF16)
        same(eaves.sum(ones, 0), 1000)
        same(eaves.sum(ones.T.contiguous(), 1), 1000)
        same(eaves.vjp(eaves.mul, ones, ["other"], ones, ones[0])[0], 1000)
        x, w = torch.randn(4096, 64).to(BF16), torch.ones(64, dtype=BF16)
        same(eaves.vjp(eaves.layer_norm, torch.ones_like(x), ["bias"], x, 64, w, w)[0], 4096)

    def test_long_sums_do_not_drift(self):
        x = torch.full((2**24,), 0.1)
        same(eaves.vector_norm(x), 409.6, 1e-6)
        same(eaves.mean(x), 0.1, 1e-6)
        same(eaves.mean(x.view(-1, 4), 0), 0.1, 1e-6)
        same(eaves.normalize(x, dim=0), 2**-12, 2e-6)

    def test_variance_is_centred(self):
        y, mean, rstd = eaves.layer_norm_with_stats(tensor([10000.0, 10001, 10002]), 3, eps=0)
        same(torch.cat([mean, rstd**-2 * 3 / 2]), [10001, 1], 1e-6)
        torch.testing.assert_close(y, tensor([-1.0, 0, 1]) * 1.5**0.5)
        for length in (7, 72, 1152):
            flat = torch.full((20, length), 1000.1)
            assert eaves.layer_norm(flat, length, eps=1e-6).abs().max() < 1e-6

    def test_bfloat16_rounding(self):
        given = [1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, 2**-133, 3 * 2**-134, NAN]
        rounded = [1, 1.015625, INF, 2**-133, 2**-132, NAN]
        elementwise(lambda x: eaves.cast(x, BF16), [given], rounded, F32)
        elementwise(
            eaves.add, [[1, 1, 2**-133], [2**-8, 3 * 2**-8, 2**-133]], [1, 1.015625, 2**-132], BF16
        )

    def test_rounding_happens_once(self):
        elementwise(lambda x: eaves.add(x, 0.00391), [[1]], [1.0078125], BF16)
        elementwise(
            lambda x: eaves.cast(x, BF16), [[1 + 2**-8 + 2**-40]], [1.0078125], torch.float64
        )
        elementwise(
            lambda x: eaves.cast(x, torch.half),
            [[1 + 2**-11 + 2**-40]],
            [1 + 2**-10],
            torch.float64,
        )
        elementwise(
            lambda x: eaves.cast(x, BF16), [[2**60 + 2**52 + 1]], [2.0**60 + 2**53], torch.int64
        )
        small = torch.full((64,), 2**-10, dtype=BF16)
        same(eaves.rms_norm(torch.ones(64), small, 0, offset=1), 1 + 2**-10)

    def test_integers_stay_exact(self):
        big = tensor([2**62 + 1, 2**62], dtype=torch.int64)
        same(eaves.add(big, 2), big + 2)
        assert eaves.argmin(big) == 1
        assert eaves.amax(tensor([2**24, 2**24 + 1], dtype=torch.int32)).item() == 2**24 + 1
        total = eaves.sum(tensor([2**31 - 1, 1], dtype=torch.int32))
        assert (total.dtype, total.item()) == (torch.int64, 2**31)
        same(eaves.pow(tensor([3, -1, 2, 1]), tensor([39, -3, -1, -5])), [3**39, -1, 0, 1])

    def test_large_angles(self):
        angles = [1e5, 131073.0, 2.0**40, -(2.0**127)]
        elementwise(eaves.sin, [angles], [math.sin(a) for a in angles], F32, 2e-7)
        elementwise(eaves.cos, [[0, *angles]], [1, *map(math.cos, angles)], F32, 2e-7)

    def test_where_eps_goes(self):
        rowwise(lambda x: eaves.rms_norm(x, eps=1e-6), [0.001, 0.001], [0.7071] * 2, F32, 1e-4)
        x = tensor([[1e-3]])
        same(eaves.normalize(x, eps=1e-6), 1, 1e-6)
        same(eaves.l2norm(x, eps=1e-6), 0.7071, 1e-4)

    @floats
    def test_special_powers(self, dtype):
        values = tensor([0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, INF, -INF, NAN], dtype=dtype)
        x, y = torch.cartesian_prod(values, values).T
        same(eaves.pow(x, y), torch.pow(x.double(), y.double()), 2 * torch.finfo(dtype).eps)


class TestDerivativesAndRuntime:
    def test_tangents_are_not_silently_zero(self):
        elementwise(slope(eaves.silu), [[0]], [0.5], F32)
        elementwise(slope(eaves.softplus), [[0]], [0.5], F32)

    def test_nested_derivatives_are_right_or_raise(self):
        x, one = tensor([1.0, 2, 4], requires_grad=True), tensor([1.0, 0, 0])

        def tangent(x):
            return torch.func.jvp(lambda v: eaves.layer_norm(v, 3), (x,), (one,))[1]

        nested = torch.func.jvp(tangent, (x,), (one,))[1]
        assert nested.tolist() == pytest.approx([0.196, -0.180, -0.016], abs=1e-3)
        assert torch.autograd.grad(tangent(x)[0], x)[0][0] == pytest.approx(0.196, abs=1e-3)
        with pytest.raises(NotImplementedError, match="only its first result has a backward"):
            eaves.vjp(eaves.rms_norm_with_stats, (one, one[:1]), ["x"], x.detach())

    def test_a_constant_has_no_tangent_to_multiply_infinity(self):
        x, ones = torch.full((40,), INF), torch.ones(40)
        same(eaves.jvp(eaves.mul, {"x": ones}, x, 2 * ones)[1], 2)
        same(eaves.jvp(eaves.pow, {"x": ones}, -ones, 4 * ones)[1], -4)
        same(eaves.jvp(eaves.rms_norm, {"bias": ones}, ones, x, bias=ones)[1], 1)

    def test_gradient_routing(self):
        x, one = tensor([2.0, 2]), tensor(1.0)
        same(eaves.vjp(eaves.amax, one, ["x"], x)[0], [0.5, 0.5])
        same(eaves.vjp(eaves.max, (one, None), ["x"], x, 0)[0], [1, 0])
        same(torch.stack(eaves.vjp(eaves.maximum, x, ["x", "other"], x, x)), 1)
        elementwise(slope(eaves.relu), [[0, 1, NAN]], [0, 1, 1], F32)
        elementwise(slope(eaves.relu6), [[0, 1, 6]], [0, 1, 0], F32)
        same(eaves.vjp(eaves.vector_norm, one, ["x"], torch.zeros(2))[0], 0)
        same(eaves.vjp(eaves.normalize, x, ["x"], torch.zeros(2), dim=0)[0], 2e12, 1e-6)

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    @pytest.mark.cpu_only
    def test_threads_work_after_fork(self, threads):
        threads(2)
        x = torch.ones(2**20)
        assert eaves.sum(x) == 2**20
        child = os.fork()
        if child == 0:
            signal.alarm(20)
            os._exit(0 if eaves.sum(x).item() == 2**20 else 1)
        assert os.waitpid(child, 0)[1] == 0
        assert eaves.sum(x) == 2**20

    def test_calls_from_many_threads(self):
        inputs = [torch.randn(300, 300 + i) for i in range(6)]

        def work(x):
            return [eaves.sum(eaves.softmax(eaves.gelu(x), 1), 0) for _ in range(5)]

        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(work, inputs))
        torch.testing.assert_close(found, list(map(work, inputs)), rtol=0, atol=0)

    def test_floating_point_modes_are_left_alone(self):
        libm = ctypes.CDLL(ctypes.util.find_library("m"))
        smallest, rounding = 5e-324, libm.fegetround()
        for flushing in (True, False):
            torch.set_flush_denormal(flushing)
            eaves.softmax(eaves.exp(torch.randn(8, 40).to(BF16)), 1)
            assert (smallest * 2 == 0) == flushing
        assert libm.fegetround() == rounding
