"""Mixtures of experts with many tokens, and with empty and very uneven experts."""

import itertools
import math

import eaves
import pytest
import torch
import torch.nn.functional as F

pytestmark = [pytest.mark.portable, pytest.mark.kernels]

T, ones = torch.tensor, torch.ones

SIZES = [[0, 700, 1, 0, 0, 33, 2, 0], [0, 0, 0, 300], [1] * 70, [0, 0, 0]]
each_split = pytest.mark.parametrize("sizes", SIZES, ids=["uneven", "last", "single", "none"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def whole(*shape, dtype=torch.float32):
    """Values whose sums are exact in any order."""
    return torch.randint(-3, 4, shape).to(dtype)


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted.to(got.dtype), rtol=0, atol=0)


def assert_both_directions(ours, theirs, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    wide = [x.double().requires_grad_() for x in inputs]
    got, wanted = ours(*leaves), theirs(*wide)
    assert_same(got, wanted)
    seed = whole(*got.shape, dtype=got.dtype)
    gradients = torch.autograd.grad(wanted, wide, seed.double())
    for y, z in zip(torch.autograd.grad(got, leaves, seed), gradients, strict=True):
        assert_same(y, z)


def skewed_ids(tokens, k, experts):
    """Most choose expert 1, no one an even expert, and some nothing."""
    ids = (torch.rand(tokens, k) ** 8 * (experts // 2)).long() * 2 + 1
    return ids.where(torch.rand(tokens, k) < 0.95, -1)


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
@pytest.mark.parametrize(("experts", "k"), [(8, 2), (61, 61), (256, 8), (2500, 3)])
def test_of_equal_experts_the_earlier_wins(score, experts, k):
    logits = whole(300, experts)
    logits[0], logits[1, 1:] = 0, -math.inf
    weights, ids = eaves.moe_topk(logits, k, score=score)
    assert_same(ids, logits.sort(stable=True, descending=True).indices[:, :k])
    scores = logits.double().softmax(1) if score == "softmax" else logits.double().sigmoid()
    torch.testing.assert_close(weights, scores.gather(1, ids).float(), rtol=2e-6, atol=0)


@pytest.mark.parametrize("score", ["softmax", "sigmoid"])
@pytest.mark.parametrize("options", [{}, {"groups": 8, "top_groups": 2, "group_score": "top2"}])
def test_logits_that_are_not_finite_still_choose_distinct_experts(score, options):
    logits = torch.randn(6, 64)
    logits[:3] = T([math.nan, math.inf, -math.inf])[:, None]
    logits[3, 5], logits[4, ::2] = math.nan, math.inf
    weights, ids = eaves.moe_topk(logits, 8, score=score, **options)
    assert ((ids >= 0) & (ids < 64)).all()
    assert (ids.sort().values.diff() > 0).all()
    assert weights[0].isnan().all()
    assert weights[5].isfinite().all()


def test_no_expert_comes_from_a_dropped_group():
    """Under a negative bias, a dropped group whose scores were set to zero would win."""
    logits, bias = torch.randn(500, 64), torch.rand(64) - 3
    options = {"groups": 8, "top_groups": 2, "group_score": "top2"}
    _, ids = eaves.moe_topk(logits, 16, score="sigmoid", bias=bias, **options)
    groups = (logits.double().sigmoid() + bias).view(500, 8, 8).topk(2).values.sum(2).topk(2)
    assert_same(ids.sort().values // 8, groups.indices.sort().values.repeat_interleave(8, 1))


@pytest.mark.parametrize(
    ("tokens", "k", "experts"), [(20_000, 4, 16), (3000, 8, 300), (5, 2, 70_000), (0, 2, 4)]
)
@pytest.mark.parametrize("capacity", [None, 3])
def test_permuting_is_a_stable_sort(tokens, k, experts, capacity):
    x, ids = torch.randn(tokens, 5), skewed_ids(tokens, k, experts)
    rows, row_map, order, owners, counts, offsets = eaves.moe_permute(
        x, ids, experts, capacity=capacity
    )
    chosen, entries = ids.flatten().sort(stable=True)
    chosen, entries = chosen[chosen >= 0], entries[chosen >= 0]
    sizes, places = chosen.bincount(minlength=experts), torch.arange(len(chosen))
    if capacity:
        rank = places - (sizes.cumsum(0) - sizes)[chosen]
        places, entries = (chosen * capacity + rank)[rank < capacity], entries[rank < capacity]
    wanted = torch.full((experts * capacity if capacity else tokens * k,), -1)
    wanted[places] = entries
    assert_same(order, wanted)
    assert_same(row_map.flatten(), torch.full((tokens * k,), -1).index_put((entries,), places))
    assert_same(rows.view(-1, 5), F.pad(x, (0, 0, 0, 1))[wanted // k])
    assert_same(owners[places], ids.flatten()[entries])
    if not capacity:
        assert_same(counts, sizes)
        assert_same(offsets, sizes.cumsum(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [128, 37])
def test_there_and_back(dtype, width):
    ids = skewed_ids(3000, 4, 16)

    def ours(x, weights):
        rows, row_map, *_ = eaves.moe_permute(x, ids, 16)
        return eaves.moe_unpermute(rows, row_map, weights)

    def theirs(x, weights):
        return x * (weights * (ids >= 0)).sum(1, True)

    assert_both_directions(
        ours, theirs, whole(3000, width, dtype=dtype), whole(3000, 4, dtype=dtype)
    )


@pytest.mark.parametrize("width", [128, 37])
def test_dropped_choices_are_not_read(width):
    rows, weights = torch.full((4, width), math.nan), T([[2, math.nan], [math.inf, math.nan]])
    rows[2] = 1
    got = eaves.moe_unpermute(rows, T([[2, -1], [-1, -1]]), weights)
    assert_same(got, T([[2], [0]]).expand(2, width))


def by_expert(x, w, sizes):
    parts = [rows @ own for rows, own in zip(x[: sum(sizes)].split(sizes), w, strict=True)]
    return F.pad(torch.cat(parts), (0, 0, 0, len(x) - sum(sizes)))


@each_split
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("counts", [False, True])
def test_grouped_products(sizes, dtype, counts):
    rows, offsets = sum(sizes) + 5, T(sizes) if counts else T(sizes).cumsum(0)
    shapes = (rows, 131), (len(sizes), 131, 70), (len(sizes), 70)

    def theirs(x, w, bias):
        return by_expert(F.pad(x, (0, 1), value=1), torch.cat([w, bias[:, None]], 1), sizes)

    assert_both_directions(
        lambda x, w, bias: eaves.grouped_mm(x, w, offsets, bias, counts=counts),
        theirs,
        *(whole(*shape, dtype=dtype) for shape in shapes),
    )


@each_split
def test_groups_along_the_inner_axis(sizes):
    def theirs(x, w):
        pieces = zip(x[:, :-5].split(sizes, 1), w[:-5].split(sizes), strict=True)
        return torch.stack([a @ b for a, b in pieces])

    assert_both_directions(
        lambda x, w: eaves.grouped_mm(x, w, T(sizes).cumsum(0), split="inner"),
        theirs,
        whole(37, sum(sizes) + 5),
        whole(sum(sizes) + 5, 70),
    )


@each_split
def test_idle_experts_and_spare_rows_are_not_read(sizes):
    x, w = whole(sum(sizes) + 5, 64), whole(len(sizes), 64, 48)
    x[-5:] = w[T(sizes) == 0] = math.nan

    def ours(x, w):
        return eaves.grouped_mm(x, w, T(sizes).cumsum(0))

    assert_both_directions(ours, lambda x, w: by_expert(x, w, sizes), x, w)


@each_split
def test_grouped_int8_sums_are_exact_and_spare_scales_are_not_read(sizes):
    x, w = (
        torch.where(torch.rand(shape) < 0.9, -128, 127).to(torch.int8)
        for shape in ((sum(sizes) + 5, 2051), (len(sizes), 9, 2051))
    )
    scales = {"x_scale": ones(len(x)), "w_scale": ones(len(sizes), 9)}
    scales["x_scale"][-5:] = scales["w_scale"][T(sizes) == 0] = math.nan
    got = eaves.grouped_mm(x, w.mT, T(sizes).cumsum(0), **scales)
    assert_same(got, by_expert(x.double(), w.mT.double(), sizes))


@each_split
def test_many_rows_add_up_in_one_token(sizes):
    rows = sum(sizes)
    x, w, weights = whole(rows, 33), whole(len(sizes), 33, 70), whole(rows)
    index = skewed_ids(rows, 1, 8)[:, 0].clamp(min=0)
    got = eaves.grouped_mm_unpermute(x, w, T(sizes).cumsum(0), index, weights, 8)
    assert_same(
        got, torch.zeros(8, 70).index_add(0, index, by_expert(x, w, sizes) * weights[:, None])
    )


def layer(x, logits, w1, w2):
    weights, ids = eaves.moe_topk(logits, 2, renormalize=True)
    rows, row_map, *_, offsets = eaves.moe_permute(x, ids, len(w1))
    rows = eaves.ffn(rows, w1, w2, activation="silu", gated=True, offsets=offsets)
    return eaves.moe_unpermute(rows, row_map, weights)


def layer_results(function, dtype):
    torch.manual_seed(1)
    logits = torch.randn(1500, 6) + T([-30, 5, 0, -3, -30, 0])
    inputs = torch.randn(1500, 96), logits, torch.randn(6, 96, 144) / 8, torch.randn(6, 72, 96) / 8
    inputs = [x.to(dtype).requires_grad_() for x in inputs]
    y = function(*inputs)
    return [y, *torch.autograd.grad(y, inputs, torch.randn(y.shape).to(dtype))]


def test_a_layer_is_the_weighted_sum_of_its_experts():
    def dense(x, logits, w1, w2):
        top, ids = logits.topk(2)
        gate, up = (x @ w1).chunk(2, -1)
        weights = torch.zeros_like(logits).scatter(1, ids, top.softmax(1))
        return ((F.silu(gate) * up) @ w2 * weights.T[..., None]).sum(0)

    pairs = zip(
        layer_results(layer, torch.float32), layer_results(dense, torch.float64), strict=True
    )
    for y, z in pairs:
        torch.testing.assert_close(y.double(), z, rtol=0, atol=1e-5 * z.abs().max().item())


def assert_repeats(threads, counts, results):
    found = []
    for count in counts:
        threads(count)
        torch.manual_seed(0)
        found.append(results())
    for first, second in itertools.pairwise(found):
        assert list(map(torch.equal, first, second)) == [True] * len(first)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_routing_and_quantised_products_repeat_for_any_threads(threads, dtype):
    def results():
        x, logits = (torch.randn(3000, n).to(dtype).requires_grad_() for n in (300, 16))
        weights, ids = eaves.moe_topk(logits + 2 * torch.randn(16).to(dtype), 4, renormalize=True)
        routed = eaves.moe_permute(x, ids, 16)
        y = eaves.moe_unpermute(routed[0], routed[1], weights)
        gradients = torch.autograd.grad(y, [x, logits], torch.randn_like(y))
        x, index = x.detach(), torch.randint(4, (3000,))
        q, *_, ends, scale = eaves.moe_permute_quant(x, ids[:, :1], 16)
        w = torch.randint(-128, 128, (16, 300, 70), dtype=torch.int8)
        scales = {"x_scale": scale, "w_scale": torch.rand(16, 70)}
        sums = [
            eaves.grouped_mm(q, w, ends, **scales),
            eaves.grouped_mm_unpermute(q, w, ends, index, torch.rand(3000), 4, **scales),
            eaves.index_add_sorted(x[:4], index.sort().values, x, index.argsort(stable=True)),
        ]
        return [weights, ids, *routed, y, *gradients, *sums]

    assert_repeats(threads, [1, 2, 2, 5], results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_floating_products_repeat_for_a_fixed_number_of_threads(threads, dtype):
    def results():
        x, w, weights = (torch.randn(s).to(dtype) for s in ((3000, 300), (3, 300, 70), (3000,)))
        index, ends = torch.randint(4, (3000,)), T([1, 1, 3000])
        return [
            eaves.grouped_mm_unpermute(x, w, ends, index, weights, 4),
            eaves.grouped_mm(x.T, x[:, :70], ends, split="inner"),
            *layer_results(layer, dtype),
        ]

    assert_repeats(threads, [2, 2, 2], results)


X, W, ENDS = ones(6, 8), ones(2, 8, 8), T([2, 6])
ROWS, CODES = torch.arange(6), W.to(torch.int8)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("offsets", "counts"),
    [
        ([4, 2], False),
        ([-1, 6], False),
        ([2, 7], False),
        ([2, 2**32 + 3], False),
        ([4, 3], True),
        ([7, -1], True),
        ([2**63 - 1, 2**63 - 1], True),
    ],
    ids=str,
)
def test_bad_offsets(offsets, counts):
    bad, scales = T(offsets), (ones(6), ones(2, 8))
    for call in (
        lambda: eaves.grouped_mm(X, W, bad, counts=counts),
        lambda: eaves.grouped_mm(X.T, X, bad, counts=counts, split="inner"),
        lambda: eaves.grouped_mm_unpermute(X, W, bad, ROWS, ones(6), 6, counts=counts),
        lambda: eaves.grouped_mm_swiglu_quant(X.to(torch.int8), CODES, bad, *scales, counts=counts),
        lambda: eaves.ffn(X, W, W, offsets=bad, counts=counts),
    ):
        with pytest.raises((IndexError, ValueError), match="offsets"):
            call()


@pytest.mark.cpu_only
@pytest.mark.parametrize("index", [-7, 7, 2**32, -(2**63)])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("ids", lambda i: eaves.moe_permute(X, i[:, None], 6)),
        ("ids", lambda i: eaves.moe_permute_quant(X, i[:, None], 6)),
        ("row_map", lambda i: eaves.moe_unpermute(X, i[:, None])),
        ("ids", lambda i: eaves.moe_unpermute(X, ROWS[:, None], bias=X, ids=i[:, None])),
        ("counts", lambda i: eaves.moe_sort_chunks(X, i.view(2, 3))),
        ("token_index", lambda i: eaves.grouped_mm_unpermute(X, W, ENDS, i, ones(6), 6)),
        ("positions", lambda i: eaves.index_add_sorted(X, ROWS, X, i)),
        ("index", lambda i: eaves.index_add_sorted(X, i, X, ROWS)),
        ("target", lambda i: eaves.linear_cross_entropy(X, X, i)),
    ],
)
def test_bad_indices(name, call, index):
    with pytest.raises((IndexError, ValueError), match=name):
        call(T([0, 0, 0, 0, 0, index]))


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [5, 7])
def test_a_wrong_output_size(size):
    with pytest.raises((IndexError, ValueError), match="output_size"):
        eaves.moe_permute_by_map(X, torch.eye(6, dtype=torch.bool), output_size=size)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: eaves.moe_permute_quant(x, ROWS[:, None], 6)[-1],
        lambda x: eaves.moe_unpermute(X.to(torch.int8), ROWS[:, None], row_scales=x[:, 0]),
        lambda x: eaves.grouped_mm(X, CODES, ENDS, w_scale=x[:2]),
        lambda x: eaves.grouped_mm(x, CODES, ENDS, w_scale=X[:2], quantizes=True),
        lambda x: eaves.grouped_mm_unpermute(x, W, ENDS, ROWS, ones(6), 6),
        lambda x: eaves.ffn(x, CODES[0], CODES[0], w1_scale=X[0], w2_scale=X[0], quantizes=True),
        lambda x: eaves.linear_max_sum(x, X, ROWS)[1],
    ],
)
def test_a_missing_derivative_raises(call):
    x = X.clone().requires_grad_()
    with pytest.raises(NotImplementedError, match="derivative"):
        torch.autograd.grad(call(x).sum(), x)
