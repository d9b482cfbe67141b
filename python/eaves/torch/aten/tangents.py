"""Forward mode. PyTorch's formulas make many passes, and multiply by zeros for each weight that has
no tangent. Its fused attention has no formula, and its layer norm's is wrong when nested."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel

from eaves._kinds import Shapes
from eaves._ops import OPERATORS
from eaves.torch.aten.base import TANGENTS, ZEROS, handles, is_floating, need
from eaves.torch.kind import is_first_order, is_traced
from eaves.torch.step import Step

aten = torch.ops.aten


def _split(values: Sequence[Any]) -> tuple[list[Any], dict[int, Tensor]]:
    """The primals, and the tangents by place."""
    pairs = [forward_ad.unpack_dual(x) if is_floating(x) else (x, None) for x in values]
    tangents = {i: t for i, (_, t) in enumerate(pairs) if t is not None}
    need(tangents, "no tangent")
    return [x for x, _ in pairs], tangents


def _dual(y: Tensor, name: str, arguments: Sequence[Any], tangents: dict[int, Tensor]) -> Any:
    """An autograd function cannot run here under torch.func, so the tangent comes from an operator
    of the dispatcher. `y` keeps PyTorch's own backward."""
    from eaves.torch import library

    step = Step(OPERATORS[name], "jvp", tuple(tangents))
    return forward_ad.make_dual(y, library.call(step, (*arguments, *tangents.values()))[0])


def _serve(aten_name: str, name: str, adapt: Callable[..., tuple[Any, ...]]) -> None:
    @handles(aten_name, table=TANGENTS)
    def handler(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        need(is_first_order([x]) and not is_traced())
        (primal,), tangents = _split([x])
        y = getattr(aten, aten_name).default(primal, *args, **kwargs)
        need(y.dtype == x.dtype)
        return _dual(y, name, (primal, *adapt(*args, **kwargs)), tangents)


_serve("silu", "silu", lambda: ())
_serve("gelu", "gelu", lambda approximate="none": (approximate,))
_serve("_softmax", "softmax", lambda dim, _: (dim,))


@handles("linear", table=TANGENTS)
def _linear(x: Tensor, weight: Tensor, bias: Any = None) -> Any:
    """Adding even a tangent of zeros would cost a copy."""
    need(is_first_order([x, weight, bias]) and not is_traced())
    arguments, tangents = _split([x, weight, bias])
    need(list(tangents) == [0])
    return forward_ad.make_dual(aten.linear(*arguments), aten.linear(tangents[0], arguments[1]))


@handles("layer_norm", table=TANGENTS)
def _layer_norm(
    x: Tensor, shape: list[int], w: Any = None, b: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    need(is_floating(x) and x.numel() > 0 and not is_traced())
    arguments, tangents = _split([x, shape, w, b, eps])
    y = aten.native_layer_norm(*arguments)[0]
    if is_first_order([x, w, b]):
        return _dual(y, "layer_norm", arguments, tangents)
    axes = list(range(-len(shape), 0))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    centred = wide - wide.mean(axes, True)
    wide = centred * (centred.square().mean(axes, True) + eps).rsqrt()
    wide = wide if w is None else wide * w
    return (wide if b is None else wide + b).to(y.dtype).contiguous()


@handles("scaled_dot_product_attention", table=TANGENTS)
def _attention(*args: Any, scale: Any = None, enable_gqa: bool = False) -> Any:
    args = (*args, *(None, 0.0, False)[len(args) - 3 :])
    options = {"scale": scale, "enable_gqa": enable_gqa}
    if args[4] or not is_first_order(args):
        with sdpa_kernel(SDPBackend.MATH):
            return aten.scaled_dot_product_attention.default.decompose(*args, **options)
    arguments, tangents = _split(args)
    y = aten.scaled_dot_product_attention(*arguments, **options)
    return _dual(y, "scaled_dot_product_attention", (*arguments, scale, enable_gqa), tangents)


def _serve_zeros(name: str) -> None:
    @handles(name, table=ZEROS)
    def handler(x: Tensor, y: Tensor, *rest: Any) -> Tensor:
        bias = rest[0] if rest else None
        need(x._is_zerotensor() or y._is_zerotensor())
        need(x.dtype == y.dtype and (bias is None or bias._is_zerotensor()))
        if name == "convolution":
            described = [(t.shape, t.stride(), t.dtype) for t in (x, y)]
            shape = OPERATORS[name].call(Shapes(), (*described, None, *rest[1:]))[0][0]
        else:
            need(x.ndim == y.ndim == 2 + (name == "bmm"))
            need(x.shape[:-2] == y.shape[:-2] and x.shape[-1] == y.shape[-2])
            shape = (*x.shape[:-1], y.shape[-1])
        return torch._efficientzerotensor(shape, dtype=x.dtype, device=x.device)


for _name in ("mm", "bmm", "convolution"):
    _serve_zeros(_name)
