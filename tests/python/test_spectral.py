"""Complex results and their derivatives, each way of transforming, and Cholesky's panels."""

import math
import re

import eaves
import numpy as np
import pytest
import scipy.linalg
import torch
from torch.autograd import gradcheck, gradgradcheck

pytestmark = pytest.mark.portable

wide = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.manual_seed(sum(shape)))


def assert_near(got, expected, roundings):
    """Beside the size of the whole, as transforms and factors are judged."""
    expected = torch.as_tensor(expected)
    assert got.shape == expected.shape
    bound = roundings * torch.finfo(got.dtype).eps * expected.abs().max()
    assert (got - expected).abs().max() <= bound


# Each radix, a chirp, long lines with even, odd and prime sides, and long ones without factors.
LENGTHS = [1, 2, 3, 6, 31, 37, 74, 400, 1024, 1025, 4099, 8192, 3 * 5 * 7 * 99, 37 * 41 * 4, 32771]


@pytest.mark.kernels
@wide
def test_rfft_of_every_kind_of_length(dtype):
    for length, lines in ((n, k) for n in LENGTHS for k in ((1, 19) if n < 2000 else (3,))):
        x = normal(lines, length, dtype=dtype)
        y = eaves.rfft(x)
        # NumPy's own float64 errs by more than this.
        assert_near(y, np.fft.rfft(x.numpy().astype(np.longdouble)).astype(complex), 4)
        assert not y[:, 0].imag.any() and (length % 2 or not y[:, -1].imag.any())


@pytest.mark.cpu_only
def test_threads_share_one_long_line(threads):
    x = normal(2**17, dtype=torch.float32)
    threads(1)
    alone = eaves.rfft(x)
    threads(3)
    assert torch.equal(eaves.rfft(x), alone)
    assert_near(alone, np.fft.rfft(x.double().numpy()), 4)


def test_lines_do_not_reach_each_other():
    x = normal(5, 12, dtype=torch.float32)
    expected = eaves.rfft(x)
    x[1], x[3] = math.nan, 1e30
    assert torch.equal(eaves.rfft(x)[::2], expected[::2])


def test_rfft_options():
    x = torch.arange(24).view(2, 3, 4)
    for options in ((), (3, 0, "forward"), (2, 1), (9, -1, "ortho")):
        torch.testing.assert_close(eaves.rfft(x, *options), torch.fft.rfft(x, *options))
    assert eaves.rfft(torch.ones(2, 0), 4).equal(torch.zeros(2, 3, dtype=torch.cfloat))


@pytest.mark.filterwarnings("ignore:A window was not provided")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hop_length": 13, "win_length": 5, "center": False},
        {"hop_length": 2**62, "pad_mode": "constant", "onesided": False},
    ],
    ids=str,
)
def test_stft_without_a_window(options):
    x = normal(2, 3, 50)
    expected = torch.stft(x.flatten(0, 1), 9, **options, return_complex=True).unflatten(0, (2, 3))
    torch.testing.assert_close(eaves.stft(x, 9, **options), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_angles_of_special_values(dtype):
    sizes = torch.tensor([0, 1e-42, 1e-20, 1, 3, 3e38, math.inf, math.nan], dtype=dtype.to_real())
    parts = torch.cat([sizes, -sizes])
    z = eaves.complex(parts[:, None], parts)
    expected = torch.from_numpy(np.angle(z.cdouble().numpy())).to(parts.dtype)
    got = eaves.angle(z)
    torch.testing.assert_close(got, expected, atol=2e-45, rtol=3e-7, equal_nan=True)
    assert (got.signbit() == expected.signbit())[~got.isnan()].all()
    torch.testing.assert_close(eaves.angle(z.conj()), -got, equal_nan=True)
    torch.testing.assert_close(eaves.angle(parts), parts.angle(), equal_nan=True)


def test_the_gradient_of_an_angle_stays_in_range():
    z = torch.tensor([0, 1e30j, 1e-30], requires_grad=True)
    (gradient,) = torch.autograd.grad(eaves.angle(z).sum(), z)
    torch.testing.assert_close(gradient, torch.tensor([0, -1e-30, 1e30j]), atol=0, rtol=1e-6)


COMPLEX_CALLS = {
    "complex": (eaves.complex, (3, 1), (4,)),
    "rfft": (eaves.rfft, (2, 8)),
    "padded rfft": (lambda x: eaves.rfft(x, 7, 0, "ortho"), (5, 2)),
    "cut rfft": (lambda x: eaves.rfft(x, 2), (5,)),
    "stft": (lambda x, w: eaves.stft(x, 8, 3, 5, w, normalized=True), (2, 21), (5,)),
    "two-sided stft": (lambda x, w: eaves.stft(x, 6, 7, window=w, onesided=False), (20,), (6,)),
    "moved": (lambda x: eaves.cat([eaves.rfft(x), eaves.cast(x, "complex128")], 0), (5,)),
    "angle": (lambda x, y: eaves.angle(eaves.complex(x, y)), (5,), (5,)),
}


@pytest.mark.parametrize("name", COMPLEX_CALLS)
def test_derivatives_through_complex_numbers(name):
    f, *shapes = COMPLEX_CALLS[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    options = {"fast_mode": True, "atol": 1e-7, "rtol": 1e-5}
    assert gradcheck(f, inputs, check_forward_ad=True, **options)
    if name != "angle":
        assert gradgradcheck(f, inputs, check_fwd_over_rev=True, **options)
        return
    (first,) = torch.autograd.grad(f(*inputs).sum(), inputs[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="angle: no second derivative"):
        first.sum().backward()


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.cpu_only)])
def test_a_spectral_loss_has_pytorchs_gradients(compiled):
    x, w = normal(2, 900).bfloat16().requires_grad_(), torch.hann_window(64).requires_grad_()

    def ours(x, w):
        return eaves.stft(x, 64, 16, window=w, center=False).abs().sum()

    loss = torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours
    theirs = torch.stft(x.float(), 64, 16, window=w, center=False, return_complex=True).abs().sum()
    expected = torch.autograd.grad(theirs, (x, w))
    torch.testing.assert_close(
        torch.autograd.grad(loss(x, w), (x, w)), expected, atol=1e-3, rtol=8e-3
    )


