"""Known ways to go wrong in layout, indexing, order, windows and random numbers."""

import math

import eaves
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eaves.spec.random import philox
from torch import tensor

pytestmark = [pytest.mark.kernels, pytest.mark.portable]

NAN, INF = math.nan, math.inf
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32]
INTEGERS += [torch.int64, torch.uint64]
EVERY_DTYPE = [torch.bool, *INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.float64]


def same(got, expected):
    expected = torch.as_tensor(expected, dtype=got.dtype)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16], ids=str)
@pytest.mark.parametrize("length", [1, 4, 7, 32, 33])
def test_many_short_lines_with_ties_and_nans(dtype, length):
    choices = tensor([-1.0, -0.0, 0, 2, *([NAN, INF, -INF] if dtype.is_floating_point else [])])
    picks = torch.randint(len(choices), (3, 21, length), generator=torch.Generator().manual_seed(0))
    for x, dim in (choices[picks].to(dtype), 2), (choices[picks.mT.contiguous()].to(dtype), 1):
        for descending in False, True:
            values, indices = x.sort(dim=dim, stable=True, descending=descending)
            same(eaves.sort(x, dim, descending).values, values)
            same(eaves.argsort(x, dim, descending), indices)
            same(eaves.topk(x, 1, dim, descending).indices, indices.narrow(dim, 0, 1))
        middle = eaves.median(x, dim, True)
        same(middle.values, x.median(dim, True).values)
        same(middle.values, x.gather(dim, middle.indices))


@pytest.mark.parametrize("dtype", EVERY_DTYPE[1:], ids=str)
def test_moves_keep_every_bit(dtype):
    raw = torch.randint(256, (3, 67, 130, dtype.itemsize), dtype=torch.uint8)
    x, index = raw.view(dtype)[..., 0], tensor([66, 0, 3])
    for ours, theirs in [
        (eaves.permute(x, [0, 2, 1]), raw.permute(0, 2, 1, 3)),
        (eaves.cat([x, x], -1), torch.cat([raw, raw], 2)),
        (eaves.index_select(x, 1, index), raw[:, index]),
        (eaves.repeat_interleave(x, 2, 2), raw.repeat_interleave(2, 2)),
    ]:
        assert torch.equal(ours[..., None].view(torch.uint8), theirs)


@pytest.mark.cpu_only
def test_negative_strides():
    import ml_dtypes

    x = np.arange(40 * 70 * 3).reshape(40, 70, 3).astype(ml_dtypes.bfloat16)[::-1, ::-1]
    assert np.array_equal(eaves.permute(x, [1, 0, 2]), x.transpose(1, 0, 2))
    assert np.array_equal(eaves.index_select(x, 1, np.arange(9)[::-2]), x[:, 8::-2])
    assert np.array_equal(
        eaves.pad(x, [0, 0, 2, 1], "reflect"), np.pad(x, [(0, 0), (2, 1), (0, 0)], "reflect")
    )
    wide = x.astype(np.float64)
    assert np.array_equal(eaves.sort(x, 0).values, np.sort(wide, 0))
    flipped = wide[::-1, ::-1, 0]
    assert np.array_equal(eaves.linear(flipped, flipped), flipped @ flipped.T)


def test_offsets_past_32_bits():
    """The untouched pages of the base cost no memory."""
    base = torch.empty(2**32 + 4096, dtype=torch.uint8)
    x = base.as_strided((3, 40), (2**31, 1))
    rows = torch.arange(120, dtype=torch.uint8).view(3, 40)
    eaves.copy(x, rows)
    same(base[2**32 : 2**32 + 40], rows[2])
    same(eaves.contiguous(x.T), rows.T)
    same(eaves.index_select(x, 0, tensor([2, 1])), rows[[2, 1]])
    same(eaves.gather(base, 0, tensor([2**32 + 1, 2**31])), [81, 40])
    same(eaves.cumsum(x, 0), rows.cumsum(0))
    same(eaves.sort(x, 0, True).values, rows.flip(0))
    same(eaves.max_pool(x[None, None], 2), F.max_pool2d(rows[None, None].float(), 2))
    eaves.index_put_tile(base, tensor([-1, 2**31 + 2]), tensor([7, 9], dtype=torch.uint8), 0)
    assert (base[-1], x[1, 2]) == (7, 9)


