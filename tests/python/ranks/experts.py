"""Dispatch and combine, against a layer that has every expert in one process."""

import eaves
import torch
from eaves.spec.distributed import at_home
from torch import bfloat16, cat, float32, float64, int8, int64
from torch.testing import assert_close

from ranks.base import assert_rounded, compare, draw, each, grid, place, widths

WIDTH = 6


def tokens(rank):
    return [9, 0, 23, 1][rank]


def choices(experts, count=tokens, k=3):
    """Distinct for each token. Expert 0 gets none."""
    picks = [x.argsort(1)[:, :k] for x in each("ids", lambda r: (count(r), experts))]
    return [ids.where(ids > 0, -1) for ids in picks]


def rows_for(experts, x, ids):
    return [
        cat([own[(chosen == e).any(1)] for own, chosen in zip(x, ids, strict=True)])
        for e in experts
    ]


def check_dispatch_orders_rows_by_expert_rank_and_token():
    rank, ranks = place()
    x, ids = each("x", lambda r: (tokens(r), WIDTH), bfloat16), choices(3 * ranks)
    wanted = rows_for(range(3 * rank, 3 * rank + 3), x, ids)
    rows, offsets, *handle, tags = eaves.moe_dispatch(x[rank], ids[rank], 3 * ranks, tags=[rank, 7])
    assert torch.equal(rows, cat(wanted))
    assert offsets.tolist() == torch.tensor([len(part) for part in wanted]).cumsum(0).tolist()
    assert tags.tolist() == [[r, 7] for r in range(ranks)]
    back = eaves.moe_combine(rows, *handle, summed=False)
    assert torch.equal(back, x[rank][:, None].where(ids[rank][..., None] >= 0, 0))

    roomy = eaves.moe_dispatch(x[rank], ids[rank], 3 * ranks, padded_size=99)[0]
    assert torch.equal(roomy, cat([rows, rows.new_zeros(99 - len(rows), WIDTH)]))
    assert torch.equal(eaves.moe_combine(roomy, *handle, summed=False), back)


def check_quantized_payloads():
    rank, ranks = place()
    x, ids = each("x", lambda r: (tokens(r), 200), float32), choices(2 * ranks)
    smooth = draw("smooth", (200,), float32)
    wanted = cat(rows_for([2 * rank, 2 * rank + 1], x, ids))
    for dtype in (int8, torch.float8_e4m3fn):
        rows, _, *handle, scales = eaves.moe_dispatch(
            x[rank], ids[rank], 2 * ranks, dtype=dtype, smooth=smooth
        )
        codes, steps = eaves.dynamic_quantize(wanted, smooth, dtype=dtype)
        assert rows.dtype == dtype
        assert_close((rows.float(), scales), (codes.float(), steps), rtol=0, atol=0)
    back = eaves.moe_combine(wanted, *handle, summed=False, transfer=int8)
    exact = x[rank][:, None].where(ids[rank][..., None] >= 0, 0)
    assert ((back - exact).abs() <= exact.abs().amax(2, True) / 253).all()
    assert tokens(rank) < 9 or not torch.equal(back, exact)


def dense(x, ids, weights, matrices):
    gates = (weights[..., None] * (ids[..., None] == torch.arange(len(matrices)))).sum(1)
    return torch.einsum("te,ti,eio->to", gates, x, matrices)


def layer(x, ids, weights, own, experts, both=None, there=None, back=None, group=None):
    rows, offsets, *handle = eaves.moe_dispatch(x, ids, experts, group, **both or {}, **there or {})
    rows = eaves.grouped_mm(rows, own, offsets) if len(own) else rows + own.sum()
    return eaves.moe_combine(rows, *handle, weights, group, **both or {}, **back or {})


def inputs(count=tokens, k=3):
    return {"x": each("x", lambda r: (count(r), WIDTH)), "w": each("w", lambda r: (count(r), k))}


def matrices(count):
    return each("b", lambda r: (count(r), WIDTH, WIDTH))


def check_a_layer_with_uneven_and_empty_ranks():
    rank, ranks = place()
    ids = choices(2 * ranks)
    active = [x > -0.5 for x in each("active", lambda r: (tokens(r), 3))]
    compare(
        lambda v: layer(
            v.x,
            ids[rank],
            v.w,
            v.b,
            2 * ranks,
            there={"active": active[rank]},
            back={"shared": v.s},
        ),
        lambda v: [
            dense(v.x[r], ids[r], v.w[r] * active[r], cat(v.b)) + v.s[r] for r in range(ranks)
        ],
        b=matrices(lambda _: 2),
        s=each("s", lambda r: (tokens(r), WIDTH)),
        **inputs(),
    )


