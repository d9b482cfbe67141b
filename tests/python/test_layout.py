"""Slices, splits, diagonals, windows and creation: known values, other libraries, and bad input."""

import math
import random
import re

import eaves
import numpy as np
import pytest
import torch
import torch.nn.functional as F

pytestmark = pytest.mark.portable

HUGE = 2**63 - 1


def counted(*shape, dtype=torch.float32):
    return torch.arange(math.prod(shape)).view(shape).to(dtype)


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def random_slice(chooser, shape):
    """A NumPy index, and the same as arguments."""
    kinds = [chooser.choice(["range"] * 3 + ["index"]) for _ in shape]
    sizes = list(shape)
    first, last = sorted(chooser.choices(range(len(shape) + 1), k=2))
    if chooser.random() < 0.5:
        kinds[first:last], sizes[first:last] = ["ellipsis"], [0]
    else:
        del kinds[last:], sizes[last:]
    for _ in range(chooser.randrange(3)):
        at = chooser.randint(0, len(kinds))
        kinds.insert(at, "new_axis"), sizes.insert(at, 0)
    index, given = [], {"start": [], "end": [], "step": []}
    for k, (kind, n) in enumerate(zip(kinds, sizes, strict=True)):
        start, end = (chooser.choice([*range(-n - 2, n + 3), HUGE, -HUGE - 1]) for _ in range(2))
        step = chooser.choice([1, 1, 1, 2, 2, 3, -1, -1, -2, -3, HUGE, -HUGE - 1])
        masks = [name for name in ("begin", "end") if chooser.random() < 0.5]
        if kind == "range":
            index.append(
                slice(None if "begin" in masks else start, None if "end" in masks else end, step)
            )
        elif kind == "index":
            index.append(start := chooser.randrange(-n, n))
            masks.append("shrink_axis")
        else:
            index.append(... if kind == "ellipsis" else None)
            masks.append(kind)
        for name, value in (("start", start), ("end", end), ("step", step)):
            given[name].append(value)
        for name in masks:
            given[f"{name}_mask"] = given.get(f"{name}_mask", 0) | 1 << k
    return tuple(index), given


def test_slices_follow_numpy():
    chooser = random.Random(0)
    for _ in range(300):
        x = counted(*chooser.choices([1, 2, 3, 4, 6, 7], k=chooser.randint(1, 4))) + 1
        index, given = random_slice(chooser, x.shape)
        part = torch.from_numpy(np.array(x.numpy()[index], order="C").copy())
        same(eaves.slice(x, **given), part)

        changed, gradient = x.clone(), torch.zeros_like(x)
        changed.numpy()[index], gradient.numpy()[index] = -part.numpy(), part.numpy()
        same(eaves.vjp(eaves.slice, part, ["x"], x, **given)[0], gradient)
        same(eaves.slice_scatter(x, -part, **given), changed)
        eaves.slice_scatter(x, -part, **given, out=x)
        same(x, changed)


def test_slice_scatter_reads_its_source_before_it_writes():
    x = counted(50_000)
    eaves.slice_scatter(x, x[:-1], 0, 1, out=x)
    same(x, (counted(50_000) - 1).clamp(min=0))


def test_a_split_may_have_many_parts():
    chooser = random.Random(1)
    sizes = [chooser.randrange(4) for _ in range(1500)]
    x = counted(3, sum(sizes), dtype=torch.int16)
    same(eaves.split(x, sizes, 1), x.split(sizes, 1))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_parts_that_share_cache_lines(dtype):
    x = (counted(300_001, 3, dtype=torch.int64) % 251).to(dtype)
    same(eaves.unbind(x, 1), x.unbind(1))


def test_part_counts_follow_pytorch():
    for size in range(8):
        x = counted(size)
        same(eaves.unbind(x), x.unbind())
        for n in range(1, 9):
            same(eaves.chunk(x, n), x.chunk(n))
            same(eaves.split(x, n), x.split(n))


def test_results_are_new_memory():
    x = torch.ones(1, 1)
    results = [*eaves.split(x, 1), *eaves.unbind(x), eaves.slice(x), eaves.diagonal(x)]
    results += [eaves.broadcast_to(x, [1, 1]), eaves.tile(x, 1), eaves.as_strided(x, 1, 1)]
    for y in results:
        y.zero_()
    assert x.item() == 1


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (4, 3), (8, 3), (10, 3), (5, 1), (3, 3, 3)])
@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal_follows_numpy(shape, wrap):
    x, expected = counted(*shape), counted(*shape)
    np.fill_diagonal(expected.numpy(), -1, wrap)
    same(eaves.fill_diagonal(x, -1, wrap), expected)
    same(eaves.fill_diagonal(x, -1, wrap, out=x), expected)


