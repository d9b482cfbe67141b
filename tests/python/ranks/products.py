"""Fused products and sums, against the same formulas in one process."""

import itertools
from unittest import mock

import eaves
import torch
import torch._dynamo.testing
import torch.nn.functional as F
from eaves.spec.distributed import wide_product
from eaves.torch.engine import Engine
from torch import bfloat16, cat, float32, float64, int8, int32, uint8
from torch.testing import assert_close

from ranks.base import (
    assert_rounded,
    assert_same_everywhere,
    compare,
    draw,
    each,
    grid,
    place,
    widths,
)

#: Leading axes of a rank's share, the inner size, the columns, the dtype and the chunks.
CASES = [
    ((5,), 7, 6, float64, None),
    ((3, 4), 33, 17, bfloat16, 5),
    ((1,), 16, 1, float32, 4),
    ((0,), 4, 3, float32, None),
    ((3,), 0, 2, float32, 2),
    ((601,), 9, 5, float32, 2),  # A rank's own rows are a product of their own.
]


def whole(leading):
    return (leading[0] * place()[1], *leading[1:])


def total(v):
    return sum(a @ b for a, b in zip(v.a, v.b, strict=True))


def swapped(parts, rank, cut, joined):
    return cat([x.tensor_split(len(parts), cut)[rank] for x in parts], joined)


def check_all_gather_matmul():
    for rows, k, n, dtype, chunks in CASES:
        compare(
            lambda v, c=chunks: eaves.all_gather_matmul(
                v.a, v.b.T, v.bias, chunks=c, return_exchanged=True
            ),
            lambda v: [(F.linear(cat(v.a), *p), cat(v.a)) for p in zip(v.b, v.bias, strict=True)],
            a=each("a", (*rows, k), dtype),
            b=each("b", (n, k), dtype),
            bias=each("bias", (n,), dtype),
        )


def check_matmul_reduce_scatter():
    for rows, k, n, dtype, chunks in CASES:
        compare(
            lambda v, c=chunks: eaves.matmul_reduce_scatter(v.a, v.b, v.bias, chunks=c),
            lambda v: (total(v) + v.bias).tensor_split(len(v.a)),
            a=each("a", lambda r, rows=rows, k=k: (*whole(rows), k + r * bool(k)), dtype),
            b=each("b", lambda r, k=k, n=n: (k + r * bool(k), n), dtype),
            bias=draw("bias", (n,), dtype),
        )


def check_matmul_all_reduce():
    for rows, k, n, dtype, chunks in [*CASES, ((1111,), 5, 3, float32, None)]:
        compare(
            lambda v, c=chunks: eaves.matmul_all_reduce(v.a, v.b, v.bias, addend=v.c, chunks=c),
            lambda v: [total(v) + v.bias + v.c] * len(v.a),
            is_replicated=True,
            a=each("a", (*rows, k), dtype),
            b=each("b", (k, n), dtype),
            bias=draw("bias", (n,), dtype),
            c=draw("c", (*rows, n), dtype),
        )


def by_expert(x, weights, biases, counts):
    pairs = zip(x.split(counts), weights, biases, strict=True)
    return cat([rows @ w + bias for rows, w, bias in pairs])


def check_grouped_matmul_all_reduce():
    def model(v):
        y = by_expert(cat(v.a, 1)[:9], cat(v.b, 1), v.bias, [2, 0, 7])
        return [F.pad(y, (0, 0, 0, 2))] * len(v.a)

    compare(
        lambda v: eaves.matmul_all_reduce(v.a, v.b, v.bias, offsets=[2, 2, 9], chunks=3),
        model,
        is_replicated=True,
        a=each("a", (11, 5), bfloat16),
        b=each("b", (3, 5, 4), bfloat16),
        bias=draw("bias", (3, 4), bfloat16),
    )


def check_matmul_all_reduce_add_rms_norm():
    def model(v):
        h = total(v) + v.bias + v.residual
        return [
            (F.rms_norm(h, (24,), v.w, 0.5), h, (h.square().mean(1, True) + 0.5).rsqrt())
        ] * len(v.a)

    def call(v, **more):
        return eaves.matmul_all_reduce_add_rms_norm(
            v.a, v.b, v.residual, v.w, v.bias, eps=0.5, **more
        )

    shapes = {"residual": (7, 24), "w": (24,), "bias": (24,)}
    for dtype in (float64, bfloat16):
        given = {k: draw(k, shape, dtype) for k, shape in shapes.items()}
        a, b = each("a", (7, 5), dtype), each("b", (5, 24), dtype)
        compare(call, model, is_replicated=True, a=a, b=b, **given)
    mine, residual = (a[place()[0]], b[place()[0]]), given["residual"]
    expected = eaves.matmul_all_reduce_add_rms_norm(*mine, residual, given["w"])
    outs = torch.empty_like(residual), residual, torch.empty(7, 1)
    eaves.matmul_all_reduce_add_rms_norm(*mine, residual, given["w"], out=outs)
    assert_close(outs, tuple(expected), rtol=0, atol=0)


