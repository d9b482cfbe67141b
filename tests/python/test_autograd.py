"""eaves' own functions under PyTorch's autograd and torch.func."""

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.samples import Sampler
from support import assert_right
from torch.autograd import forward_ad


@pytest.mark.parametrize("name", SPECS)
def test_torch_func_jvp(name):
    call = Call(f"{name}({SPECS[name].calls[0]})")
    case = call.case(torch.float32, dict.fromkeys(call.symbols, 5))
    arguments = Sampler().arguments(SPECS[name], case)
    # A wrapper goes by way of torch.func, where the function itself would use eaves.jvp.
    assert_right(case, arguments, "jvp", function=lambda *a, **k: FUNCTIONS[name](*a, **k))


def block(library, x, w):
    if library is eaves:
        return eaves.softmax(eaves.gelu(eaves.add(eaves.rms_norm(x, w), x)), -1)
    return F.softmax(F.gelu(F.rms_norm(x, w.shape, w, 1e-6) + x), -1)


def test_backward_through_the_primal_of_a_jvp():
    """MeanFlow's loss."""
    x, v, w = torch.randn(6, 40), torch.randn(6, 40), torch.randn(40, requires_grad=True)

    def gradient(library):
        u, du = torch.func.jvp(lambda z: block(library, z, w), (x,), (v,))
        return torch.autograd.grad((u - (v - du).detach()).square().sum(), w)

    torch.testing.assert_close(gradient(eaves), gradient(torch))


def test_func_grad_and_dual_tensors():
    x, v, w = torch.randn(6, 40), torch.randn(6, 40), torch.randn(40)

    def derivatives(library):
        gradient = torch.func.grad(lambda z: (block(library, z, w) * v).sum())(x)
        with forward_ad.dual_level():
            y = block(library, forward_ad.make_dual(x, v), w)
            return gradient, forward_ad.unpack_dual(y).tangent

    torch.testing.assert_close(derivatives(eaves), derivatives(torch))


def test_a_changed_input_is_noticed():
    x = torch.ones(3, requires_grad=True) * 2
    y = eaves.square(x)
    with torch.no_grad():
        eaves.neg(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_results_can_be_changed_in_place():
    x = torch.randn(2, 3, 4, requires_grad=True)
    ours, theirs = (f(x, (3, 4)).mul_(x) for f in (eaves.layer_norm, F.layer_norm))
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))


def test_writes_that_take_the_short_way_are_noticed():
    x, other = torch.ones(3), torch.full((3,), 2.0)
    for write in (lambda: eaves.neg(other, out=x), lambda: eaves.copy(x, other)):
        y = eaves.mul(torch.ones(3, requires_grad=True), x)
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_a_grad_that_is_lazily_negated_keeps_its_sign():
    x = torch.full((3,), 3.0, requires_grad=True)
    assert torch.autograd.grad(eaves.square(x), x, torch.ones(3)._neg_view())[0].eq(-6).all()


@pytest.mark.parametrize("name, options", [("sort", {"dim": 0}), ("topk", {"k": 2})])
def test_a_sorting_backward_uses_the_indices_that_it_gave(name, options):
    x = torch.randn(5, 7, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)

    def ours(x):
        values, indices = getattr(eaves, name)(x, **options)
        indices.zero_()
        return values.square()

    assert torch.autograd.gradgradcheck(ours, [x])
    y, expected = ours(x), getattr(torch, name)(x, **options).values.square()
    (gradient,) = torch.autograd.grad(expected.sum(), x)
    x.data.neg_()  # Another sort would find another order.
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], gradient)
