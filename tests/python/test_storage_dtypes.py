"""Complex and float8: what moves and converts them, and that everything else refuses them."""

import eaves
import ml_dtypes
import numpy as np
import pytest
import torch
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec import SPECS
from eaves.spec.accuracy import compare
from eaves.spec.calls import Call
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler
from support import LAYOUTS, relaid

pytestmark = pytest.mark.portable

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex64, torch.complex128]
float8 = pytest.mark.parametrize("dtype", FLOAT8, ids=str)
storage = pytest.mark.parametrize("dtype", FLOAT8 + COMPLEX, ids=str)


def outside(dtype):
    return getattr(ml_dtypes, str(dtype).removeprefix("torch."))


def all_values(dtype):
    size = 8 * dtype.itemsize
    bits = torch.arange(-(2 ** (size - 1)), 2 ** (size - 1))
    return bits.to(getattr(torch, f"int{size}")).view(dtype)


def widened(x):
    if x.dtype not in FLOAT8:
        return x if x.is_complex() else x.double()
    return torch.from_numpy(x.view(torch.uint8).numpy().view(outside(x.dtype)).astype("f8"))


def same(got, expected):
    """Zeros have signs, and all NaN are one."""
    got, expected = widened(got), widened(expected)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)
    assert got.is_complex() or (got.signbit() == expected.signbit())[~got.isnan()].all()


def rounded(x, dtype):
    """By ml_dtypes, which gives NaN where eaves and PyTorch stop at 448."""
    x = x.float().clamp(-448, 448) if dtype == torch.float8_e4m3fn else x.float()
    with np.errstate(all="ignore"):
        return torch.from_numpy(x.numpy().astype(outside(dtype)).view("u1")).view(dtype)


@pytest.mark.kernels
@float8
def test_every_float8_widens_exactly(dtype):
    x = all_values(dtype)
    for wide in (torch.bfloat16, torch.float16, torch.float32, torch.float64):
        same(eaves.cast(x, wide), x)
        same(eaves.cast(x[1::3], wide), x[1::3])
    finite = x[widened(x).isfinite()]
    assert torch.equal(eaves.cast(finite, torch.int32), widened(finite).int())
    assert torch.equal(eaves.cast(x, torch.bool), widened(x) != 0)
    for other in FLOAT8:
        same(eaves.cast(x, other), rounded(widened(x), other))


@pytest.mark.kernels
@float8
def test_float8_rounds_to_nearest_even(dtype):
    for source in (torch.bfloat16, torch.float16, torch.int16):
        same(eaves.cast(all_values(source), dtype), rounded(all_values(source), dtype))
    values = widened(all_values(dtype))
    values = torch.cat([values[values.isfinite()], torch.tensor([-65536.0, 65536])]).sort().values
    ties = (values[1:] + values[:-1]) / 2
    for toward in (ties, values[1:], values[:-1]):
        near = ties.float().nextafter(toward.float())
        same(eaves.cast(near, dtype), rounded(near, dtype))
        same(eaves.cast(near[1::2], dtype), rounded(near[1::2], dtype))
        # A float64 just off a tie must not be rounded onto it first.
        same(eaves.cast(ties.nextafter(toward), dtype)[ties != 0], rounded(near, dtype)[ties != 0])
    huge = torch.tensor([2**64 - 1], dtype=torch.uint64)
    same(eaves.cast(huge, dtype), rounded(torch.tensor([2.0**64]), dtype))


@float8
def test_maps_and_rows_round_once_to_float8(dtype):
    x = torch.randn(37, 70, generator=torch.manual_seed(0)).bfloat16()
    for f in (lambda x, **k: eaves.mul(x, 1.1, **k), lambda x, **k: eaves.rms_norm(x, **k)):
        for part in (x, x[:, :5], x.T):
            out = torch.empty(part.shape, dtype=dtype)
            same(f(part, out=out), rounded(f(part.float()), dtype))


def sample(dtype, *shape):
    x = torch.randn(shape, dtype=torch.complex128, generator=torch.manual_seed(0))
    return (x if dtype.is_complex else x.real).to(dtype)


@storage
def test_layout_operators_move_them(dtype):
    x = sample(dtype, 5, 34, 19)
    wide = widened(x)
    for layout in LAYOUTS:
        same(eaves.contiguous(relaid(x, layout)), x)
    same(eaves.permute(x, (2, 0, 1)), wide.permute(2, 0, 1).to(dtype))
    same(eaves.cat([x, x[:, :3]], 1), torch.cat([wide, wide[:, :3]], 1).to(dtype))
    same(
        eaves.pad(x, (1, 2), value=1.5), torch.nn.functional.pad(wide, (1, 2), value=1.5).to(dtype)
    )
    same(eaves.copy(torch.empty(3, dtype=dtype), x[0, 0, 0]), x[0, 0, 0].expand(3))


@pytest.mark.cpu_only
@storage
def test_they_cross_to_numpy_and_dlpack(dtype):
    x = sample(dtype, 4, 6)
    array = x.numpy() if dtype.is_complex else x.view(torch.uint8).numpy().view(outside(dtype))
    turned = eaves.permute(array[:, ::2], (1, 0))
    assert turned.dtype == array.dtype and turned.tobytes() == array[:, ::2].T.tobytes()
    assert eaves.cast(np.ones(2), array.dtype).astype(complex).tolist() == [1, 1]

    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

    same(torch.from_dlpack(eaves.contiguous(Foreign())), x)


