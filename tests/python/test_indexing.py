"""Gathers and scatters: known values, duplicates, updates in place, and bad input."""

import ctypes
import mmap

import eaves
import pytest
import torch
import torch.nn.functional as F
from support import drawn
from torch import tensor
from torch.testing import assert_close

pytestmark = pytest.mark.portable

INF, NAN = float("inf"), float("nan")
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


def gradients(f, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = f(*leaves)
    return y, *torch.autograd.grad(y, leaves, drawn(*y.shape, seed=9).to(y.dtype))


def test_the_last_duplicate_wins_and_alone_gets_a_gradient():
    src = tensor([1.0, 2, 3], requires_grad=True)
    y = eaves.scatter(torch.zeros(3), 0, tensor([1, 0, 1]), src)
    assert y.tolist() == [2, 3, 0]
    assert torch.autograd.grad(y, src, tensor([10.0, 20, 30]))[0].tolist() == [0, 10, 20]


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(
    ("length", "count", "repeats"),
    [(5, 200, False), (5, 200, True), (900, 20, False), (900, 20, True)],
)
def test_reductions_in_place(reduce, include_self, length, count, repeats):
    """Many indices and few, for single elements and for rows."""
    x, src = drawn(length, 9), 1 + drawn(count, 9, seed=1) / 8
    index = drawn(count, 1 if repeats else 9, high=min(length, 12)) * max(length // 12, 1)
    arguments = 0, index.expand(count, 9), src, reduce
    expected = gradients(
        lambda x, s: x.scatter_reduce(*arguments[:2], s, reduce, include_self=include_self), x, src
    )
    found = gradients(
        lambda x, s: eaves.scatter_reduce(x, *arguments[:2], s, reduce, include_self=include_self),
        x,
        src,
    )
    assert_close(found, expected)
    eaves.scatter_reduce(x, *arguments, include_self=include_self, out=x)
    assert torch.equal(x, found[0])


@pytest.mark.cpu_only
@pytest.mark.parametrize("width", [1, 16])
def test_an_update_in_place_touches_only_its_rows(width):
    """All of the table but its first page is out of reach."""
    index, ones = tensor([5, 2, 5]), torch.ones(3, width)
    memory = mmap.mmap(-1, 64 * mmap.PAGESIZE)
    x = torch.frombuffer(memory, dtype=torch.float32).view(-1, width)
    rest = ctypes.c_void_p(x.data_ptr() + mmap.PAGESIZE), ctypes.c_size_t(63 * mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(*rest, 0) == 0
    eaves.index_add(x, 0, index, ones, alpha=-2, out=x)
    eaves.scatter_nd(x, index[:, None] - 1, 3 * ones, "amax", out=x)
    eaves.index_put(x, [index + 1], ones.cumsum(0), out=x)
    eaves.index_fill(x, 0, tensor([0]), 7, out=x)
    eaves.scatter(x, 0, tensor([[7]]), 9, out=x)
    eaves.tensor_scatter(x[None], 8 * ones[None, :1], tensor([8]), out=x[None])
    assert x[:10, 0].tolist() == [7, 3, -2, 2, 3, -4, 3, 9, 8, 0]


@pytest.mark.cpu_only
@pytest.mark.parametrize("reduce", [None, "sum", "amin"])
def test_threads_share_one_long_line(reduce, threads):
    x, src, index = drawn(100_000).float(), drawn(150_000).float(), drawn(150_000, high=100_000)
    threads(1)
    expected = x.double().scatter_reduce(0, index, src.double(), reduce) if reduce else None
    expected = x.scatter(0, index, src) if expected is None else expected.float()
    for count in (1, 3):
        threads(count)
        assert torch.equal(eaves.scatter_nd(x, index[:, None], src, reduce), expected)


@pytest.mark.parametrize("width", [1, 40])
def test_extrema_keep_nan_and_infinity(width):
    src = tensor([1, NAN, 3, -INF, INF])[:, None].repeat(1, width)
    ids = tensor([0, 0, 0, 1, 2])
    for reduce in ("max", "min"):
        found = eaves.segment_reduce(src, reduce, indices=ids, num_segments=3)
        assert_close(found[:, -1], tensor([NAN, -INF, INF]), equal_nan=True)
    bags = eaves.embedding_bag(torch.arange(5), src, tensor([0, 3, 4]), mode="max")
    assert_close(bags[:, -1], tensor([NAN, -INF, INF]), equal_nan=True)


def test_ties_share_a_gradient_only_with_what_takes_part():
    x, src = tensor([2.0], requires_grad=True), tensor([2.0, 1, 2], requires_grad=True)
    for include_self, expected in ((True, [[2], [2, 0, 2]]), (False, [[0], [3, 0, 3]])):
        y = eaves.scatter_reduce(x, 0, tensor([0, 0, 0]), src, "amax", include_self=include_self)
        assert [g.tolist() for g in torch.autograd.grad(y, (x, src), tensor([6.0]))] == expected


def test_products_with_zeros_have_first_and_second_derivatives():
    x, index = tensor([2.0, 3, 0, -1]).double(), tensor([0, 0, 1, 1, 1, 2, 3])
    src = tensor([0.0, 5, 0, 0, -2, 4, 6]).double()

    def by_hand(x, s):
        return x * torch.stack([s[0] * s[1], s[2] * s[3] * s[4], s[5], s[6]])

    def ours(x, s):
        return eaves.scatter_reduce(x, 0, index, s, "prod")

    assert_close(gradients(ours, x, src), gradients(by_hand, x, src))
    hessian = torch.autograd.functional.hessian
    assert_close(*(hessian(lambda *a, f=f: f(*a).sum(), (x, src)) for f in (ours, by_hand)))


def test_sums_round_once():
    ones, zeros = torch.ones(1000, 1).bfloat16(), torch.zeros(1000, dtype=torch.int64)
    assert eaves.index_put(0 * ones[:1], [zeros], ones, True).item() == 1000
    assert eaves.segment_reduce(ones, "sum", lengths=tensor([1000])).item() == 1000
    table = ones[:1].clone().requires_grad_()
    assert eaves.embedding_bag(zeros[None], table, mode="sum").item() == 1000
    bags = eaves.embedding_bag(zeros[:, None], table)
    assert torch.autograd.grad(bags, table, ones)[0].item() == 1000


def test_integers_keep_every_bit_and_means_round_down():
    large = 2**62 + 1
    x, index = tensor([large, -3]), tensor([0, 1])
    assert eaves.scatter_reduce(x, 0, index, tensor([1, 0]), "amax").tolist() == [large, 0]
    assert eaves.scatter_reduce(x, 0, index, tensor([1, 0]), "mean").tolist() == [2**61 + 1, -2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int8])
def test_empty_segments(dtype):
    def empty(reduce, **options):
        x, ids = torch.ones(2, dtype=dtype), tensor([0, 0])
        return eaves.segment_reduce(x, reduce, indices=ids, num_segments=2, **options)[1].item()

    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    assert [empty(r, finite=True) for r in REDUCTIONS] == [0, 1, 0, limits.min, limits.max]
    assert [empty(r, initial=5) for r in REDUCTIONS] == [5] * 5
    if dtype.is_floating_point:
        assert str([empty(r) for r in REDUCTIONS]) == "[0.0, 1.0, nan, -inf, inf]"


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 2])
def test_bags_follow_pytorch(mode, padding):
    indices, offsets = tensor([2, 2, 0, 1, 0, 3, 2]), tensor([0, 0, 2, 3, 7])
    options = {"mode": mode, "padding_idx": padding}
    found, expected = (
        gradients(lambda w, f=f: f(indices, w, offsets, **options), drawn(4, 11))
        for f in (eaves.embedding_bag, F.embedding_bag)
    )
    assert_close(found, expected)