@pytest.mark.cpu_only
def test_results_of_more_than_2_to_the_31_elements():
    row = torch.arange(251, dtype=torch.uint8)
    count = 2**31 // 251 + 2
    for make in (
        lambda: eaves.repeat(row, [count, 1]),
        lambda: eaves.embedding(torch.zeros(1, dtype=torch.uint8).expand(count), row[None]),
    ):
        y = make()
        assert y.numel() > 2**31
        for part in (y[-3:], y[::9973]):
            same(part, row.expand_as(part))
        del y


@pytest.mark.parametrize("bad", [3, -1, 2**32, 2**32 + 1, -(2**63)])
@pytest.mark.cpu_only
def test_a_bad_index_raises_and_writes_nothing(bad):
    weight, index = torch.ones(3, 40), torch.zeros(5000, dtype=torch.int64)
    index[-1] = bad
    out, wide = torch.zeros(5000, 40), index[:, None].repeat(1, 40)
    for call in (
        lambda: eaves.embedding(index, weight),
        lambda: eaves.embedding(index, weight, out=out),
        lambda: eaves.index_select(weight, 0, index, out=out),
        lambda: eaves.index_select(weight[:, :0], 0, index),
        lambda: eaves.gather(weight, 0, wide),
        lambda: eaves.gather_tile(weight, wide, 0, out=out),
        lambda: eaves.index_add(weight, 0, index, out + 1, out=weight),
        lambda: eaves.scatter_add(weight, 0, wide, out + 1, out=weight),
        lambda: eaves.vjp(eaves.embedding, out, ["weight"], index, weight),
    ):
        with pytest.raises(IndexError, match=f"expected values from 0 to 2, got {bad}"):
            call()
    assert not out.any() and (weight == 1).all()


@pytest.mark.parametrize("index_dtype", INTEGERS, ids=str)
@pytest.mark.cpu_only
def test_index_put_tile(index_dtype):
    def put(index, value, dim=0, offset=None):
        return eaves.index_put_tile(
            dst, tensor(index, dtype=index_dtype), tensor(value), dim, offset
        )

    dst = torch.zeros(4, 2, dtype=torch.int64)
    assert put([2, 0], [[1, 2], [3, 4]]) is dst
    same(dst, [[3, 4], [0, 0], [1, 2], [0, 0]])
    same(put([1, 1], [[5, 6], [7, 8]], 0, [99, 1]), [[3, 4], [0, 7], [1, 2], [0, 0]])
    same(put([0], [[9], [8], [6]], 1, [2, 0]), [[3, 4], [0, 7], [9, 2], [8, 0]])
    before = dst.clone()
    for offset in (None, [0, 5]):
        with pytest.raises(IndexError, match="index_put_tile: index: expected values from -4 to 3"):
            put([0, 4], [[1, 1], [1, 1]], 0, offset)
    if index_dtype == torch.uint64:
        with pytest.raises(IndexError):
            put([2**64 - 1], [[1, 1]])
    same(dst, before)
    if index_dtype.is_signed:
        same(put([-1], [[5, 5]])[3], [5, 5])


def test_the_last_duplicate_wins_on_any_thread(threads):
    threads(4)
    index, value = torch.arange(20_000) % 7, torch.arange(20_000.0)[:, None].expand(-1, 50)
    dst = eaves.index_put_tile(torch.zeros(7, 50), index, value.contiguous(), 0)
    same(dst[index[-7:]], value[-7:])


def test_a_boundary_gives_other():
    src, index = tensor([[1.0, 2], [3, 4], [5, 6]]), tensor([[0, 2], [-1, 1], [2**40, 0]])
    same(eaves.gather_tile(src, index, 0, 2, -7), [[1, -7], [-7, 4], [-7, 2]])
    same(eaves.gather_tile(src, index[:1], 0, 3, 9, [0, 1]), [[2, 9]])
    same(eaves.index_select(src, 0, index[:, 0], 3, INF), [[1, 2], [INF, INF], [INF, INF]])