def test_complex_conversions():
    z, x = sample(torch.complex128, 7), torch.arange(7)
    same(eaves.cast(z, torch.complex64), z.cfloat())
    same(eaves.cast(x, torch.complex128), x.cdouble())
    same(eaves.neg(x, out=torch.empty_like(z)), x.neg().cdouble())
    same(eaves.contiguous(z.conj()), z.conj())
    with pytest.raises(TypeError, match="cast: dtype: expected one that can hold complex128"):
        eaves.cast(z, torch.float64)
    with pytest.raises(TypeError, match="copy: src: expected a real dtype, got complex128"):
        eaves.copy(x, z)
    with pytest.raises(TypeError, match="out: expected tensors that hold their own values"):
        eaves.contiguous(z, out=torch.empty_like(z).conj())
    assert x.tolist() == list(range(7))


@pytest.mark.cpu_only
def test_complex_strides_count_whole_elements():
    z = np.lib.stride_tricks.as_strided(np.ones(8, np.complex64), (3,), (12,))
    with pytest.raises(TypeError, match="angle: x: expected strides of whole elements"):
        eaves.angle(z)


@storage
def test_derivatives_pass_through_a_cast(dtype):
    x = torch.tensor([1.1, -2.3], requires_grad=True)
    seed = sample(dtype, 2)
    (gradient,) = torch.autograd.grad(eaves.cast(x, dtype), x, seed)
    same(gradient, widened(seed).real.float())
    same(eaves.jvp(eaves.cast, {"x": x.detach()}, x.detach(), dtype)[1], x.detach().to(dtype))


def variants(name, arguments):
    """Which parameters get a storage dtype: each tensor, all floating ones, and each dtype."""
    tensors = [k for k, x in arguments.items() if torch.is_tensor(x)]
    # A uint8 scale is an exponent, whose dtype also says how large its blocks are.
    tensors = [
        k for k in tensors if not (k.endswith("scale") and arguments[k].dtype == torch.uint8)
    ]
    yield from ([k] for k in tensors)
    yield [k for k in tensors if arguments[k].is_floating_point()]
    # Those that quantise have no float32 form: see test_fused_norms.py and test_quantization.py.
    quantises = name.endswith(("_quant", "_quantize")) or name in ("quantize", "moe_dispatch")
    if not (SPECS[name].steps or quantises or arguments.get("output_scale") is not None):
        dtypes = (p.name for p in OPERATORS[name].parameters if p.type == "dtype")
        yield from ([k] for k in dtypes if k != "transfer")  # No result has that: see ranks/.


def is_right(run, stored, got, is_product):
    """Whether `got` is what the same values give as reals, which `run` takes a function to."""
    if stored.is_complex:
        real, imaginary, zero = map(run, (torch.real, torch.imag, lambda z: z.real * 0))
        expected = [
            torch.complex(a.double(), b.double() - c.double()) if y.is_complex() else a
            for y, a, b, c in zip(got, real, imaginary, zero, strict=True)
        ]
        if not all(y.is_complex() or y.equal(b) for y, b in zip(got, imaginary, strict=True)):
            return False
    else:
        expected = run(lambda x: x.float())
        if is_product:  # float8 has kernels of its own, which add in another order.
            pairs = zip(got, expected, strict=True)
            return all(
                compare(y, x, None, x.double().nan_to_num(0, 0, 0).abs().max()).error <= 1
                for y, x in pairs
            )
    return all(compare(y, x, 1).error <= 1 for y, x in zip(got, expected, strict=True))


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", SPECS)
def test_an_operator_refuses_them_or_is_right(name):
    calls = [Call(f"{name}({text})") for text in SPECS[name].calls]
    takes_complex = any("complex" in text for text in SPECS[name].calls)
    for call, dtype in ((call, dtype) for call in calls for dtype in FLOAT8 + COMPLEX):
        case = call.case(torch.float32, dict.fromkeys(call.symbols, 3))
        arguments = Sampler().arguments(SPECS[name], case)
        if takes_complex and (dtype.is_complex or "complex" in call.text):
            continue
        for names in filter(None, variants(name, arguments)):
            stored = {
                k: (x.cfloat() * (1 + 2j) if dtype.is_complex else x).to(dtype)
                for k in names
                if torch.is_tensor(x := arguments[k])
            }

            def run(part=None, option=torch.float32, names=names, stored=stored, given=arguments):
                new = {k: part(stored[k]) if k in stored else option for k in names}
                return Problem(name, "forward", given | new).prepare(FUNCTIONS[name])()

            try:
                got = run(lambda x: x, dtype)
            except (TypeError, ValueError) as error:
                assert str(error).startswith(f"{name}: "), (case, names, dtype)
                assert error.__class__ is TypeError or str(dtype)[6:] in str(error), (case, names)
                continue
            if not stored:
                expected = [y.cdouble() if dtype.is_complex else y for y in run()]
                assert got[0].dtype == dtype and compare(got[0], expected[0], 1).error <= 1, case
            else:
                assert is_right(run, dtype, got, name == "grouped_mm"), (case, names, dtype)
