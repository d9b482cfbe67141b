"""Every operator's spec under higher derivatives, vmap and torch.compile."""

import itertools

import eaves
import pytest
import torch
import torch._dynamo.testing
import torch.nn.functional as F
from eaves._lists import flatten, gathered
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import differentiable, with_derivatives
from eaves.spec.directions import Problem, changed
from eaves.spec.samples import Sampler
from eaves.torch import formulas, library
from eaves.torch.step import Step
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import jacfwd, jacrev
from torch.fx.experimental.proxy_tensor import make_fx

CALLS = [Call(f"{name}({text})") for name, spec in SPECS.items() for text in spec.calls]
FIRST_CALLS = [Call(f"{name}({spec.calls[0]})") for name, spec in SPECS.items()]


def over(calls):
    return pytest.mark.parametrize("call", calls, ids=lambda call: call.text)


def sample(call, dtype=torch.float64, sizes=(3, 2, 4), seed=0):
    case = call.case(dtype, dict(zip(call.symbols, sizes * 2, strict=False)))
    arguments = Sampler(seed).arguments(SPECS[call.name], case)
    if dtype != torch.float64:
        return arguments
    wide = {
        k: arguments[k].double() for k in differentiable(arguments) if arguments[k].itemsize > 1
    }
    return (
        arguments
        | wide
        | {
            k: dtype
            for k, x in arguments.items()
            if isinstance(x, torch.dtype) and x.is_floating_point
        }
    )


def as_function(call, arguments, names):
    """Of the named arguments, giving the first result."""
    problem = Problem(call.name, "forward", arguments)

    def f(*xs):
        y = problem.call(FUNCTIONS[call.name], dict(zip(names, xs, strict=True)))[0]
        return y.masked_fill(y.isneginf(), 0) if call.name == "lightning_indexer" else y  # Padding.

    return f


def smooth(call):
    """A function and its inputs; None if there is nothing to differentiate."""
    arguments = sample(call)
    names = with_derivatives(SPECS[call.name], arguments)
    if not names:
        return None
    f, inputs = as_function(call, arguments, names), [arguments[k].clone() for k in names]
    return (f, [x.requires_grad_() for x in inputs]) if f(*inputs).is_floating_point() else None


# A padding row moves the result, yet by definition gets no gradient.
@over(
    [
        c
        for c in CALLS
        if smooth(c) and SPECS[c.name].has_slope and sample(c).get("padding_idx") is None
    ]
)
def test_gradcheck(call):
    f, inputs = smooth(call)
    torch.manual_seed(0)
    options = {"fast_mode": True, "atol": 1e-7, "rtol": 1e-5}
    assert gradcheck(f, inputs, check_forward_ad=True, **options)
    if not SPECS[call.name].has_second_derivatives:
        with pytest.raises(NotImplementedError, match="no second derivative"):
            gradgradcheck(f, inputs, **options)
    elif call.name != "fill":  # Its gradient depends on nothing.
        assert gradgradcheck(f, inputs, check_fwd_over_rev=True, **options)


@over(
    [
        c
        for c in FIRST_CALLS
        if smooth(c) and SPECS[c.name].has_second_derivatives and SPECS[c.name].has_slope
    ]
)
def test_derivatives_of_a_jvp(call):
    f, inputs = smooth(call)
    torch.manual_seed(0)
    count, both = len(inputs), (*inputs, *(torch.randn_like(x, requires_grad=True) for x in inputs))

    def tangent(*xs):
        return torch.func.jvp(f, xs[:count], xs[count:])[1]

    assert gradcheck(tangent, both, fast_mode=True, atol=1e-7, rtol=1e-5)
    moves = tuple(map(torch.randn_like, both))
    ahead, behind = ([x + h * m for x, m in zip(both, moves, strict=True)] for h in (1e-6, -1e-6))
    slope = (tangent(*ahead) - tangent(*behind)) / 2e-6
    torch.testing.assert_close(torch.func.jvp(tangent, both, moves)[1], slope, atol=1e-6, rtol=1e-5)


def test_third_derivatives():
    x = torch.tensor(0.3, dtype=torch.float64)
    grad = torch.func.grad
    torch.testing.assert_close(*(grad(grad(grad(f)))(x) for f in (eaves.gelu, F.gelu)))


@pytest.mark.parametrize("steps", list(itertools.product([jacfwd, jacrev], repeat=3)))
def test_modes_nest_in_any_order(steps):
    def third(layer_norm):
        def f(x):
            return layer_norm(x)[0]

        for step in steps:
            f = step(f)
        return f(torch.tensor([1, 2, 4.0], dtype=torch.float64))

    torch.testing.assert_close(
        third(lambda x: eaves.layer_norm(x, 3, eps=0.5)),
        third(lambda x: (x - x.mean()) / (x.var(correction=0) + 0.5).sqrt()),
    )


def test_statistics_have_derivatives():
    x, w = (torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((3, 4), 4))
    for f in (eaves.rms_norm_with_stats, lambda x, w: eaves.layer_norm_with_stats(x, 4, w)):
        assert gradcheck(f, (x, w)) and gradgradcheck(f, (x, w))


def test_a_result_has_a_tangent_of_its_own():
    def f(x):
        eaves.add(x, 1).mul_(2)
        return x * 1

    assert torch.func.jvp(f, (torch.ones(3),), (torch.ones(3),))[1].tolist() == [1, 1, 1]