@pytest.mark.cpu_only
def test_masked_scatter_counts_in_logical_order():
    target, everywhere = torch.zeros(2, 2).T, torch.ones(2, 2, dtype=torch.bool)
    eaves.masked_scatter(target, everywhere, tensor([1.0, 2, 3, 4]), out=target)
    same(target, [[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="source: expected an element for each of the 4"):
        eaves.masked_scatter(target, everywhere[:, :1], torch.zeros(3), out=target)
    same(target, [[1, 2], [3, 4]])


def test_16_bit_accumulators_do_not_stall():
    ones, zeros = torch.ones(1000, 40, dtype=torch.bfloat16), torch.zeros(1000, dtype=torch.int64)
    base = torch.zeros(2, 40, dtype=torch.bfloat16)
    same(eaves.vjp(eaves.embedding, ones, ["weight"], zeros, base)[0][0], [1000] * 40)
    same(eaves.index_add(base[0], 0, zeros, ones[:, 0])[0], 1000)
    same(eaves.scatter_add(base, 0, zeros[:, None].repeat(1, 40), ones)[0], [1000] * 40)
    same(eaves.cumsum(ones, 0)[-1], [1000] * 40)
    same(eaves.vjp(eaves.repeat, ones, ["x"], ones[:1], [1000, 1])[0], [[1000] * 40])
    same(eaves.vjp(eaves.pad, ones, ["x"], ones[:, :1], [39, 0], "replicate")[0], ones[:, :1] * 40)
    tenths = torch.full((2**20, 16), 0.1)
    total = eaves.index_add(tenths[:1] * 0, 0, zeros[:1].expand(2**20), tenths)
    torch.testing.assert_close(total, torch.full((1, 16), 104857.6), rtol=1e-6, atol=0)


def test_gradient_routing():
    weight, index = torch.ones(3, 2, requires_grad=True), tensor([1, 1, 2])
    eaves.embedding(index, weight, 2).backward(tensor([[1.0, 1], [2, 2], [NAN, NAN]]))
    same(weight.grad, [[0, 0], [3, 3], [0, 0]])
    same(eaves.vjp(eaves.median, tensor(1.0), ["x"], tensor([2.0, 2, 5]))[0], [0.5, 0.5, 0])
    same(eaves.vjp(eaves.std, tensor(1.0), ["x"], tensor([2.0, 2]))[0], [0, 0])


def test_long_lists():
    parts = [torch.full((i % 3, 5), float(i), requires_grad=True) for i in range(300)]
    y = eaves.cat(parts)
    same(y.detach(), torch.cat(parts).detach())
    gradients = torch.autograd.grad(y, parts, y.detach())
    assert all(map(torch.equal, gradients, parts))
    (listed,) = eaves.vjp(eaves.cat, y.detach(), ["tensors"], parts)
    assert len(listed) == 300 and all(map(torch.equal, listed, parts))


def test_order_of_nan_zeros_and_ties():
    same(eaves.sort(tensor([2, NAN, 1])).values, [1, 2, NAN])
    for copies in (1, 40, 900):
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            x = tensor([2, -NAN, 0.0, INF, -0.0, NAN, 2, -INF], dtype=dtype).repeat(copies)
            for descending in (False, True):
                expected = x.argsort(stable=True, descending=descending)
                same(eaves.argsort(x, -1, descending), expected)
                same(eaves.topk(x, 5, -1, descending).indices, expected[:5])
            assert eaves.median(x, 0).indices == 1
            assert all(y.isnan() for y in (eaves.median(x), eaves.quantile(x, 0.0), eaves.std(x)))


def test_conventions():
    x = tensor([1.0, 2, 3, 4])
    assert (eaves.median(x), eaves.quantile(x, 0.5)) == (2, 2.5)
    assert eaves.quantile(tensor([1, INF, INF]), 0.5) == INF
    assert eaves.quantile(tensor([1, INF, INF]), 0.75) == INF
    assert eaves.var(tensor([10000.0, 10001, 10002])) == 1
    assert eaves.std(torch.full((1000,), 0.1)) == 0
    assert eaves.std(tensor([3e30, -3e30]), unbiased=False) == tensor(3e30)
    same(eaves.cumsum(tensor([2**31 - 1, 1], dtype=torch.int32), 0), [2**31 - 1, 2**31])
    same(eaves.cumsum(tensor([2**62, 1]), 0), [2**62, 2**62 + 1])
    line = torch.arange(5.0)[None, None]
    same(eaves.interpolate(line, 3), [[[0, 1, 3]]])
    same(eaves.interpolate(line, 3, mode="nearest-exact"), [[[0, 2, 4]]])


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_extrema_of_every_dtype(dtype):
    low, high = (0, 1) if dtype == torch.bool else (-INF, INF)
    if dtype in INTEGERS:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    for length in (4, 77, 3000):
        x = tensor([[low] * (length - 2) + [high] * 2, [high] * (length - 1) + [low]], dtype=dtype)
        for index_dtype in (torch.int32, torch.int64):
            values, indices = eaves.max(x, 1, True, index_dtype=index_dtype)
            assert (values.tolist(), indices.tolist()) == ([[high]] * 2, [[length - 2], [0]])
            assert (values.dtype, indices.dtype) == (dtype, index_dtype)
            assert eaves.argmin(x, 1, index_dtype=index_dtype).tolist() == [0, length - 1]
        assert eaves.min(x, 0).values.tolist() == [low] * (length - 2) + [high, low]
        assert eaves.argmax(x) == length - 2
        many = eaves.repeat(x, [20, 1])
        assert eaves.max(many, 1).indices.tolist() == [length - 2, 0] * 20
        assert eaves.min(many, 1).values.tolist() == [low] * 40
        assert eaves.argmin(many, 1, index_dtype=torch.int32).tolist() == [0, length - 1] * 20


@pytest.mark.parametrize("dtype", EVERY_DTYPE[1:8] + EVERY_DTYPE[9:], ids=str)
def test_max_pool_never_takes_its_padding(dtype):
    low = torch.iinfo(dtype).min if dtype in INTEGERS else -3
    high = torch.iinfo(dtype).max if dtype in INTEGERS else NAN
    x = tensor([[[[low + 2, low + 1, low] * 13 + [high, low]]]], dtype=dtype)
    expected = [low + 2, low + 1, *[low + 2, low + 2, low + 1] * 6, high]
    same(eaves.max_pool(x, [1, 2], pads=[0, 0, 1, 1]).flatten(), expected)
    channels_last = x.view(1, 1, -1, 1).expand(1, 1, -1, 20)
    same(
        eaves.max_pool(channels_last, [1, 2], pads=[0, 0, 1, 1], data_format="NHWC")[0, 0, :, 19],
        expected,
    )


def test_resizing_keeps_infinities_to_themselves():
    x = tensor([[[[1, INF, -0.0] * 11]]])
    y = eaves.interpolate(x, scale_factor=2.0)
    assert torch.equal(y.view(torch.int32), F.interpolate(x, scale_factor=2.0).view(torch.int32))


def test_philox_matches_its_published_vectors():
    def words(counter, seed):
        return [int(word) for word in philox([np.uint64(c) for c in counter], seed)]

    assert words([0] * 4, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert words([0xFFFFFFFF] * 4, 2**64 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    assert eaves.rand_like(torch.empty(1), seed=0) == (0x6627E8D5 >> 8) / 2**24


def test_random_bounds_streams_and_moments():
    like = torch.empty(1000, 1000)
    uniform = eaves.rand_like(like, dtype=torch.bfloat16, seed=3)
    assert (uniform.min(), uniform.max()) == (0, 0.99609375)
    normal = eaves.randn_like(like, seed=3).double()
    ranks = torch.special.ndtr(normal.flatten().sort().values)
    assert (ranks - torch.linspace(0, 1, 10**6)).abs().max() < 0.002
    for lag in (1, 16, 32, 64, 1000):
        a, b = normal.flatten()[lag:], normal.flatten()[:-lag]
        assert abs((a * b).mean()) < 0.005 and abs((a * a * b * b).mean() - 1) < 0.02
    same(eaves.randn_like(like.T, seed=3), normal)

    torch.manual_seed(1)
    first, second = eaves.rand_like(like), eaves.rand_like(like)
    torch.manual_seed(1)
    assert torch.equal(eaves.rand_like(like), first) and not torch.equal(first, second)
    assert not eaves.randn_like(torch.ones(3, requires_grad=True)).requires_grad


@pytest.mark.cpu_only
def test_numpy_gets_a_new_seed_each_time():
    assert not np.array_equal(eaves.rand_like(np.empty(9)), eaves.rand_like(np.empty(9)))


X, INDEX = torch.ones(2, 3), tensor([0, 1])
IMAGE = torch.ones(1, 4, 2, 3)
BAD_CALLS = {
    "cat: expected a list of at least one array": lambda: eaves.cat([]),
    "cat: tensors: expected a list of arrays, got Tensor": lambda: eaves.cat(X),
    "cat: tensors: expected a tensor, got a number": lambda: eaves.cat([X, 1.0]),
    "cat: tensors: expected shape [2, 3] but for axis 0": lambda: eaves.cat([X, X.T]),
    "stack: tensors: expected shape [2, 3]": lambda: eaves.stack([X, X[0]]),
    "repeat: repeats: expected counts of zero or more": lambda: eaves.repeat(X, [1, -1]),
    "repeats: expected a result of fewer than 2^59": lambda: eaves.repeat(X, [1, 2**62]),
    "repeats: expected counts of zero or more, got -1": lambda: eaves.repeat_interleave(
        X, INDEX - 1, 0
    ),
    "the sum of the repeats, 1, got 5": lambda: eaves.repeat_interleave(X, INDEX, 0, output_size=5),
    "permute: dims: expected each axis once": lambda: eaves.permute(X, [0, 0]),
    "copy: dst: expected src itself": lambda: eaves.copy(X[:, 1:], X[:, :2]),
    "copy: dst: expected strides that give each": lambda: eaves.copy(X[0].expand(2, 3), X),
    "copy: dst: expected a writable array": lambda: eaves.copy(np.broadcast_to(0.0, 1), 1),
    "copy: it works in place": lambda: eaves.copy(X, X.clone().requires_grad_()),
    "channels that the factor's square divides": lambda: eaves.pixel_shuffle(IMAGE, 3),
    "sides that the factor divides": lambda: eaves.pixel_unshuffle(IMAGE, 2),
    "widths under the axis's size, 2, got 2": lambda: eaves.pad(IMAGE, [2] * 4, "reflect"),
    "pad: pad: expected crops within": lambda: eaves.pad(X, [-2, -2]),
    "pad: pad: expected a result of fewer": lambda: eaves.pad(X, [2**63 - 1] * 2),
    "value: expected a value that int8 holds": lambda: eaves.pad(X.char(), [1, 1], value=300),
    "embedding: indices: expected an integer dtype": lambda: eaves.embedding(X, X),
    "padding_idx: expected one of 2 rows": lambda: eaves.embedding(INDEX, X, 2),
    "boundary: expected 0 to the axis's size, 2": lambda: eaves.index_select(X, 0, INDEX, 3),
    "gather: index: expected a shape within x's": lambda: eaves.gather(X, 1, X.T.long()),
    "value: expected float32, got int64": lambda: eaves.index_put_tile(X, INDEX, X.long(), 0),
    "dst: expected memory apart from index and value": lambda: eaves.index_put_tile(X, INDEX, X, 0),
    "topk: k: expected 0 to 3, got 4": lambda: eaves.topk(X, 4),
    "quantile: q: expected 0 to 1, got nan": lambda: eaves.quantile(X, NAN),
    "index_dtype: expected int64, or int32": lambda: eaves.argmax(
        X[0, 0].expand(2**31 + 1), index_dtype=torch.int32
    ),
    "rand_like: x: expected a floating dtype": lambda: eaves.rand_like(INDEX),
    "size or scale_factor: expected one of them": lambda: eaves.interpolate(IMAGE),
    "scale_factor: expected sides of 1 to 2^31": lambda: eaves.interpolate(IMAGE, None, NAN),
    "bicubic or bilinear for this rank": lambda: eaves.interpolate(IMAGE, 2, mode="linear"),
    "table: expected shape [S * S, D]": lambda: eaves.interpolate_pos_embed(X, 2, 2),
    "ksize: expected a window that fits in 2": lambda: eaves.max_pool(IMAGE, 3),
    "strides: expected one or two positive sizes": lambda: eaves.max_pool(IMAGE, 2, 0),
    "pads: expected zero or more, and less than": lambda: eaves.max_pool(IMAGE, 2, pads=[2] * 4),
    "rope: cos: expected an even width": lambda: eaves.rope(X, X, X),
    "linear_attention: v: expected shape [2, 3]": lambda: eaves.linear_attention(X, X, X[:, :2]),
    "mask: expected a shape that broadcasts to [2, 3]": lambda: eaves.masked_mse_loss(X, X, INDEX),
    "ada_layer_norm: scale: expected a shape that": lambda: eaves.ada_layer_norm(X, X.T, X),
    "w_down: expected shape [out, 2], got [2, 3]": lambda: eaves.swiglu_ffn(X, X, X, X),
}


@pytest.mark.parametrize("message", BAD_CALLS)
@pytest.mark.cpu_only
def test_bad_input_is_explained(message):
    with pytest.raises((ValueError, TypeError, IndexError)) as raised:
        BAD_CALLS[message]()
    assert message in str(raised.value)
    assert (X == 1).all()