@pytest.mark.kernels
@wide
@pytest.mark.parametrize(("count", "size"), [(1, 1), (3, 33), (2, 129), (1, 400)])
def test_cholesky_in_panels(count, size, dtype):
    a = normal(count, size, 2 * size)
    x = (a @ a.mT / size + torch.eye(size)).to(dtype)
    expected = np.stack([scipy.linalg.cholesky(m, lower=True) for m in x.double().numpy()])
    unread = x + torch.full_like(x, math.nan).triu(1)
    for y in (eaves.cholesky(unread), eaves.cholesky(unread.mT, upper=True).mT):
        assert_near(y, expected, 8)
        assert not y.triu(1).any()


def test_choleskys_gradient_is_pytorchs_for_a_matrix_that_stays_symmetric():
    a = normal(2, 5, 9).requires_grad_()
    ours, theirs = (f(a @ a.mT).sin().sum() for f in (eaves.cholesky, torch.linalg.cholesky))
    torch.testing.assert_close(torch.autograd.grad(ours, a), torch.autograd.grad(theirs, a))


@pytest.mark.cpu_only
@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize("bad", [0, -1, math.nan])
def test_a_matrix_without_a_factor_leaves_the_output(size, bad):
    x = torch.eye(size).repeat(3, 1, 1)
    x[1, -1, -1] = bad
    out = torch.full_like(x, 7).mT
    with pytest.raises(ValueError, match=r"cholesky: x: expected positive-definite .* place 1 "):
        eaves.cholesky(x, out=out)
    assert out.eq(7).all()


X = torch.zeros(2, 9)
ERRORS = {
    "complex: imag: expected a floating dtype": lambda: eaves.complex(X, X.int()),
    "complex: imag: expected a shape that broadcasts": lambda: eaves.complex(X, X.T),
    "rfft: x: expected a real dtype": lambda: eaves.rfft(X.cfloat()),
    "rfft: x: expected at least one axis": lambda: eaves.rfft(X[0, 0]),
    "rfft: n: expected a length from 1": lambda: eaves.rfft(X, 0),
    "rfft: dim: expected an axis": lambda: eaves.rfft(X, dim=2),
    "rfft: norm: expected backward": lambda: eaves.rfft(X, norm="both"),
    "rfft: out: expected a dtype that can hold complex64": lambda: eaves.rfft(X, out=X[:, :5] + 0),
    "stft: hop_length: expected a positive": lambda: eaves.stft(X, 3),
    "stft: win_length: expected an integer from 1": lambda: eaves.stft(X, 4, 1, 5),
    "stft: window: expected shape [4]": lambda: eaves.stft(X, 4, window=X[0]),
    "stft: pad_mode: expected constant": lambda: eaves.stft(X, 4, pad_mode="edge"),
    "stft: x: expected at least 10 samples": lambda: eaves.stft(X, 18),
    "stft: x: expected at least 12 samples": lambda: eaves.stft(X, 12, center=False),
    "cholesky: x: expected square matrices": lambda: eaves.cholesky(X),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors(message):
    with pytest.raises((TypeError, ValueError, IndexError), match=re.escape(message)):
        ERRORS[message]()