def test_a_missing_second_derivative_raises(monkeypatch):
    monkeypatch.delitem(formulas.FORMULAS, "silu")
    x = torch.ones(3, requires_grad=True)
    (first,) = torch.autograd.grad(eaves.silu(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="silu: no second derivative"):
        first.sum().backward()


@over([call for call in CALLS if smooth(call)])
def test_vmap(call):
    f, inputs = smooth(call)
    batches = [torch.stack([x.detach() * (1 + i / 8) for i in range(2)], -1) for x in inputs]

    def everything(*xs):
        y, pull = torch.func.vjp(f, *xs)
        return y, pull(y)[0], torch.func.jvp(f, xs, xs)[1]

    for count in {1, len(inputs)}:
        given, axes = (
            (*batches[:count], *inputs[count:]),
            (-1,) * count + (None,) * (len(inputs) - count),
        )
        each = [
            everything(*(x[..., i] for x in batches[:count]), *inputs[count:]) for i in range(2)
        ]
        expected = tuple(torch.stack(column) for column in zip(*each, strict=True))
        torch.testing.assert_close(torch.func.vmap(everything, axes)(*given), expected)


def test_vmap_corners():
    x, w = torch.randn(3, 4), torch.randn(4)
    assert torch.func.vmap(eaves.rms_norm)(x[:0]).shape == (0, 4)
    for jacobian in (torch.func.jacrev, torch.func.jacfwd, torch.func.hessian):
        ours = jacobian(lambda x: eaves.rms_norm(x, w, 1e-6))(x)
        torch.testing.assert_close(ours, jacobian(lambda x: F.rms_norm(x, [4], w, 1e-6))(x))
    assert torch.func.vmap(lambda s: eaves.mul(x.half(), s))(w).dtype == torch.float16
    with pytest.raises(ValueError, match="rms_norm: x: expected at least one axis"):
        torch.func.vmap(lambda s: eaves.rms_norm(s, w))(w)
    with pytest.raises(RuntimeError, match="randomness"):
        torch.func.vmap(eaves.randn_like)(x)
    drawn = torch.func.vmap(eaves.randn_like, randomness="different")(x)
    assert drawn.unique().numel() == 12


@over([call for call in FIRST_CALLS if not changed(call.name)])
def test_opcheck(call):
    arguments = sample(call, torch.float32)
    if smooth(call):
        arguments |= {
            k: arguments[k].requires_grad_() for k in with_derivatives(SPECS[call.name], arguments)
        }
    op, values = flatten(OPERATORS[call.name], tuple(gathered(arguments).values()))
    results = torch.library.opcheck(torch.ops.eaves.call, library.packed(Step(op), values))
    assert set(results.values()) == {"SUCCESS"}


@over(FIRST_CALLS)
def test_compile_with_dynamic_shapes(call):
    """One graph serves both sizes, unless a size is an argument."""
    function, problems = FUNCTIONS[call.name], []
    for sizes in ((7, 17, 11), (13, 9, 19)):
        arguments = sample(call, torch.float32, sizes)
        if smooth(call):
            arguments |= {
                k: arguments[k].requires_grad_()
                for k in with_derivatives(SPECS[call.name], arguments)
            }
        problems.append(Problem(call.name, "forward", arguments))
    torch.compiler.reset()
    counter = torch._dynamo.testing.CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda *a, **k: function(*a, **k), backend=counter, fullgraph=True, dynamic=True
    )

    def results(problem, f):
        found = problem.prepare(f)()
        inputs = [x for x in problem.arguments.values() if getattr(x, "requires_grad", False)]
        return found, inputs and torch.autograd.grad(found[0], inputs, found[0].detach())

    counts = []
    for problem in problems:
        torch.testing.assert_close(results(problem, compiled), results(problem, function))
        counts.append(counter.frame_count)
    assert counts[0] == counts[1] > 0


def test_inductor_with_a_jvp():
    """MeanFlow's loss, compiled whole."""

    def loss(x, w, v):
        def net(z):
            h = eaves.gelu(eaves.layer_norm(z.mT * 2, z.shape[-2], w))
            return eaves.scaled_dot_product_attention(h, h, h).mT + z

        u, du = torch.func.jvp(net, (x,), (v,))
        return eaves.masked_mse_loss(u, (v - du).detach(), x > 0)

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, dynamic=True)
    for tokens in (5, 12):
        x, v, w = (
            torch.randn(3, 8, tokens),
            torch.randn(3, 8, tokens),
            torch.randn(8, requires_grad=True),
        )
        ours, eager = (f(x, w, v) for f in (compiled, loss))
        torch.testing.assert_close(*((y, torch.autograd.grad(y, w)) for y in (ours, eager)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_dual_tensors(backend):
    def f(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(eaves.square(forward_ad.make_dual(x, x)) + x).tangent

    torch.compiler.reset()
    assert torch.compile(f, backend=backend, fullgraph=True)(torch.ones(2)).tolist() == [2, 2]


def test_compiled_draws_and_outs():
    def f(x, out):
        eaves.add(x, 1, out=out)
        return eaves.randn_like(x), eaves.randn_like(x)

    compiled, x, out = (
        torch.compile(f, backend="aot_eager", fullgraph=True),
        torch.ones(5),
        torch.zeros(5),
    )
    assert torch.cat([*compiled(x, out), *compiled(x, out)]).unique().numel() == 20
    assert out.tolist() == [2] * 5


@pytest.mark.filterwarnings("ignore:.*(trace|Tracer|constant)")
def test_tracers_record_the_call():
    def f(x):
        return eaves.softmax(x, -1)

    class Module(torch.nn.Module):
        forward = staticmethod(f)

    x, other = torch.randn(2, 3, 4)
    exported = torch.export.export(Module(), (x,)).module()
    scripted = [torch.jit.trace(f, x)] if hasattr(torch.jit, "trace") else []
    for traced in (make_fx(f)(x), exported, *scripted):
        torch.testing.assert_close(traced(other), other.softmax(-1))