def test_a_diagonal_beyond_the_matrix_is_empty():
    for offset in (3, -2, HUGE, -HUGE - 1):
        assert eaves.diagonal(counted(2, 3), offset).shape == (0,)
        assert not eaves.eye(2, 3, offset=offset, like=torch.ones(1)).any()


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["tril", "triu"])
def test_wide_triangles(name, dtype):
    x = torch.randint(1, 99, (2, 90, 131)).to(dtype)
    for diagonal in (-(2**63), -90, -89, 0, 7, 130, 131, 2**63 - 1):
        expected = getattr(torch, name)(x, max(-200, min(diagonal, 200)))
        assert torch.equal(getattr(eaves, name)(x, diagonal), expected)
        turned, stepped = x.new_zeros(2, 131, 90).mT, x.new_zeros(2, 90, 262)[..., ::2]
        for y, out in ((same := x.clone(), same), (x, turned), (x, stepped)):
            assert torch.equal(getattr(eaves, name)(y, diagonal, out=out), expected)


def test_symmetric_padding_follows_numpy():
    x = counted(3, 4)
    expected = np.pad(x.numpy(), [(3, 1), (2, 4)], "symmetric")
    same(eaves.pad(x, [2, 4, 3, 1], "symmetric"), torch.from_numpy(expected))


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_depth_and_space_undo_each_other(mode, layout):
    x = counted(2, 8, 3, 5).contiguous(memory_format=layout)
    y = eaves.depth_to_space(x, 2, mode)
    assert y.is_contiguous(memory_format=layout)
    assert y[0, 0, 0, :2].tolist() == [0, 30 if mode == "DCR" else 15]
    same(eaves.space_to_depth(y, 2, mode), x)


def test_padded_repeats():
    x = torch.tensor([1.0, 2.0, 3.0])
    counts = torch.tensor([2, 0, 1])
    assert eaves.repeat_interleave(x, counts, padded_size=5).tolist() == [1, 1, 3, 0, 0]
    assert eaves.repeat_interleave(x, counts, padded_size=3).tolist() == [1, 1, 3]
    assert eaves.repeat_interleave(x, 2, padded_size=7).tolist() == [1, 1, 2, 2, 3, 3, 0]


def test_runs_of_very_different_lengths(threads):
    threads(3)
    counts = torch.tensor([0, 9, 1, 70_000, 0, 0, 8, 7] * 2 + [1] * 30_000 + [0])
    x = counted(len(counts))
    same(eaves.repeat_interleave(x, counts), x.repeat_interleave(counts))


def test_overlapping_windows_add_up_in_a_wide_type():
    x = torch.zeros(1999, dtype=torch.bfloat16)
    ones = torch.ones(1000, 1000, dtype=torch.bfloat16)
    expected = (1000 - (torch.arange(1999) - 999).abs()).bfloat16()
    same(eaves.vjp(eaves.unfold_copy, ones, ["x"], x, 0, 1000, 1)[0], expected)
    same(eaves.vjp(eaves.as_strided, ones, ["x"], x, [1000, 1000], [1, 1])[0], expected)


def test_col2im_of_any_windows():
    chooser = random.Random(2)
    for _ in range(40):
        window, gaps, steps = ([chooser.randint(1, most) for _ in range(2)] for most in (9, 3, 4))
        pads = [chooser.randrange(4) for _ in range(2)]
        size = [(k - 1) * d + chooser.randint(1, 70) for k, d in zip(window, gaps, strict=True)]
        form = F.unfold(torch.empty(1, 1, *size, device="meta"), window, gaps, pads, steps).shape
        x = counted(*form) % 61
        for columns in (x, x.mT.contiguous().mT):
            arguments = (size, window, gaps, pads, steps)
            same(eaves.col2im(columns, *arguments), F.fold(x, *arguments))


def test_unfold_without_axes():
    assert eaves.unfold_copy(torch.tensor(5.0), 0, 1, 1).tolist() == [5]


LIKE = {"like": torch.ones(1)}