def check_all_to_all_matmul():
    def model(v):
        lefts = [swapped(v.a, r, 0, -1) for r in range(len(v.a))]
        return [(x @ b + bias, x) for x, b, bias in zip(lefts, v.b, v.bias, strict=True)]

    for rows, k, n, dtype, chunks in CASES:
        compare(
            lambda v, c=chunks: eaves.all_to_all_matmul(
                v.a, v.b, v.bias, chunks=c, return_exchanged=True
            ),
            model,
            a=each("a", (*whole(rows), k), dtype),
            b=each("b", (k * place()[1], n), dtype),
            bias=each("bias", (n,), dtype),
        )


def check_matmul_all_to_all():
    def model(v):
        products = [a @ b + bias for a, b, bias in zip(v.a, v.b, v.bias, strict=True)]
        return [swapped(products, r, -1, 0) for r in range(len(v.a))]

    for rows, k, n, dtype, chunks in CASES:
        compare(
            lambda v, c=chunks: eaves.matmul_all_to_all(v.a, v.b, v.bias, chunks=c),
            model,
            a=each("a", (*rows, k), dtype),
            b=each("b", (k, n * place()[1]), dtype),
            bias=each("bias", (n * place()[1],), dtype),
        )


def traffic(experts, most):
    """[sender, receiver, expert]. The last rank sends nothing, and the first gets nothing."""
    ranks = place()[1]
    counts = draw("counts", (ranks, ranks, experts), torch.int64, most).square() // most
    if most < 100:
        counts[-1], counts[:, 0] = 0, 0
    return counts


def at_experts(parts, counts, rank):
    pieces = [x.split(own.flatten().tolist()) for x, own in zip(parts, counts, strict=True)]
    experts = counts.shape[2]
    return cat([own[rank * experts + e] for e in range(experts) for own in pieces])


def back_home(parts, counts, rank):
    ranks, _, experts = counts.shape
    pieces = [x.split(counts[:, r].T.flatten().tolist()) for r, x in enumerate(parts)]
    return cat([own[e * ranks + rank] for own in pieces for e in range(experts)])


def compare_grouped(experts, most, dtype, chunks):
    rank, ranks = place()
    counts = traffic(experts, most)
    sent, received = counts[rank].flatten().tolist(), counts[:, rank].flatten().tolist()
    shapes = {"b": (experts, 6, 5), "bias": (experts, 5), "left": (3, 4), "right": (4, 2)}
    given = {k: each(k, shape, dtype) for k, shape in shapes.items()}

    def product(v, x, r):
        return by_expert(x, v.b[r], v.bias[r], counts[:, r].sum(0).tolist())

    def out(v):
        lefts = [at_experts(v.a, counts, r) for r in range(ranks)]
        return [(product(v, x, r), x, v.left[r] @ v.right[r]) for r, x in enumerate(lefts)]

    def back(v):
        products = [product(v, x, r) for r, x in enumerate(v.a)]
        return [(back_home(products, counts, r), v.left[r] @ v.right[r]) for r in range(ranks)]

    def options(v):
        return {"bias": v.bias, "shared_a": v.left, "shared_b": v.right, "chunks": chunks}

    compare(
        lambda v: eaves.all_to_all_grouped_mm(v.a, v.b, sent, received, **options(v)),
        out,
        a=each("a", lambda r: (counts[r].sum(), 6), dtype),
        **given,
    )
    compare(
        lambda v: eaves.grouped_mm_all_to_all(v.a, v.b, received, sent, **options(v)),
        back,
        a=each("a", lambda r: (counts[:, r].sum(), 6), dtype),
        **given,
    )


def check_grouped_products():
    compare_grouped(3, 9, float64, None)
    compare_grouped(5, 9, bfloat16, 2)
    compare_grouped(2, 20, float32, 7)
    compare_grouped(1, 2000, float32, 2)


