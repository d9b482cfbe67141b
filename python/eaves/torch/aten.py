"""ATen operators in terms of eaves operators.

A handler has its operator's schema. It declines a call by raising, as eaves does for bad input.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._ops import OPERATORS
from eaves.torch.kind import TORCH

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}

_FLOATING = (torch.bfloat16, torch.float32, torch.float16, torch.float64)
_DEFAULTS = {name: tuple(p.default for p in op.parameters) for name, op in OPERATORS.items()}


def _need(condition: object) -> None:
    if not condition:
        raise NotImplementedError


def _arguments(name: str, given: tuple[Any, ...]) -> tuple[Any, ...]:
    return given + _DEFAULTS[name][len(given) :]


def _run(name: str, *arguments: Any) -> list[Tensor]:
    return OPERATORS[name].call(TORCH, _arguments(name, arguments))


def _gradients(name: str, grad: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Any]:
    """The gradients of the leading arguments; None where not `wanted`."""
    chosen = [i for i, flag in enumerate(wanted) if flag and arguments[i] is not None]
    found = iter(OPERATORS[name].vjp(TORCH, _arguments(name, arguments), chosen, (grad,)))
    return [next(found) if i in chosen else None for i in range(len(wanted))]


def _is_floating(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in _FLOATING


def _serve(
    aten_names: str, name: str, adapt: Callable[..., tuple[Any, ...]], in_place: bool = False
) -> None:
    """Serves operators whose arguments `adapt` turns into those of eaves' operator `name`.

    Only floating arithmetic is served: integer rules differ, as does the default dtype.
    """
    op = OPERATORS[name]

    def functional(*args: Any, **kwargs: Any) -> Any:
        arguments = adapt(*args, **kwargs)
        _need(any(map(_is_floating, arguments[:3])))
        results = _run(name, *arguments)
        return results[0] if len(results) == 1 else tuple(results)

    def mutating(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _need(_is_floating(x))
        op.call_into(TORCH, _arguments(name, adapt(x, *args, **kwargs)), (x,))
        return x

    for aten_name in aten_names.split():
        HANDLERS[aten_name] = functional
        if in_place:
            base, dot, overload = aten_name.partition(".")
            HANDLERS[f"{base}_{dot}{overload}"] = mutating


def _handles(*aten_names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(aten_names, handler))
        return handler

    return register


def _same(*args: Any) -> tuple[Any, ...]:
    return args


def _hardtanh(x: Tensor, low: float = -1, high: float = 1) -> tuple[Any, ...]:
    _need(low <= high)
    return x, low, high


def _fill(x: Tensor, mask: Tensor, value: Any) -> tuple[Any, ...]:
    # PyTorch refuses a finite number that the dtype cannot hold.
    _need(_is_floating(x))
    _need(isinstance(value, Tensor) or not torch.finfo(x.dtype).max < abs(value) < float("inf"))
    return x, mask, value


def _softmax(x: Tensor, dim: int, half_to_float: bool) -> tuple[Any, ...]:
    _need(not half_to_float)
    return x, dim


def _softmax_backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> tuple[Any, ...]:
    _need(grad.dtype == y.dtype == dtype)
    return grad, y, dim


def _sum(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> tuple[Any, ...]:
    return x, dim, keepdim, dtype


def _norm(x: Tensor, p: float = 2, *rest: Any, dtype: Any = None) -> tuple[Any, ...]:
    _need(dtype is None)
    return x, p, *rest


for _name in "neg sqrt rsqrt exp tanh relu sigmoid silu".split():  # noqa: SIM905
    _serve(_name, _name, _same, in_place=True)
_serve("add.Tensor", "add", lambda x, y, alpha=1: (x, y, alpha), in_place=True)
_serve("sub.Tensor", "sub", lambda x, y, alpha=1: (x, y, alpha), in_place=True)
_serve("mul.Tensor", "mul", _same, in_place=True)
_serve("div.Tensor", "div", _same, in_place=True)
_serve("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", "pow", _same)
_serve("minimum", "minimum", _same)
_serve("maximum", "maximum", _same)
_serve("clamp clamp.Tensor clamp_min clamp_min.Tensor", "clamp", _same, in_place=True)
_serve("clamp_max clamp_max.Tensor", "clamp", lambda x, high: (x, None, high), in_place=True)
_serve("hardtanh", "clamp", _hardtanh, in_place=True)
_serve("where.self", "where", _same)
_serve("masked_fill.Scalar masked_fill.Tensor", "masked_fill", _fill, in_place=True)
_serve("gelu", "gelu", lambda x, approximate="none": (x, approximate), in_place=True)
_serve("softplus", "softplus", _same)
_serve("sigmoid_backward", "sigmoid_backward", _same)
_serve("tanh_backward", "tanh_backward", _same)
_serve("_softmax", "softmax", _softmax)
_serve("_softmax_backward_data", "softmax_backward", _softmax_backward)
_serve("sum sum.dim_IntList", "sum", _sum)
_serve("mean mean.dim", "mean", _sum)
_serve("linalg_vector_norm", "vector_norm", _norm)
_serve("amax", "amax", _same)
_serve("amin", "amin", _same)

# Choosing has the same rules for every dtype.
HANDLERS["max.dim"] = lambda *args: tuple(_run("max", *args))
HANDLERS["min.dim"] = lambda *args: tuple(_run("min", *args))
HANDLERS["max"] = lambda x: _run("amax", x)[0]
HANDLERS["min"] = lambda x: _run("amin", x)[0]


@_handles("_to_copy")
def _to_copy(x: Tensor, dtype: Any = None, **options: Any) -> Tensor:
    _need(_is_floating(x) and dtype in _FLOATING and not options.get("pin_memory"))
    _need(options.get("device") in (None, x.device) and options.get("layout") in (None, x.layout))
    _need(options.get("memory_format") in (None, torch.preserve_format))
    return _run("cast", x, dtype)[0]


def _input_gradient(name: str, grad: Tensor, x: Tensor, *options: Any) -> Any:
    _need(grad.dtype == x.dtype)
    return _gradients(name, grad, [True], x, *options)[0]


@_handles("threshold_backward")
def _threshold_backward(grad: Tensor, x: Tensor, threshold: float) -> Any:
    _need(threshold == 0)
    return _input_gradient("relu", grad, x)


HANDLERS["hardtanh_backward"] = lambda *args: _input_gradient("clamp", *args)
HANDLERS["silu_backward"] = lambda *args: _input_gradient("silu", *args)
HANDLERS["softplus_backward"] = lambda *args: _input_gradient("softplus", *args)
HANDLERS["gelu_backward"] = lambda g, x, approximate="none": _input_gradient(
    "gelu", g, x, approximate
)


# A norm's backward is given the statistics, not eps, and PyTorch rounds them to 16 bits. eaves
# computes them again instead, so the forward leaves eps on their storage, which autograd keeps.
def _with_eps(rstd: Tensor, eps: float) -> Tensor:
    vars(rstd.untyped_storage())["eaves_eps"] = eps
    return rstd


def _eps_of(rstd: Tensor) -> Any:
    eps = vars(rstd.untyped_storage()).get("eaves_eps")
    _need(eps is not None)
    return eps


def _parameter_dtype(x: Tensor, *parameters: Tensor | None) -> torch.dtype:
    """PyTorch takes parameters of x's dtype, or float32 ones for a 16-bit x."""
    dtypes = {p.dtype for p in parameters if p is not None} or {x.dtype}
    _need(dtypes == {x.dtype} or (dtypes == {torch.float32} and x.element_size() == 2))
    _need(x.numel() > 0)
    return dtypes.pop()


