"""The Python door: kinds of array, promotion, bad arguments, stubs and the GIL."""

import gc
import inspect
import itertools
import subprocess
import sys
import threading
import time

import eaves
import ml_dtypes
import numpy as np
import pytest
import torch
from eaves._ops import OPERATORS
from eaves.spec.calls import DTYPES
from hypothesis import given, settings
from hypothesis import strategies as st


class Foreign:
    """An array of a library that eaves knows only through DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __array_namespace__(self):
        return self

    def from_dlpack(self, other):
        return Foreign(torch.from_dlpack(other))


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
def test_numpy_in_numpy_out(dtype):
    x = np.random.default_rng(0).normal(size=(33, 70)).astype(dtype)
    as_torch = torch.from_numpy(x.astype(np.float64)).to(DTYPES[np.dtype(dtype).name])
    y = eaves.rms_norm(x[::-1, ::-1], x[0])
    assert (type(y), y.dtype, y.flags.writeable) == (np.ndarray, dtype, True)
    expected = eaves.rms_norm(as_torch.flip(0, 1), as_torch[0])
    np.testing.assert_array_equal(y.astype(np.float64), expected.double().numpy())

    assert eaves.layer_norm(x.reshape(33, 7, 10), (7, 10)).shape == (33, 7, 10)
    (gradient,) = eaves.vjp(eaves.sum, np.arange(33).astype(dtype), ["x"], x, 1)
    np.testing.assert_array_equal(gradient, np.arange(33).astype(dtype)[:, None].repeat(70, 1))


def test_out_writes_to_the_callers_memory():
    base = np.zeros((4, 6), ml_dtypes.bfloat16)
    view = base[::-1, 1::2]
    assert eaves.add(view, np.arange(3, dtype=np.float32), out=view) is view
    np.testing.assert_array_equal(base.astype(float), [[0, 0, 0, 1, 0, 2]] * 4)


def test_numpy_scalars_are_numbers():
    x = np.ones(3, np.float16)
    for scalar in (np.float32(2), np.float64(2), np.int64(2), ml_dtypes.bfloat16(2)):
        y = eaves.mul(x, scalar)
        assert (y.dtype, y.tolist()) == (np.float16, [2, 2, 2])
    assert eaves.mul(torch.ones(1), np.float32(2)) == 2
    assert eaves.sum(x, np.int64(0)) == 3


def test_any_dlpack_array():
    x = torch.randn(5, 40).bfloat16().T
    y = eaves.silu(Foreign(x))
    gc.collect()
    assert isinstance(y, Foreign)
    assert torch.equal(y.tensor, eaves.silu(x))
    eaves.silu(Foreign(x), out=Foreign(x))
    assert torch.equal(y.tensor, x)
    (gradient,) = eaves.vjp(eaves.sum, Foreign(x[:, 0]), ["x"], Foreign(x), 1)
    assert torch.equal(gradient.tensor, x[:, :1].expand(40, 5))


def test_results_are_ordinary_torch_tensors():
    y = eaves.exp(torch.zeros(4))
    assert y.resize_(8)[:4].tolist() == [1] * 4
    version = y._version
    eaves.neg(y, out=y)
    assert y._version > version


def test_lazily_negated_tensors_are_read_with_their_sign():
    assert eaves.relu(torch._neg_view(-torch.ones(2))).tolist() == [1, 1]


def test_only_plain_arrays_take_the_short_way():
    def short(*arrays):
        return OPERATORS["mul"].call_plain(arrays)

    x, w = torch.full((2,), 3.0), torch.nn.Parameter(torch.ones(2))
    eaves.relu(x), eaves.relu(x.numpy())  # A library is known from its first call on.
    assert short(x, 2).tolist() == short(x.numpy(), 2).tolist() == [6, 6]
    with torch.no_grad():
        assert short(x, w).tolist() == [3, 3]
    for other in w, x._neg_view(), x.to("meta"), torch._efficientzerotensor(2), x.numpy():
        assert short(x, other) is None
    with torch.autograd.forward_ad.dual_level():
        assert short(x, x) is None


def test_promotion_follows_pytorch():
    dtypes = [d for d in DTYPES.values() if d.is_signed or d.itemsize == 1]  # Those PyTorch mixes.
    operands = [torch.ones(shape, dtype=d) for d in dtypes for shape in ((), (2,))]
    for a, b in itertools.product(operands, [*operands, True, 2, 2.5]):
        for name in ("mul", "div", "add"):
            torch.testing.assert_close(getattr(eaves, name)(a, b), getattr(torch, name)(a, b))


def test_casts_between_all_dtypes():
    for source, target in itertools.product(DTYPES.values(), repeat=2):
        x = torch.tensor([0, 1, 2.75, 100, 127] * 9).to(source)
        assert eaves.cast(x, target).tolist() == x.to(target).tolist()
    assert eaves.cast(np.array([2**64 - 1], np.uint64), float) == 2.0**64
    assert eaves.cast(np.array([-1.5, 300]), "uint8").tolist() == [255, 44]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_out_is_refused_exactly_when_it_overlaps_in_part(data):
    base = np.arange(60, dtype=np.float32).reshape(6, 10)
    rows, columns = data.draw(st.integers(1, 3)), data.draw(st.integers(1, 3))

    def view():
        steps = [data.draw(st.sampled_from(choices)) for choices in ([1, 2, -1], [1, 2, 3, -2])]
        stepped = base[:: steps[0], :: steps[1]]
        top = data.draw(st.integers(0, stepped.shape[0] - rows))
        left = data.draw(st.integers(0, stepped.shape[1] - columns))
        return stepped[top : top + rows, left : left + columns]

    x, out = view(), view()
    if np.shares_memory(x, out) and not np.array_equal(x, out):
        with pytest.raises(ValueError, match="partial overlap"):
            eaves.neg(x, out=out)
    else:
        expected = -x
        np.testing.assert_array_equal(eaves.neg(x, out=out), expected)


def test_an_out_inside_the_inputs_elements_overlaps():
    base = np.ones(8, dtype=np.float32)
    upper_halves = base.view(np.float16)[1::4]
    with pytest.raises(ValueError, match="partial overlap"):
        eaves.neg(base[::2], out=upper_halves)


def test_twelve_axes():
    x = torch.randn([2] * 12).permute(*range(1, 12, 2), *range(0, 12, 2))
    torch.testing.assert_close(eaves.sum(x, [0, 3, 4, 9]), x.sum([0, 3, 4, 9]))
    torch.testing.assert_close(eaves.softmax(x, 5), x.softmax(5))
    torch.testing.assert_close(eaves.add(x, x.mT), x + x.mT)


X = torch.ones(2, 3)
READ_ONLY = np.broadcast_to(np.zeros(3), (3,))
BAD_CALLS = [
    (
        lambda: eaves.add(X, torch.ones(4)),
        ValueError,
        "add: other: expected a shape that broadcasts with [2, 3], got [4]",
    ),
    (
        lambda: eaves.rms_norm(X, torch.ones(4)),
        ValueError,
        "rms_norm: w: expected shape [3] (x's last axis), got [4]",
    ),
    (lambda: eaves.rms_norm(X, eps=-1), ValueError, "rms_norm: eps: expected zero or more, got -1"),
    (
        lambda: eaves.rms_norm(X, eps=float("nan")),
        ValueError,
        "rms_norm: eps: expected zero or more, got nan",
    ),
    (
        lambda: eaves.rms_norm(X, eps="small"),
        TypeError,
        "rms_norm: eps: expected a number, got 'small'",
    ),
    (
        lambda: eaves.rms_norm(X.long()),
        TypeError,
        "rms_norm: x: expected a floating dtype, got int64",
    ),
    (
        lambda: eaves.rms_norm_gated(X, X.T),
        ValueError,
        "rms_norm_gated: z: expected shape [2, 3] (x's), got [3, 2]",
    ),
    (
        lambda: eaves.layer_norm(X, [2]),
        ValueError,
        "normalized_shape: expected the last sizes of [2, 3], got [2]",
    ),
    (
        lambda: eaves.batch_norm(X, X[0], X[:, 0]),
        ValueError,
        "running_var: expected shape [3] (x's channels), got [2]",
    ),
    (
        lambda: eaves.batch_norm(X[:1], None, None, training=True),
        ValueError,
        "x: expected more than one value for each channel",
    ),
    (lambda: eaves.softmax(X, 2), IndexError, "softmax: dim: expected an axis from -2 to 1, got 2"),
    (lambda: eaves.softmax(X, 2**32), IndexError, "got 4294967296"),
    (lambda: eaves.softmax(X, None), TypeError, "softmax: dim: expected an integer, got None"),
    (
        lambda: eaves.softmax(X.int(), 0),
        TypeError,
        "softmax: x: expected a floating dtype, got int32",
    ),
    (lambda: eaves.sum(X, [0, -2]), ValueError, "sum: dim: expected each axis once, got [0, -2]"),
    (lambda: eaves.mean(X.long()), TypeError, "mean: x: expected a floating dtype, got int64"),
    (
        lambda: eaves.gelu(X, approximate="fast"),
        ValueError,
        "gelu: approximate: expected none, tanh or sigmoid, got fast",
    ),
    (lambda: eaves.clamp(X), ValueError, "clamp: min or max: expected at least one, got neither"),
    (lambda: eaves.where(X, X, X), TypeError, "where: condition: expected bool, got float32"),
    (
        lambda: eaves.masked_fill(X.char(), X > 0, 300),
        ValueError,
        "value: expected a value that int8 holds, got 300",
    ),
    (
        lambda: eaves.pow(X.long(), -1),
        ValueError,
        "pow: exponent: expected zero or more for integers, got -1",
    ),
    (lambda: eaves.add(X.int(), 1, alpha=0.5), TypeError, "add: alpha: expected an integer"),
    (lambda: eaves.sub(X > 0, X), TypeError, "sub: x: expected a numeric dtype, got bool"),
    (lambda: eaves.add(X, None), TypeError, "add: other: expected a tensor, got none"),
    (lambda: eaves.add(X, [1]), TypeError, "add: other: expected an array or a number, got [1]"),
    (
        lambda: eaves.add(X, 2**70),
        TypeError,
        "add: other: expected an integer that fits in 64 bits",
    ),
    (lambda: eaves.add(X, X.numpy()), TypeError, "add: expected one kind of array"),
    (lambda: eaves.relu([1.0]), TypeError, "relu: x: expected an array, got list"),
    (
        lambda: eaves.relu(X.cfloat()),
        TypeError,
        "relu: x: expected a real dtype, got complex64",
    ),
    (
        lambda: eaves.relu(X.to(torch.uint64)),
        TypeError,
        "relu: x: expected a dtype that int64 holds",
    ),
    (lambda: eaves.relu(X.to_sparse()), TypeError, "relu: x: expected a dense array"),
    (
        lambda: eaves.relu(np.ones(3, ">f4")),
        TypeError,
        "relu: x: expected aligned elements in native byte order",
    ),
    (
        lambda: eaves.relu(np.array(["a"])),
        TypeError,
        "relu: x: expected a bool, integer, floating or complex dtype that eaves has",
    ),
    (lambda: eaves.relu(np.ma.ones(3)), TypeError, "masked array"),
    (
        lambda: eaves.relu(torch.ones([1] * 13)),
        TypeError,
        "relu: x: expected at most 12 axes, got 13",
    ),
    (
        lambda: eaves.cast(X, "int7"),
        TypeError,
        "cast: dtype: expected a bool, integer, floating or complex dtype that eaves has, "
        "got 'int7'",
    ),
    (
        lambda: eaves.relu(np.ones(3), out=READ_ONLY),
        TypeError,
        "relu: out: expected a writable array",
    ),
    (
        lambda: eaves.relu(X, out=X.long()),
        TypeError,
        "relu: out: expected a dtype that can hold float32, got int64",
    ),
    (
        lambda: eaves.relu(X, out=X[0]),
        ValueError,
        "relu: out: expected shape [2, 3] (the result's), got [3]",
    ),
    (
        lambda: eaves.max(X, 0, out=X[0]),
        ValueError,
        "max: out: expected 2 tensors, got 1",
    ),
    (
        lambda: eaves.relu(X.clone().requires_grad_(), out=X),
        ValueError,
        "when a derivative is tracked",
    ),
    (
        lambda: eaves.jvp(eaves.relu, {"x": X[0]}, X),
        ValueError,
        "relu: tangents: expected shape [2, 3]",
    ),
    (
        lambda: eaves.jvp(eaves.relu, {"y": X}, X),
        ValueError,
        "relu: expected distinct names from ['x']",
    ),
    (
        lambda: eaves.vjp(eaves.relu, X, ["x"], X.int()),
        TypeError,
        "relu: x: expected a floating array",
    ),
    (lambda: eaves.vjp(torch.relu, X, ["x"], X), TypeError, "expected an eaves operator"),
    (lambda: eaves.relu(np.broadcast_to(np.float32(0), (2**50,))), MemoryError, "allocate"),
]


@pytest.mark.parametrize(
    ("call", "kind", "message"), BAD_CALLS, ids=[bad[2][:40] for bad in BAD_CALLS]
)
def test_bad_input_is_named_and_changes_nothing(call, kind, message):
    with pytest.raises(kind) as raised:
        call()
    assert message in str(raised.value)
    assert X.tolist() == [[1, 1, 1]] * 2


def test_a_late_error_leaves_every_output_untouched():
    values, indices = torch.zeros(2), torch.zeros(2, dtype=torch.bool)
    with pytest.raises(TypeError, match="can hold int64"):
        eaves.max(X, 1, out=(values, indices))
    assert not values.any()


def test_calls_leak_no_references():
    x = np.ones(4)
    before = sys.getrefcount(x)
    for _ in range(50):
        eaves.add(x, x, out=x)
        with pytest.raises(IndexError):
            eaves.sum(x, 3)
    assert sys.getrefcount(x) == before


def test_the_gil_is_released():
    """With thread switching off, the other thread can only run if the call lets it."""
    x, ticks, stop = np.ones(1 << 22), [], threading.Event()

    def tick():
        while not stop.is_set():
            ticks.append(None)
            time.sleep(0)

    other, interval = threading.Thread(target=tick), sys.getswitchinterval()
    eaves.tanh(x, out=x)
    sys.setswitchinterval(1e4)
    try:
        other.start()
        start = len(ticks)
        assert any(eaves.tanh(x, out=x) is x and len(ticks) > start for _ in range(200))
    finally:
        stop.set()
        other.join()
        sys.setswitchinterval(interval)


def test_signatures_come_from_the_headers():
    expected = "(x, w=None, eps=1e-06, *, offset=0.0, bias=None, out=None)"
    assert str(inspect.signature(eaves.rms_norm)) == expected
    assert eaves.sqrt.__doc__ == "The square root."
    assert eaves.max(X, 0)._fields == ("values", "indices")


def test_numpy_needs_no_pytorch():
    script = "import sys, numpy, eaves; assert eaves.sum(numpy.ones(3)) == 3"
    script += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