def test_integer_ranges_are_exact():
    for bounds in (
        (2**62 + 1, 2**62 + 6, 2),
        (-HUGE - 1, HUGE, 2**62),
        (HUGE, -HUGE, -HUGE),
        (3, 3),
    ):
        assert eaves.arange(*bounds, **LIKE).tolist() == list(range(*bounds))
    assert eaves.arange(256, dtype=torch.uint8, **LIKE)[-1] == 255
    assert eaves.arange(2.5, dtype=torch.int32, **LIKE).tolist() == [0, 1, 2]


def test_sequences_are_rounded_once():
    assert eaves.arange(-1, 1, 0.1, **LIKE)[10] == 0
    y = eaves.arange(1 + 2**-8 + 2**-40, 2, dtype=torch.bfloat16, **LIKE)
    assert y.item() == 1 + 2**-7


def test_linspace_hits_its_ends_and_its_integers():
    y = eaves.linspace(0.1, 0.7, 50, dtype=torch.float64, **LIKE)
    assert (y[0].item(), y[-1].item()) == (0.1, 0.7)
    assert eaves.linspace(3, 9, 1, **LIKE).tolist() == [3]
    for steps in range(2, 60):
        y = eaves.linspace(0, 100, steps, dtype=torch.int64, **LIKE)
        assert y.tolist() == [100 * i // (steps - 1) for i in range(steps)]


def test_default_dtypes_follow_pytorch():
    for value in (True, 2, 2.5):
        same(eaves.full([2], value, **LIKE), torch.full([2], value))
    for end in (3, 3.0):
        same(eaves.arange(end, **LIKE), torch.arange(end))
    x = torch.tensor([[2, 0], [1, 4]])
    same(eaves.one_hot(x), F.one_hot(x))
    same(eaves.one_hot(x, off_value=0.5), F.one_hot(x).clamp(min=0.5))


@pytest.mark.cpu_only
def test_the_kind_of_a_created_array():
    assert type(eaves.arange(np.int64(3))) is np.ndarray
    assert type(eaves.eye(2, dtype=np.float16)) is np.ndarray
    assert type(eaves.eye(2, dtype=torch.float16)) is torch.Tensor
    assert type(eaves.full(2, 1, dtype=torch.int8, like=np.ones(1))) is np.ndarray
    assert eaves.linspace(0, 1, 3, like=torch.ones(1, device="meta")).is_meta
    assert not eaves.arange(3.0, like=torch.ones(1, requires_grad=True)).requires_grad
    out = torch.zeros(6)
    eaves.arange(1, 4, out=out[::2])
    assert out.tolist() == [1, 0, 2, 0, 3, 0]


X = counted(2, 3)
INDEX = torch.tensor([0, 4])
ERRORS = [
    (lambda: eaves.slice(X, 0, step=0), ValueError, "slice: step: expected steps other than zero"),
    (lambda: eaves.slice(X, [0, -2]), ValueError, "slice: dim: expected each axis once"),
    (lambda: eaves.slice(X, start=[0, 0], end=1), ValueError, "slice: end: expected 2 integers"),
    (lambda: eaves.slice(X, start=[0] * 3), ValueError, "slice: x: expected at least 3 axes"),
    (lambda: eaves.slice(X, start=2, shrink_axis_mask=1), IndexError, "slice: start: expected an"),
    (lambda: eaves.slice(X, end=[0, 0], ellipsis_mask=3), ValueError, "slice: ellipsis_mask: "),
    (
        lambda: eaves.slice_scatter(X, X, 1, 1),
        ValueError,
        "slice_scatter: src: expected shape [2, 2]",
    ),
    (lambda: eaves.split(X, [1, 1], 1), ValueError, "expected sizes that add up to 3"),
    (lambda: eaves.split(X, [4, -1], 1), ValueError, "expected sizes of zero or more"),
    (lambda: eaves.split(X, [HUGE, HUGE, 5], 1), ValueError, "split: split_size_or_sections: "),
    (lambda: eaves.split(X, 0), ValueError, "expected a positive size"),
    (lambda: eaves.split(X, [1.5]), TypeError, "expected an integer"),
    (lambda: eaves.chunk(X[:0], HUGE), ValueError, "chunk: x: expected at most 16777216 parts"),
    (lambda: eaves.unbind(X[0, 0]), ValueError, "unbind: x: expected at least one axis"),
    (lambda: eaves.as_strided(X, [2, 3], [3, 1], 1), IndexError, "within x's 6 elements"),
    (lambda: eaves.as_strided(X, [3], [HUGE]), ValueError, "as_strided: stride: "),
    (lambda: eaves.as_strided(X, [3], [-1], 2), ValueError, "as_strided: stride: "),
    (lambda: eaves.unfold_copy(X, 1, 4, 1), ValueError, "size: expected one from 0 to 3"),
    (lambda: eaves.broadcast_to(X, [4, 3]), ValueError, "broadcast_to: x: expected a shape that"),
    (
        lambda: eaves.permute(X, [1, 0], shape=[5]),
        ValueError,
        "permute: shape: expected 6 elements",
    ),
    (lambda: eaves.tile(X, [-1]), ValueError, "tile: dims: expected counts of zero or more"),
    (lambda: eaves.diagonal(X, 0, 1, -1), ValueError, "dim2: expected another axis than dim1"),
    (lambda: eaves.diag_embed(X, 2**40), ValueError, "diag_embed: offset: "),
    (lambda: eaves.diag_part(X), ValueError, "diag_part: x: expected a shape whose two halves"),
    (lambda: eaves.fill_diagonal(X[None], 0), ValueError, "expected two axes, or more of one size"),
    (lambda: eaves.fill_diagonal(X.byte(), 256), ValueError, "fill_value: expected a value that"),
    (lambda: eaves.pad(X, [4, 0], "symmetric"), ValueError, "widths up to the axis's size, 3"),
    (lambda: eaves.depth_to_space(X[None], 1, "dcr"), ValueError, "mode: expected DCR or CRD"),
    (lambda: eaves.col2im(X, 3, [1, 2]), ValueError, "a multiple of 2 rows, and 6 columns"),
    (lambda: eaves.repeat_interleave(X, 2, padded_size=11), ValueError, "padded_size: expected at"),
    (lambda: eaves.reverse_sequence(X, INDEX[:1]), ValueError, "lengths: expected shape [2]"),
    (lambda: eaves.arange(0, 5, -1, **LIKE), ValueError, "one that leads from start to end"),
    (lambda: eaves.arange(0.0, 5, 0, **LIKE), ValueError, "one that leads from start to end"),
    (lambda: eaves.arange(math.inf, **LIKE), ValueError, "arange: end: expected a finite number"),
    (lambda: eaves.arange(257, dtype=torch.uint8), ValueError, "a value that uint8 holds, got 256"),
    (lambda: eaves.arange(0, 2, 0.5, dtype=torch.int32), ValueError, "step: expected a whole"),
    (lambda: eaves.arange(X, **LIKE), TypeError, "arange: start: expected a number"),
    (lambda: eaves.linspace(0, 1, -1), ValueError, "linspace: steps: "),
    (lambda: eaves.full([2, -1], 0), ValueError, "full: size: expected sizes of zero or more"),
    (lambda: eaves.eye(2**40), ValueError, "eye: n: expected a result of fewer than 2^59"),
    (lambda: eaves.eye(2, like=3), TypeError, "eye: like: expected an array, got int"),
    (lambda: eaves.one_hot(X), TypeError, "one_hot: x: expected an integer dtype"),
    (lambda: eaves.one_hot(INDEX[:0]), ValueError, "one_hot: num_classes: expected a count"),
]


@pytest.mark.parametrize(("call", "error", "words"), ERRORS, ids=[words for *_, words in ERRORS])
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()


@pytest.mark.cpu_only
def test_bad_values_leave_the_output_alone():
    out = torch.full((2, 3), 7.0)
    with pytest.raises(IndexError, match="one_hot: x: expected values from 0 to 2, got 4"):
        eaves.one_hot(INDEX, 3, dtype=out.dtype, out=out)
    with pytest.raises(ValueError, match="lengths: expected values from 0 to 3, got 4"):
        eaves.reverse_sequence(X, INDEX, out=out)
    with pytest.raises(ValueError, match="expected at least the sum of the repeats, 4, got 2"):
        eaves.repeat_interleave(X, INDEX, 0, padded_size=2, out=out)
    with pytest.raises(ValueError, match="foreach_fill: value: expected a value that uint8 holds"):
        eaves.foreach_fill([out, X.byte()], -1)
    assert out.eq(7).all()