def test_gathers_with_batch_axes():
    x = torch.arange(8).view(2, 2, 2)
    assert eaves.gather_nd(x, tensor([[1], [0]]), 1).tolist() == [[2, 3], [4, 5]]
    assert eaves.gather_nd(x, tensor([[0, -1], [1, 0]])).tolist() == [[2, 3], [4, 5]]
    assert eaves.gather_slices(x, 2, tensor([-1, 0]), 1).tolist() == [[1, 3], [4, 6]]
    assert eaves.gather_slices(x, 1, tensor(1)).tolist() == [[2, 3], [6, 7]]


def test_caches():
    cache, new = torch.zeros(2, 3, 1), tensor([[1.0, 2], [3, 4]])[..., None]
    assert eaves.tensor_scatter(cache, new).flatten().tolist() == [1, 2, 0, 3, 4, 0]
    around = eaves.tensor_scatter(cache, new, tensor([2, 7]), mode="circular")
    assert around.flatten().tolist() == [2, 0, 1, 0, 3, 4]
    values = tensor([0.25, 0.75, -1e9, INF, NAN]).view(1, 1, 5)
    for dtype, expected in ((torch.int8, [2, 4, -128, 127, 0]), (torch.uint8, [2, 4, 0, 255, 0])):
        bytes_ = torch.ones(1, 2, 5, dtype=dtype)
        eaves.quantize_scatter(bytes_, values, tensor([1]), 0.5, 2, out=bytes_)
        assert bytes_.tolist() == [[[1] * 5, expected]]