def compare_split_experts(across, dim, chunks):
    ranks = place()[1]
    down, groups = ranks // across, grid(across)

    def gathered(parts, r):
        columns = [swapped(parts[t::across], r // across, 0, 1) for t in range(across)]
        return cat(columns, dim)

    def out(v):
        lefts = [gathered(v.a, r) for r in range(ranks)]
        return [(F.silu(x @ v.b[r] + v.bias[r][:, None]), x) for r, x in enumerate(lefts)]

    def owner(name, r):
        return r // across if name == "bias" and dim == 1 else r

    def back(v):
        products = torch.stack([a @ b for a, b in zip(v.a, v.b, strict=True)])
        sums = products.unflatten(0, (down, across)).sum(1)
        parts = [
            sums[r // across].chunk(across, dim)[r % across] + v.bias[owner("bias", r)][:, None]
            for r in range(ranks)
        ]
        return [swapped(parts[r % across :: across], r // across, 1, 0) for r in range(ranks)]

    rows, columns = (across, 1) if dim == 1 else (1, across)
    options = {"dim": dim, "chunks": chunks}
    compare(
        lambda v: eaves.all_to_all_all_gather_bmm(
            v.a, v.b, v.bias, *groups, activation="silu", return_exchanged=True, **options
        ),
        out,
        a=each("a", (2 * down, 5, 3)),
        b=each("b", (2, 3 * columns, 4)),
        bias=each("bias", (2, 4)),
    )
    compare(
        lambda v: eaves.bmm_reduce_scatter_all_to_all(v.a, v.b, v.bias, *groups, **options),
        back,
        owner=owner,
        a=each("a", (2, 5 * down * rows, 3), bfloat16),
        b=each("b", (2, 3, 4 * columns), bfloat16),
        bias=each("bias", (2, 4), bfloat16),
    )


def check_experts_split_by_a_second_group():
    for across, dim, chunks in itertools.product(widths(), (1, 2), (None, 6)):
        compare_split_experts(across, dim, chunks)


def check_sums():
    for shape, dtype in [
        ((3, 5), bfloat16),
        ((2,), float64),
        ((1, 2, 9), float32),
        ((0, 2), float32),
    ]:
        compare(
            lambda v: eaves.all_reduce(v.x),
            lambda v: [sum(v.x)] * len(v.x),
            is_replicated=True,
            x=each("x", shape, dtype),
        )
        compare(
            lambda v: eaves.reduce_scatter(v.x),
            lambda v: sum(v.x).tensor_split(len(v.x)),
            x=each("x", whole(shape), dtype),
        )


def check_sums_in_a_wider_dtype():
    for shape in ((3, 5), (300, 50)):
        x = each("x", shape, bfloat16)
        assert_rounded(eaves.all_reduce(x[place()[0]], dtype=float32), sum(y.double() for y in x))


def check_messages_in_batches():
    """As they are for NCCL, with the host's passing through other memory."""
    with mock.patch.object(Engine, "_one_by_one", Engine._batched):
        compare_grouped(3, 9, float32, 2)


def quantized(rows):
    """Every rank's `a` of 64 values a row, with its scale and options, in each format."""

    def scales(*shape):
        return [x.abs() + 0.5 for x in each("scale", shape, float32)]

    fp8, codes = each("a", (rows, 64), torch.float8_e4m3fn), each("a", (rows, 64), int8)
    yield codes, scales(rows), {}
    yield fp8, [0.5 + r for r in range(place()[1])], {}
    yield fp8, [x + 125 for x in each("scale", (rows, 2), uint8, 4)], {}
    yield codes, scales((rows + 3) // 4, 4), {"a_block": [4, 16]}
    yield each("a", (rows, 32), uint8, 256), scales(rows, 2), {"a_format": "int4"}


def values_of(codes, scales, options):
    identity = torch.eye(64, dtype=float64)
    pairs = zip(codes, scales, strict=True)
    return [wide_product(a, identity, None, a_scale=s, **options) for a, s in pairs]


def check_quantized_sums():
    rank, ranks = place()
    for codes, scales, options in quantized(3 * ranks):
        exact = sum(values_of(codes, scales, options))
        given = {k.removeprefix("a_"): x for k, x in options.items()}
        y = eaves.all_reduce(codes[rank], scales[rank], dtype=bfloat16, **given)
        assert_rounded(y, exact, bfloat16)
        assert_same_everywhere(y)
        y = eaves.reduce_scatter(codes[rank], scales[rank], **given)
        assert_rounded(y, exact.chunk(ranks)[rank], float32)


def check_quantized_products():
    rank, ranks = place()
    sizes = [2, 1] * ranks
    counts = torch.tensor(sizes).view(1, ranks, 2).expand(ranks, -1, -1)
    for codes, scales, options in quantized(3 * ranks):
        a = values_of(codes, scales, options)

        def weights(*shape, dtype=codes[0].dtype):
            b = each("b", shape, int8 if dtype == uint8 else dtype)
            scale = [x.abs() for x in each("b_scale", (*shape[:-2], 1, shape[-1]), float32)]
            return b[rank], scale[rank], [x.double() * s for x, s in zip(b, scale, strict=True)]

        def run(function, b, *rest, x=codes[rank], scale=scales[rank], options=options):
            return function(x, b[0], *rest, a_scale=scale, b_scale=b[1], chunks=2, **options)

        b = weights(64, 2 * ranks)
        products = [x @ w for x, w in zip(a, b[2], strict=True)]
        assert_rounded(run(eaves.all_gather_matmul, b), cat(a) @ b[2][rank], float32)
        assert_rounded(run(eaves.matmul_all_reduce, b), sum(products))
        assert_rounded(run(eaves.matmul_reduce_scatter, b), sum(products).chunk(ranks)[rank])
        assert_rounded(run(eaves.matmul_all_to_all, b), swapped(products, rank, 1, 0))
        b = weights(64 * ranks, 3)
        assert_rounded(run(eaves.all_to_all_matmul, b), swapped(a, rank, 0, 1) @ b[2][rank])

        b, rows = weights(2, 64, 3), [2 * ranks, ranks]
        exact = by_expert(at_experts(a, counts, rank), b[2][rank], [0, 0], rows)
        assert_rounded(run(eaves.all_to_all_grouped_mm, b, sizes, sizes), exact)
        products = [by_expert(x, w, [0, 0], rows) for x, w in zip(a, b[2], strict=True)]
        exact = back_home(products, counts, rank)
        assert_rounded(run(eaves.grouped_mm_all_to_all, b, sizes, sizes), exact)


def check_integer_sums_are_exact():
    rank = place()[0]
    a, b = each("a", (5, 3000), int8), each("b", (3000, 4), int8)
    a[0][0], b[0][:, 0], bias = 127, 127, draw("bias", (4,), int32, 99)  # Past 2^24.
    exact = cat(a, 1).long() @ cat(b).long() + bias
    assert_close(eaves.matmul_all_reduce(a[rank], b[rank], bias), exact.int())


def check_narrow_transfers():
    rank, ranks = place()
    a, b = each("a", (4 * ranks, 16), float32), each("b", (16, 200), float32)
    exact = cat(a, 1).double() @ cat(b).double()
    for transfer, bits in ((bfloat16, 8), (int8, 7), (torch.float8_e4m3fn, 4)):
        y = eaves.matmul_all_reduce(a[rank], b[rank], transfer=transfer, chunks=3)
        assert_same_everywhere(y)
        part = eaves.matmul_reduce_scatter(a[rank], b[rank], transfer=transfer)
        for got, wanted in ((y, exact), (part, exact.chunk(ranks)[rank])):
            assert 2**-5 < (got - wanted).norm() / wanted.norm() * 2**bits < 1


def check_out_and_other_arrays():
    rank, ranks = place()
    a, b = each("a", (6, 4), float32), each("b", (4, 4), float32)
    out = torch.empty(4, 6 * ranks).T
    eaves.all_gather_matmul(a[rank], b[rank], out=out, chunks=2)
    assert_rounded(out, cat(a).double() @ b[rank].double())
    x = a[rank].clone()
    eaves.matmul_all_reduce(x, b[rank], out=x, chunks=3)
    assert_rounded(x, cat(a, 1).double() @ cat(b).double())
    eaves.all_reduce(x := a[rank].clone(), out=x)
    assert_rounded(x, sum(a))
    assert_close(eaves.all_reduce(a[rank].numpy(), group=torch.distributed.group.WORLD), x.numpy())
    assert eaves.all_gather_matmul(a[rank].to("meta"), b[rank].to("meta")).shape == (6 * ranks, 4)


def check_compiled():
    rank, ranks = place()

    def block(x, up, down, ids, group):
        hidden = eaves.gelu(eaves.all_gather_matmul(x, up, group=group))
        x = eaves.matmul_reduce_scatter(hidden, down, group=group)
        rows, _, *handle = eaves.moe_dispatch(x, ids, 2 * ranks, group)
        return eaves.all_reduce(eaves.moe_combine(rows * 2, *handle, group=group))

    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    for rows in (5, 11):
        given = [
            each(k, s)[rank].requires_grad_() for k, s in enumerate([(rows, 7), (7, 9), (9, 7)])
        ]
        ids = each("ids", (rows, 3), torch.int64, 2 * ranks)[rank]
        found = [f(*given, ids, torch.distributed.group.WORLD) for f in (compiled, block)]
        assert_close(*((y, torch.autograd.grad(y, given, y.detach())) for y in found))
    assert counter.frame_count == 1