@_handles("native_layer_norm")
def _layer_norm(x: Tensor, shape: list[int], w: Any, b: Any, eps: float) -> tuple[Tensor, ...]:
    dtype = _parameter_dtype(x, w, b)
    y, *stats = _run("layer_norm_with_stats", x, shape, w, b, eps)
    mean, rstd = (s if s.dtype == dtype else _run("cast", s, dtype)[0] for s in stats)
    return y, mean, _with_eps(rstd, eps)


@_handles("native_layer_norm_backward")
def _layer_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], _: Any, rstd: Tensor, w: Any, b: Any, mask: Any
) -> tuple[Any, ...]:
    wanted = [mask[0], False, mask[1], mask[2]]
    dx, _, dw, db = _gradients("layer_norm", grad, wanted, x, shape, w, b, _eps_of(rstd))
    return dx, dw, db


@_handles("native_batch_norm")
def _batch_norm(
    x: Tensor, w: Any, b: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    dtype = _parameter_dtype(x, w, b, mean, var)
    y = _run("batch_norm", x, mean, var, w, b, training, momentum, eps)[0]
    return y, x.new_empty(0, dtype=dtype), x.new_empty(0, dtype=dtype)


@_handles("native_batch_norm_backward")
def _batch_norm_backward(grad: Tensor, x: Tensor, w: Any, mean: Any, var: Any, *rest: Any) -> Any:
    training, eps, mask = rest[2:]
    # The bias is not given, and does not matter: any tensor of its shape and dtype stands for it.
    _need(not training and (w is not None or not mask[1]))
    wanted = [mask[0], False, False, mask[1], mask[2]]
    found = _gradients("batch_norm", grad, wanted, x, mean, var, w, mean, False, 0.0, eps)
    return found[0], found[3], found[4]


def rms_norm_by_fused(x: Tensor, shape: list[int], w: Any = None, eps: Any = None) -> Any:
    """On the CPU, PyTorch spells rms_norm out in five operators instead of the fused one."""
    aten = torch.ops.aten
    if _is_floating(x) and len(shape) == 1 and x.numel() > 0 and x.shape[-1:] == tuple(shape):
        return aten._fused_rms_norm(x, shape, w, eps)[0]
    return aten.rms_norm.default._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd, x, shape, w, eps
    )


@_handles("_fused_rms_norm")
def _rms_norm(x: Tensor, shape: list[int], w: Any, eps: float | None) -> tuple[Tensor, ...]:
    _need(x.shape[-1:] == tuple(shape))
    if eps is None:
        eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
    y, rstd = _run("rms_norm_with_stats", x, w, eps)
    return y, _with_eps(rstd, eps)


def rms_norm_backward(
    grad: Tensor, x: Tensor, shape: list[int], rstd: Tensor, w: Any, mask: list[bool]
) -> tuple[Any, ...]:
    return tuple(_gradients("rms_norm", grad, mask, x, w, _eps_of(rstd)))
