"""Attention over thousands of keys, paged caches, and the gated delta rule."""

import itertools
import math

import eaves
import pytest
import torch
import torch.nn.functional as F

pytestmark = [pytest.mark.portable, pytest.mark.kernels]

INF, NAN = math.inf, math.nan

# Of the largest value that is wanted. A 16-bit result is within two roundings of it.
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 2**-7, torch.float16: 2**-10}

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_near(got, wanted):
    size = wanted.nan_to_num(0, 0, 0).abs().max().item()
    bound = TOLERANCE[got.dtype] * size
    torch.testing.assert_close(got.double(), wanted.double(), rtol=0, atol=bound)


def attend(q, k, v, seen=None, bias=0, sinks=None, kept=1):
    """One sequence in float64. `seen` and `bias` broadcast to `[heads, queries, keys]`."""
    k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhc,khc->hqk", q.double(), k) / math.sqrt(q.shape[2]) + bias
    scores = scores if seen is None else scores.where(seen, -INF)
    if sinks is not None:
        scores = torch.cat([scores, sinks.double()[:, None, None].expand(-1, len(q), 1)], 2)
    is_blind = (scores == -INF).all(2, True)
    scores = scores.where(~is_blind, 0)
    weights = scores.softmax(2).where(~is_blind, 0)[..., : len(k)] * kept
    total = scores.logsumexp(2, True).where(~is_blind, -INF)
    return torch.einsum("hqk,khc->qhc", weights, v), total[..., 0].T


def window(queries, keys, left=INF, right=0):
    ahead = torch.arange(keys) - torch.arange(keys - queries, keys)[:, None]
    return (ahead >= -left) & (ahead <= right)


def heads(queries, keys, dtype=torch.float32, channels=16):
    shapes = (queries, 4, channels), (keys, 2, channels), (keys, 2, channels + 8)
    return [torch.randn(shape).to(dtype) for shape in shapes]