def test_deformable_attention_at_centres_edges_and_beyond():
    value = tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1)
    places = tensor([[0.75, 0.25], [0.5, 0.5], [1, 0.75], [0, 0], [2, 0.5], [-INF, 1e30], [NAN, 0]])
    locations, weights = places.view(1, 7, 1, 1, 1, 2), torch.full((1, 7, 1, 1, 1), 2.0)
    found = eaves.multi_scale_deformable_attention(value, 2, 2, locations, weights)
    assert_close(found.flatten(), tensor([4, 5, 4, 0.5, 0, 0, NAN]), equal_nan=True)


def test_deformable_attention_adds_many_queries_to_one_pixel():
    value = torch.ones(1, 1, 1, 1, requires_grad=True)
    locations, weights = torch.full((1, 5000, 1, 1, 1, 2), 0.5), torch.full((1, 5000, 1, 1, 1), 0.1)
    y = eaves.multi_scale_deformable_attention(value, 1, 1, locations, weights)
    assert torch.autograd.grad(y.sum(), value)[0].item() == pytest.approx(500, rel=2e-7)


def rows(index):
    return torch.ones(len(index), 12)


UPDATES = {
    "scatter": lambda x, i, out: eaves.scatter(x, 0, i[:, None], rows(i), out=out),
    "scatter_reduce": lambda x, i, out: eaves.scatter_reduce(
        x, 0, i[:, None].expand(-1, 12), rows(i), "amax", wrap=True, out=out
    ),
    "index_fill": lambda x, i, out: eaves.index_fill(x, 0, i, 1, out=out),
    "index_put": lambda x, i, out: eaves.index_put(x, [i, 0 * i], 1, True, out=out),
    "scatter_nd": lambda x, i, out: eaves.scatter_nd(x, i[:, None], rows(i), out=out),
    "sparse_to_dense": lambda x, i, out: eaves.sparse_to_dense(
        i[:, None], rows(i), x.shape, out=out
    ),
    "segment_reduce": lambda x, i, out: eaves.segment_reduce(
        rows(i), "sum", indices=i, num_segments=3, out=out
    ),
    "index": lambda x, i, out: eaves.index(x, [i], out=out),
    "gather_slices": lambda x, i, out: eaves.gather_slices(x, 0, i, out=out),
    "gather_nd": lambda x, i, out: eaves.gather_nd(x[:, None], torch.stack([i, 0 * i], 1), out=out),
    "embedding_bag": lambda x, i, out: eaves.embedding_bag(i[:, None], x + 1, out=out),
    "tensor_scatter": lambda x, i, out: eaves.tensor_scatter(
        x.view(3, 3, 4), torch.ones(3, 1, 4), i, out=None if out is None else out.view(3, 3, 4)
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", UPDATES)
@pytest.mark.parametrize("bad", [3, -4, 2**32 + 1, -(2**63)])
def test_a_bad_index_is_found_before_anything_is_written(name, bad):
    x = torch.zeros(3, 12)
    for out in (None, x):
        with pytest.raises(IndexError, match=f"{name}: .*: expected values from .* got {bad}"):
            UPDATES[name](x, tensor([0, 1, bad]), out)
    assert not x.any()


@pytest.mark.cpu_only
def test_a_bad_start_leaves_every_cache_alone():
    caches = [torch.zeros(4, 2), torch.zeros(2, 2)]
    with pytest.raises(IndexError, match="starts: expected values from 0 to 1, got 2"):
        eaves.tensor_scatter_list(caches, torch.ones(2, 1, 2), tensor([2, 2]))
    assert not torch.cat(caches).any()


X, PAIR = torch.zeros(3, 4), tensor([0, 1])
POINTS = torch.zeros(1, 1, 1, 1, 1, 2), torch.zeros(1, 1, 1, 1, 1)
BAD = {
    "reduce: expected sum, prod": lambda: eaves.scatter_reduce(X, 0, PAIR[None], X, "median"),
    "src: expected float32": lambda: eaves.scatter(X, 0, PAIR[None], X.double()),
    "index: expected values from 0 to 2, got -1": lambda: eaves.scatter(X, 0, -PAIR[None], 1),
    "value: expected a value that int8": lambda: eaves.index_fill(X.char(), 0, PAIR, 200),
    "values: expected a shape": lambda: eaves.index_put(X, [PAIR], X),
    "indices: expected an integer dtype": lambda: eaves.index(X, [PAIR.bool()]),
    "indices: expected at least one coordinate": lambda: eaves.index(X, [PAIR] * 3),
    "indices: expected a shape that broadcasts": lambda: eaves.index(X, [PAIR, PAIR.repeat(2)]),
    "index: expected a shape that begins": lambda: eaves.gather_nd(X, PAIR[:, None], 1),
    "batch_dims: expected 0 to 0": lambda: eaves.gather_slices(X, 0, PAIR, 1),
    "shape: expected sizes": lambda: eaves.sparse_to_dense(PAIR, X[0, 0], [2, -1]),
    "indices: expected values from 0 to 0": lambda: eaves.ravel_multi_index([PAIR] * 2, [2, 1]),
    "shape: expected a result of fewer": lambda: eaves.ravel_multi_index([PAIR] * 2, [2**40] * 2),
    "offsets: expected a start at 0": lambda: eaves.embedding_bag(PAIR, X, PAIR + 1),
    "offsets: expected positions from 0 to 2": lambda: eaves.embedding_bag(PAIR, X, 3 * PAIR),
    "offsets: expected ranges of length 0": lambda: eaves.embedding_bag(PAIR, X, tensor([0, 2, 1])),
    "mode: expected sum, as": lambda: eaves.embedding_bag(
        PAIR, X, PAIR, per_sample_weights=X[0, :2]
    ),
    "lengths: expected an end at 3": lambda: eaves.segment_reduce(X, "sum", lengths=PAIR),
    "num_segments: expected zero": lambda: eaves.segment_reduce(X[:2], "sum", indices=PAIR),
    "updates: expected the cache's shape": lambda: eaves.tensor_scatter(X[:, :2], X, dim=1),
    "dim: expected an axis after": lambda: eaves.tensor_scatter(X, X),
    "caches: expected": lambda: eaves.tensor_scatter_list([X, X], X.repeat(2, 1, 1), 0 * PAIR),
    "cache: expected integers of 8": lambda: eaves.quantize_scatter(X.int(), X, PAIR, 1.0),
    "value: expected shape": lambda: eaves.multi_scale_deformable_attention(
        X.view(1, 12, 1, 1), 3, 3, *POINTS
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        BAD[message]()
