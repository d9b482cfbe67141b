"""Operators that give a list, under autograd, torch.func and torch.compile."""

import eaves
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck


def mixed(library, x):
    first, _, last = library.split(x, [1, 2, 3], -1)
    return (first.sin() * last).sum() + library.unbind(last, 0)[1].square().sum()


def test_a_list_is_a_tuple_of_any_length():
    for x in (np.ones((1, 2)), torch.ones(1, 2), torch.ones(1, 2, requires_grad=True)):
        assert [type(eaves.unbind(x[:n])) for n in (0, 1)] == [tuple, tuple]
        assert [len(eaves.unbind(y)) for y in (x[:0], x, x.T)] == [0, 1, 2]


def test_an_empty_list_under_transforms():
    def f(x):
        return x.sum() + len(eaves.unbind(x))

    x = torch.ones(0, 2)
    assert torch.func.jvp(f, (x,), (x,))[0] == 0
    assert torch.func.grad(f)(x).shape == x.shape
    assert torch.func.vmap(f)(torch.ones(3, 0)).tolist() == [0, 0, 0]


def test_unused_results_have_zero_grads():
    x = torch.randn(2, 6, dtype=torch.float64, requires_grad=True)
    assert gradcheck(lambda x: eaves.split(x, 2, 1)[1:], x, check_forward_ad=True)
    assert gradgradcheck(lambda x: mixed(eaves, x), x, check_fwd_over_rev=True)
    (dx,) = eaves.vjp(eaves.unbind, [None, np.ones(2)], ["x"], np.ones((2, 2)))
    assert dx.tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    "transform", [torch.func.grad, torch.func.jacfwd, torch.func.hessian], ids=lambda f: f.__name__
)
def test_transforms(transform):
    x = torch.randn(3, 2, 6, dtype=torch.float64)
    ours, theirs = (torch.func.vmap(transform(lambda x, m=m: mixed(m, x))) for m in (eaves, torch))
    torch.testing.assert_close(ours(x), theirs(x))


def test_each_result_has_a_tangent_and_can_be_changed():
    x, v = torch.randn(2, 40, 3)
    with forward_ad.dual_level():
        parts = eaves.unbind(forward_ad.make_dual(x, v))
        tangents = [forward_ad.unpack_dual(y.mul_(2)).tangent for y in parts]
    torch.testing.assert_close(torch.stack(tangents), 2 * v)


def test_the_length_of_a_compiled_list_follows_the_shape():
    def f(x):
        return [y * k for k, y in enumerate(eaves.split(x, 2))]

    torch.compiler.reset()
    compiled = torch.compile(f, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (5, 6, 9, 2):
        x = torch.randn(size, requires_grad=True)
        ours, eager = ((y, torch.autograd.grad(y[-1].sum(), x)) for y in (compiled(x), f(x)))
        torch.testing.assert_close(ours, eager)


def test_a_compiled_list_with_tangents_and_outs():
    def f(x, outs):
        eaves.unbind(x, out=outs)
        return torch.func.jvp(lambda x: eaves.chunk(x, 2, 1), (x,), (2 * x,))[1]

    torch.compiler.reset()
    x, outs = torch.randn(2, 3), [torch.zeros(3), torch.zeros(3)]
    tangents = torch.compile(f, backend="aot_eager", fullgraph=True)(x, outs)
    torch.testing.assert_close(tangents, (2 * x).chunk(2, 1))
    torch.testing.assert_close(torch.stack(outs), x)