def assert_both_directions(ours, theirs, inputs):
    """Both functions give the result and its log-sum-exp."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    wide = [x.double().requires_grad_() for x in inputs]
    got, wanted = ours(*leaves), theirs(*wide)
    seeds = [torch.randn_like(y).where(y.isfinite(), 0) for y in got]
    for y, z in zip(got, wanted, strict=True):
        assert_near(y, z)
    gradients = torch.autograd.grad(wanted, wide, [s.double() for s in seeds])
    for y, z in zip(torch.autograd.grad(got, leaves, seeds), gradients, strict=True):
        assert_near(y, z)


def flash(q, k, v, **options):
    return [y[0] for y in eaves.flash_attention(q[None], k[None], v[None], **options)]


@each_dtype
@pytest.mark.parametrize(
    ("queries", "keys", "options", "sight"),
    [
        (1, 5000, {}, (INF, INF)),
        (3, 4099, {"is_causal": True}, (INF, 0)),
        (110, 2100, {"is_causal": True}, (INF, 0)),
        (70, 3100, {"window": [1100, 20]}, (1100, 20)),
        (2, 4000, {"window": [5, 0]}, (5, 0)),
        # The first queries stand before every key.
        (400, 130, {"is_causal": True}, (INF, 0)),
    ],
    ids=str,
)
def test_many_keys(dtype, queries, keys, options, sight):
    assert_both_directions(
        lambda *x: flash(*x, **options),
        lambda *x: attend(*x, window(queries, keys, *sight)),
        heads(queries, keys, dtype),
    )


@pytest.mark.parametrize("queries", [2, 60])
def test_a_prefix_and_sinks_count_once_across_splits(queries):
    seen = window(queries, 3000, 300) | (torch.arange(3000) < 600)
    options = {"window": [300, 0], "prefix": torch.tensor([600])}
    assert_both_directions(
        lambda q, k, v, sinks: flash(q, k, v, sinks=sinks, **options),
        lambda q, k, v, sinks: attend(q, k, v, seen, sinks=sinks),
        [*heads(queries, 3000), torch.tensor([7.0, 0.0, 9.0, -5.0])],
    )


@pytest.mark.parametrize("queries", [4, 60])
@pytest.mark.parametrize("as_bias", [False, True])
def test_wholly_masked_rows_and_spans(queries, as_bias):
    seen = torch.rand(queries, 3200) < 0.5
    seen[:, :1100] = seen[1] = seen[2, :-1] = seen[3, 1200:] = False
    seen[2, -1] = True
    options = {"bias": torch.where(seen, 0, -INF)} if as_bias else {"mask": seen}
    inputs = heads(queries, 3200)
    assert_both_directions(lambda *x: flash(*x, **options), lambda *x: attend(*x, seen), inputs)
    y, total = flash(*inputs, **options)
    assert not y[1].any()
    assert (total[1] == -INF).all()


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("slope", [1, -1])
def test_scores_that_rise_or_fall_beyond_the_range_of_exp(queries, slope):
    # Whole scores are exact in float32, however large.
    q, k, v = heads(queries, 3000)
    bias = slope * (torch.arange(3000.0) // 8)
    got, wanted = flash(q * 0, k, v, bias=bias), attend(q * 0, k, v, bias=bias)
    for y, z in zip(got, wanted, strict=True):
        assert_near(y, z)


@each_dtype
def test_packed_sequences_of_very_different_lengths(dtype):
    sizes = [(1, 2500), (0, 7), (5, 0), (100, 1100), (9, 3)]
    q_ends, k_ends = (F.pad(n.cumsum(0), (1, 0)) for n in torch.tensor(sizes).T)

    def theirs(q, k, v):
        pieces = (x.split(e.diff().tolist()) for x, e in ((q, q_ends), (k, k_ends), (v, k_ends)))
        parts = [attend(*x, window(len(x[0]), len(x[1]))) for x in zip(*pieces, strict=True)]
        return [torch.cat(y) for y in zip(*parts, strict=True)]

    options = {"is_causal": True, "query_offsets": q_ends, "key_offsets": k_ends}
    inputs = heads(q_ends[-1], k_ends[-1], dtype)
    assert_both_directions(lambda *x: eaves.flash_attention(*x, **options), theirs, inputs)


@pytest.mark.parametrize("queries", [1, 110])
def test_tangents_across_spans(queries):
    inputs, moves = heads(queries, 2100), heads(queries, 2100)
    tangents = {name: x[None] for name, x in zip(["query", "key", "value"], moves, strict=True)}
    _, got = eaves.jvp(eaves.flash_attention, tangents, *(x[None] for x in inputs), is_causal=True)
    wide = [tuple(x.double() for x in part) for part in (inputs, moves)]
    _, wanted = torch.func.jvp(lambda *x: attend(*x, window(queries, 2100)), *wide)
    for y, z in zip(got, wanted, strict=True):
        assert_near(y[0], z)


@pytest.mark.parametrize("queries", [1, 60])
def test_dropout_keeps_one_mask_across_spans_and_directions(queries):
    kept = eaves.dropout(torch.ones(4, queries, 2101), 0.25, seed=7)
    assert_both_directions(
        lambda *x: flash(*x, dropout_p=0.25, seed=7),
        lambda *x: attend(*x, kept=kept),
        heads(queries, 2101),
    )


def test_padding_is_not_read():
    def ours(q, k, v):
        q, k, v = (F.pad(x, (0, 0, 0, 0, 0, 700), value=NAN) for x in (q, k, v))
        lengths = {"query_lengths": torch.tensor([30]), "key_lengths": torch.tensor([1501])}
        y, total = flash(q, k, v, is_causal=True, **lengths)
        assert not y[30:].any()
        return y[:30], total[:30]

    assert_both_directions(ours, lambda *x: attend(*x, window(30, 1501)), heads(30, 1501))


def paged(lengths, page_size):
    """A table of shuffled pages, -1 where unused, with each token's slot and the count of pages."""
    counts = [-(-n // page_size) for n in lengths]
    pages = torch.randperm(sum(counts) + 3)
    table = torch.full((len(lengths), max(counts) + 1), -1, dtype=torch.int32)
    slots = []
    for row, own, n in zip(table, pages[:-3].split(counts), lengths, strict=True):
        row[: len(own)] = own
        slots.append((own[:, None] * page_size + torch.arange(page_size)).flatten()[:n])
    return table, torch.cat(slots), len(pages)


def cache_of(x, slots, pages, page_size, spare=NAN):
    cache = torch.full((pages * page_size, *x.shape[1:]), spare)
    cache[slots] = x.float()
    return cache.to(x.dtype).unflatten(0, (pages, page_size))


LENGTHS = [4099, 0, 1, 513, 2048]


def assert_each_sequence(got, q, k, v, left=INF):
    for b, (keys, values) in enumerate(zip(k.split(LENGTHS), v.split(LENGTHS), strict=True)):
        wanted = attend(q[b], keys, values, window(q.shape[1], len(keys), left))
        for y, z in zip(got, wanted, strict=True):
            assert_near(y[b], z)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize(
    ("queries", "group", "channels", "page_size", "left"),
    [
        (1, 1, 64, 16, INF),
        (1, 4, 32, 128, INF),
        (1, 3, 20, 7, INF),
        (2, 4, 32, 1, 700),
        (20, 2, 32, 48, INF),
    ],
)
def test_paged_decoding(dtype, queries, group, channels, page_size, left):
    q = torch.randn(len(LENGTHS), queries, 2 * group, channels).to(dtype)
    k, v = torch.randn(2, sum(LENGTHS), 2, channels).to(dtype)
    table, slots, pages = paged(LENGTHS, page_size)
    caches = torch.full((2, pages, page_size, 2, channels), NAN, dtype=dtype)
    eaves.append_paged_kv_cache(caches[0], k, slots, caches[1], v)
    lengths = torch.tensor(LENGTHS)
    gathered = eaves.gather_paged_kv_cache(caches[0], table, lengths, caches[1])
    for cache, x, back in zip(caches, (k, v), gathered, strict=True):
        assert torch.equal(cache.nan_to_num(9), cache_of(x, slots, pages, page_size, 9.0))
        assert torch.equal(back, x)
    got = eaves.cached_attention(
        q, *caches, lengths, table, window=[-1 if left == INF else left, 0]
    )
    assert_each_sequence(got, q, k, v, left)


@pytest.mark.parametrize("code", [torch.int8, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("queries", [1, 12])
def test_quantised_pages_whose_spare_scales_are_nan(code, queries):
    q = torch.randn(len(LENGTHS), queries, 4, 32)
    codes = (30 * torch.randn(2, sum(LENGTHS), 2, 32)).clamp(-128, 127).to(code)
    scales = (1 + torch.rand(2, sum(LENGTHS), 2, 1)) / 45
    table, slots, pages = paged(LENGTHS, 16)
    k, v = (cache_of(x, slots, pages, 16, 127.0 if code == torch.int8 else NAN) for x in codes)
    key_scale, value_scale = (cache_of(x, slots, pages, 16) for x in scales)
    got = eaves.cached_attention(
        q, k, v, torch.tensor(LENGTHS), table, key_scale=key_scale, value_scale=value_scale
    )
    assert_each_sequence(got, q, *(codes.double() * scales))


@each_dtype
@pytest.mark.parametrize("scale_shape", [(1,), (5, 1), (5, 32)], ids=str)
def test_int8_pages_with_shared_scales_and_an_odd_count_of_heads(dtype, scale_shape):
    q = torch.randn(len(LENGTHS), 1, 10, 32).to(dtype)
    codes = torch.randint(-128, 128, (2, sum(LENGTHS), 5, 32), dtype=torch.int8)
    scales = (1 + torch.rand(2, *scale_shape)) / 100
    table, slots, pages = paged(LENGTHS, 16)
    k, v = (cache_of(x, slots, pages, 16, 127.0) for x in codes)
    got = eaves.cached_attention(
        q, k, v, torch.tensor(LENGTHS), table, key_scale=scales[0], value_scale=scales[1]
    )
    assert_each_sequence(got, q, codes[0].double() * scales[0], codes[1].double() * scales[1])


@each_dtype
def test_latent_attention_with_prefills_and_steps_in_one_batch(dtype):
    counts = [1, 0, 1, 40, 3]
    q, k = torch.randn(45, 4, 80).to(dtype), torch.randn(sum(LENGTHS), 1, 80).to(dtype)
    table, slots, pages = paged(LENGTHS, 16)
    latent, rope = cache_of(k, slots, pages, 16).split([64, 16], -1)
    options = {"query_rope": q[..., 64:], "key_rope": rope}
    options["query_offsets"] = torch.tensor([0, *counts]).cumsum(0)
    got = eaves.cached_attention(
        q[..., :64], latent, latent, torch.tensor(LENGTHS), table, **options
    )
    pieces = zip(q.split(counts), k.split(LENGTHS), strict=True)
    parts = [attend(a, b, b[..., :64], window(len(a), len(b))) for a, b in pieces]
    for y, z in zip(got, zip(*parts, strict=True), strict=True):
        assert_near(y, torch.cat(z))


def test_long_lists_of_blocks():
    indices = torch.rand(3, 2, 50).argsort()[..., :40]
    indices[0, 0], indices[1, :, 3:30] = -1, -1
    listed = F.one_hot(indices + 1, 51)[..., 1:].any(2)
    seen = listed.repeat_interleave(64, 2).repeat_interleave(2, 1).repeat_interleave(8, 0)
    seen = seen[:20, :, :3190].transpose(0, 1) & window(20, 3190)

    def ours(*inputs):
        options = {"query_block": 8, "key_block": 64, "is_causal": True}
        batch = [x[None] for x in (*inputs, indices)]
        return [y[0] for y in eaves.sparse_attention(*batch, **options)]

    assert_both_directions(ours, lambda *x: attend(*x, seen), heads(20, 3190))


def test_merging_parts_that_saw_nothing():
    q, k, v = heads(5, 300)
    seen = torch.rand(5, 300) < 0.5
    seen[0] = seen[1, :100] = seen[2, 100:] = False
    parts = [flash(q, k[s], v[s], mask=seen[:, s]) for s in (slice(100), slice(100, None))]
    got = eaves.merge_attention_states(*map(list, zip(*parts, strict=True)))
    for y, z in zip(got, attend(q, k, v, seen), strict=True):
        assert_near(y, z)


@pytest.mark.parametrize("k", [5, 2048])
def test_the_indexer_ranks_many_keys_and_ties(k):
    # Small whole numbers give exact scores, and many equal ones.
    q, keys, weights = (
        torch.randint(-2, 3, shape).float() for shape in ((1, 9, 3, 8), (3000, 1, 8), (1, 9, 3))
    )
    scores = ((q[0] @ keys[:, 0].T).relu() * weights[0, ..., None]).sum(1)
    wanted = scores.where(window(9, 3000), -INF).sort(stable=True, descending=True)
    table, slots, pages = paged([3000], 16)
    paging = {"block_table": table, "key_lengths": torch.tensor([3000])}
    for key, options in (keys[None], {}), (cache_of(keys, slots, pages, 16), paging):
        got = eaves.lightning_indexer(q, key, weights, k, **options)
        for y, z in zip(got, wanted, strict=True):
            assert torch.equal(y.view(9, k), z[:, :k])


def delta_inputs(tokens, decay=0.1, batch=2):
    q, k = F.normalize(torch.randn(2, batch, tokens, 2, 32), dim=-1)
    g, beta = torch.rand(2, batch, tokens, 2)
    v, state = torch.randn(batch, tokens, 2, 24), torch.randn(batch, 2, 32, 24)
    return [q, k, v, -decay * g, beta, state]


def delta_of_transformers(form, q, k, v, g, beta, state):
    module = pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")
    rule = getattr(module, f"torch_{form}_gated_delta_rule")
    return rule(q, k, v, g=g, beta=beta, initial_state=state, output_final_state=True)


@pytest.mark.parametrize("form", ["recurrent", "chunked"])
@pytest.mark.parametrize(
    ("theirs", "tokens", "decay"),
    # Under the strongest decay, the inverse of a chunk's product overflows.
    [("chunk", 333, 0.1), ("chunk", 1025, 0.0), ("recurrent", 130, 30.0), ("recurrent", 1, 1.0)],
)
def test_the_delta_rule_is_that_of_transformers(form, theirs, tokens, decay):
    assert_both_directions(
        lambda *x: eaves.gated_delta_rule(*x, form=form),
        lambda *x: delta_of_transformers(theirs, *x),
        delta_inputs(tokens, decay),
    )


@pytest.mark.parametrize("form", ["recurrent", "chunked"])
def test_a_decay_of_minus_infinity_forgets_the_state(form):
    *tokens, state = delta_inputs(100)
    tokens[3][:, 40] = -INF
    got = eaves.gated_delta_rule(*tokens, state, form=form)
    for y, z in zip(got, delta_of_transformers("recurrent", *tokens, state), strict=True):
        assert_near(y, z)


def test_steps_continue_a_prefill():
    *tokens, state = delta_inputs(75)
    wanted, last = delta_of_transformers("recurrent", *tokens, state)
    pool, indices = torch.full((5, *state.shape[1:]), NAN), torch.tensor([3, 1])
    pool[indices] = eaves.gated_delta_rule(*(x[:, :70] for x in tokens), state)[1]
    for t in range(70, 75):
        y = torch.empty(2, 1, 2, 24)
        eaves.gated_delta_rule_step(y, pool, *(x[:, t : t + 1] for x in tokens), indices)
        assert_near(y[:, 0], wanted[:, t])
    assert_near(pool[indices], last)
    assert pool[::2].isnan().all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("queries", [1, 150])
def test_threads_do_not_change_the_bits(threads, queries):
    inputs = [x.requires_grad_() for x in heads(queries, 3000)]
    found = []
    for count in 1, 2, 2:
        threads(count)
        y, total = flash(*inputs, is_causal=True)
        found.append([y, total, *torch.autograd.grad(y, inputs, y.detach())])
    for first, second in itertools.pairwise(found):
        assert all(map(torch.equal, first, second))


def test_the_last_of_equal_slots_wins():
    slots, cache = torch.randint(-1, 8, (5000,)), torch.zeros(2, 4, 1, 64)
    eaves.append_paged_kv_cache(cache, torch.arange(5000.0).view(-1, 1, 1).repeat(1, 1, 64), slots)
    last = torch.stack([(slots == slot).nonzero().max() for slot in range(8)])
    assert (cache.view(8, 64) == last[:, None]).all()


T, ones = torch.tensor, torch.ones
Q, K, PAGES, PACKED = ones(2, 1, 2, 8), ones(2, 6, 1, 8), ones(3, 4, 1, 8), ones(6, 1, 8)
TABLE, HELD, ENDS, ANGLES = T([[0, 1], [2, -1]]), T([8, 4]), T([0, 2, 6]), ones(2, 1, 8)


def assert_refused(name, call, *targets):
    before = [x.clone() for x in targets]
    with pytest.raises((IndexError, ValueError), match=name):
        call()
    assert all(map(torch.equal, targets, before))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "table", "lengths"),
    [
        ("block_table", T([[0, 3], [2, -1]]), HELD),
        ("block_table", T([[0, 2**32], [2, -1]]), HELD),
        ("block_table", TABLE, T([8, 6])),
        ("lengths", TABLE, T([10, 4])),
        ("lengths", TABLE, T([8, -2])),
    ],
)
def test_bad_pages(name, table, lengths):
    paging, cache = {"block_table": table, "key_lengths": lengths}, torch.zeros(1, 4, 1, 8)
    for call in (
        lambda: eaves.cached_attention(Q, PAGES, PAGES, lengths, table),
        lambda: eaves.gather_paged_kv_cache(PAGES, table, lengths),
        lambda: eaves.sparse_attention(Q, PAGES, PAGES, ones(2, 1, 1, 1).long(), **paging),
        lambda: eaves.lightning_indexer(Q, PAGES, ones(2, 1, 2), 2, **paging),
        lambda: eaves.nsa_compressed_attention(Q, PAGES, PAGES, 2, 2, 4, 1, **paging),
        lambda: eaves.nsa_compress_step(cache, PAGES, ones(2, 1), 2, table, lengths, T([0, 1])),
    ):
        assert_refused(name, call, cache)


@pytest.mark.cpu_only
@pytest.mark.parametrize("ends", [[0, 7, 6], [0, 2, 7], [-1, 2, 6], [0, 2, 2**40]], ids=str)
def test_bad_offsets(ends):
    x, bad, gate = PACKED, T(ends), ones(6, 1)
    y, states = torch.zeros(6, 1, 8), torch.zeros(2, 1, 8, 8)
    for call in (
        lambda: eaves.flash_attention(x, x, x, query_offsets=bad, key_offsets=ENDS),
        lambda: eaves.flash_attention(x, x, x, query_offsets=ENDS, key_offsets=bad),
        lambda: eaves.cached_attention(x, PAGES, PAGES, HELD, TABLE, query_offsets=bad),
        lambda: eaves.lightning_indexer(x, x, gate, 2, query_offsets=ENDS, key_offsets=bad),
        lambda: eaves.nsa_compress(x, ones(2, 1), 2, offsets=bad),
        lambda: eaves.gated_delta_rule(x, x, x, -gate, gate, offsets=bad),
        lambda: eaves.gated_delta_rule_step(
            y, states, x, x, x, -gate, gate, T([0, 1]), offsets=bad
        ),
    ):
        assert_refused("offsets", call, y, states)


@pytest.mark.cpu_only
@pytest.mark.parametrize("index", [-2, 6, 2**32])
def test_bad_indices(index):
    lists = torch.full((2, 1, 1, 1), index)
    assert_refused("indices", lambda: eaves.sparse_attention(Q, K, K, lists))
    assert_refused(
        "indices.*from -1",
        lambda: eaves.lightning_indexer_kl_loss(Q, K, ones(2, 1, 2), Q, K, indices=lists[:, 0]),
    )
    assert_refused("positions", lambda: eaves.rope_cached(Q, Q, T([[0], [4 * index]]), ones(6, 8)))


@pytest.mark.cpu_only
@pytest.mark.parametrize("slot", [12, 2**32, 2**63 - 1])
def test_a_bad_slot_leaves_every_target_alone(slot):
    first, second = torch.zeros(2, 3, 4, 1, 8)
    slots, x, query = T([0, slot]), ones(2, 1, 8), torch.zeros(2, 1, 8)
    joint, low_rank = torch.zeros(2, 1, 16), torch.zeros(2, 4)
    weights = ones(6, 4), ones(4), ones(4, 12), ones(1, 4, 8), ones(6, 16), ones(8)
    turn = ANGLES, ANGLES, slots
    for call in (
        lambda: eaves.append_paged_kv_cache(first, x, slots, second, x),
        lambda: eaves.rope_and_cache(query, first, second, ones(2, 24), *turn),
        lambda: eaves.mla_rope_and_cache(first, second, ones(2, 1, 16), ones(8), *turn, rope=query),
        lambda: eaves.mla_preprocess(
            joint, first, second, ones(2, 6), *weights, *turn, low_rank_query=low_rank
        ),
        lambda: eaves.nsa_compress_step(first, PAGES, ones(2, 1), 2, TABLE, HELD, slots),
    ):
        assert_refused("slots", call, first, second, query, joint, low_rank)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "indices", "accepted"),
    [
        ("indices", [0, 4], None),
        ("indices", [0, -2], None),
        ("indices", [1, 1], None),
        ("indices", [[0, 1], [2, 4]], [1, 1]),
        ("accepted", [[0, 1], [2, 3]], [1, 3]),
        ("accepted", [[0, 1], [2, 3]], [1, 0]),
    ],
    ids=str,
)
def test_bad_states_leave_the_pool_alone(name, indices, accepted):
    *tokens, _ = delta_inputs(2)
    y, pool = torch.zeros(2, 2, 2, 24), torch.randn(4, 2, 32, 24)
    options = {"accepted": accepted and T(accepted)}
    assert_refused(
        name, lambda: eaves.gated_delta_rule_step(y, pool, *tokens, T(indices), **options), y, pool
    )


PAGING = {"block_table": TABLE, "key_lengths": HELD}


@pytest.mark.parametrize(
    "call",
    [
        lambda q: eaves.cached_attention(q, PAGES, PAGES, HELD, TABLE)[0],
        lambda q: eaves.cached_attention(q, K.to(torch.int8), K, key_scale=ones(1))[0],
        lambda q: eaves.sparse_attention(q, PAGES, PAGES, ones(2, 1, 1, 1).long(), **PAGING)[0],
        lambda q: eaves.lightning_indexer(q, PAGES, ones(2, 1, 2), 2, **PAGING)[0],
        lambda q: eaves.lightning_indexer_logsumexp(q, K, ones(2, 1, 2)),
        lambda q: eaves.rope_cached(Q, Q, T([[0], [1]]), q.view(4, 8))[0],
    ],
)
def test_a_missing_derivative_raises(call):
    q = Q.clone().requires_grad_()
    with pytest.raises(NotImplementedError, match="derivative"):
        torch.autograd.grad(call(q).sum(), q)