def check_attention_and_experts_on_different_ranks():
    rank, ranks = place()
    placement = [1 + e % (ranks - 1) for e in (4, 0, 2, 1, 3)]
    order = torch.tensor(placement).argsort(stable=True).argsort()

    def count(r):
        return 0 if r else 12

    ids = choices(5, count)
    compare(
        lambda v: layer(v.x, ids[rank], v.w, v.b, 5, there={"placement": placement}),
        lambda v: [dense(v.x[r], ids[r], v.w[r], cat(v.b)[order]) for r in range(ranks)],
        b=matrices(placement.count),
        **inputs(count),
    )


def check_ranks_with_a_shared_expert():
    rank, ranks = place()
    shared = ranks // 2
    experts = 3 * (ranks - shared)
    ids, active = choices(experts), [x > -1 for x in each("active", lambda r: (tokens(r),))]

    def model(v, r):
        y = dense(v.x[r], ids[r], v.w[r], cat(v.b[shared:])) + v.x[r] @ v.b[r % shared][0]
        return y * active[r][:, None]

    options = {"shared_ranks": shared, "active": active[rank]}
    compare(
        lambda v: layer(v.x, ids[rank], v.w, v.b, experts, there=options),
        lambda v: [model(v, r) for r in range(ranks)],
        b=matrices(lambda r: 1 if r < shared else 3),
        **inputs(),
    )


def check_experts_that_stay_home():
    rank, ranks = place()
    ids = choices(ranks + 4)

    def home(x, constants, gates, r):
        given = {"x": x, "ids": ids[r], "constants": constants, "constant_gates": gates}
        return given | {"first_copy_expert": ranks + 1, "copy_experts": 1, "active": None}

    compare(
        lambda v: layer(
            v.x, ids[rank], v.w, v.b, ranks, None, {"home_experts": 4}, home(v.x, v.c, v.g, rank)
        ),
        lambda v: [
            dense(v.x[r], ids[r], v.w[r], cat(v.b))
            + at_home(v.w[r], home(v.x[r], v.c[r], v.g[r], r))
            for r in range(ranks)
        ],
        b=matrices(lambda _: 1),
        c=each("c", (2, WIDTH)),
        g=each("g", (2, 2, WIDTH)),
        **inputs(),
    )


def compare_split(across):
    rank, ranks = place()
    (group, splitters), experts = grid(across), 3 * ranks // across
    ids = choices(experts)

    def model(v):
        summed = torch.stack(v.b).unflatten(0, (-1, across)).sum(1).flatten(0, 1)
        return [dense(v.x[r], ids[r], v.w[r], summed) for r in range(ranks)]

    compare(
        lambda v: layer(
            v.x, ids[rank], v.w, v.b, experts, {"tensor_group": splitters}, group=group
        ),
        model,
        b=matrices(lambda _: 3),
        **inputs(),
    )


def check_experts_split_by_a_second_group():
    for across in widths():
        compare_split(across)


def check_combine_with_a_norm():
    rank, ranks = place()
    ids = choices(2 * ranks)[rank]
    x, residual = (each(k, lambda r: (tokens(r), WIDTH), bfloat16)[rank] for k in "xr")
    weights, w = draw("weights", ids.shape, float32), draw("w", (WIDTH,), bfloat16)
    rows, _, *handle = eaves.moe_dispatch(x, ids, 2 * ranks)
    found = eaves.moe_combine_add_rms_norm(rows, *handle, weights, residual, w)
    h = x.double() * (weights.double() * (ids >= 0)).sum(1, True) + residual
    rstd = (h.square().mean(1, True) + 1e-6).rsqrt()
    for got, exact in zip(found, (h * rstd * w, h, rstd), strict=True):
        assert_rounded(got, exact)


def survive():
    """Without the last rank, whose experts give nothing."""
    rank, ranks = place()
    live, ids, given = list(range(ranks - 1)), choices(2 * ranks), inputs()
    b = matrices(lambda _: 2)
    b[-1].zero_()
    mine = given["x"][rank], ids[rank], given["w"][rank]
    y = layer(*mine, b[rank], 2 * ranks, {"live": live})
    assert_rounded(eaves.barrier(y, live=live), dense(*mine, cat(b)), float64)


def check_only_live_ranks_take_part():
    rank, ranks = place()
    ids = torch.arange(ranks, dtype=int64)[None]
    rows, _, *handle = eaves.moe_dispatch(torch.ones(1, 2), ids, ranks)
    if rank < ranks - 1:
        y = eaves.moe_combine(rows, *handle, live=list(range(ranks - 1)))
        assert y.tolist() == [[ranks - 1] * 2]
        survive()
