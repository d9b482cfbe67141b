"""The modules that `eaves.patch` knows, by class name, each with a method on fused operators.

Linear layers are still called as modules, so adapters, hooks and autocast keep working on them.
"""

import dataclasses
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from eaves._ops import ops

Draw = Callable[..., Tensor]


@dataclasses.dataclass(frozen=True)
class Swap:
    operator: str
    fused: Callable[..., Any]
    """It takes the module first."""
    sample: Callable[[Any, Draw], tuple[Any, ...]]
    """Small arguments for the module, from a function that draws a tensor of any shape."""
    method: str = "forward"

    def trial(self, module: Any, draw: Draw) -> tuple[Any, Any]:
        """The module's own results, and the fused ones."""
        arguments = self.sample(module, draw)
        return getattr(module, self.method)(*arguments), self.fused(module, *arguments)


def _own(module: Any, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def _eps(m: Any) -> Any:
    return m.variance_epsilon if hasattr(m, "variance_epsilon") else m.eps


def _rms_norm(m: Any, hidden_states: Tensor) -> Any:
    if m.weight is not None and (m.weight.dtype != hidden_states.dtype or m.weight.ndim != 1):
        return _own(m, hidden_states)  # Which has its own idea of the result's dtype.
    return ops.rms_norm(hidden_states, m.weight, _eps(m), bias=getattr(m, "bias", None))


def _offset_rms_norm(m: Any, x: Tensor) -> Any:
    return ops.rms_norm(x, m.weight, _eps(m), offset=1.0)


def _gated_rms_norm(m: Any, hidden_states: Tensor, gate: Tensor) -> Any:
    return ops.rms_norm_gated(hidden_states, gate, m.weight, _eps(m))


def _gated_mlp(m: Any, x: Tensor) -> Any:
    return m.down_proj(ops.swiglu(m.gate_proj(x), m.up_proj(x)))


def _projected_gelu(m: Any, hidden_states: Tensor) -> Any:
    return ops.gelu(m.proj(hidden_states), approximate=m.approximate)


def _projected_swiglu(m: Any, hidden_states: Tensor) -> Any:
    up, gate = m.proj(hidden_states).chunk(2, -1)
    return ops.swiglu(gate, up)


def _modulated(m: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Any:
    if x.ndim == 3 and x.dtype == scale.dtype and len(x) == len(scale):
        return ops.ada_layer_norm(x, scale, shift, m.norm.eps)
    return m.norm(x) * (1 + scale[:, None]) + shift[:, None]


def _ada_zero(
    m: Any,
    x: Tensor,
    timestep: Any = None,
    class_labels: Any = None,
    hidden_dtype: Any = None,
    emb: Any = None,
) -> tuple[Any, ...]:
    condition = emb if m.emb is None else m.emb(timestep, class_labels, hidden_dtype=hidden_dtype)
    shift, scale, *later = m.linear(m.silu(condition)).chunk(6, 1)
    return _modulated(m, x, scale, shift), *later


def _ada_zero_sample(m: Any, draw: Draw) -> tuple[Any, ...]:
    width = m.linear.in_features
    x, labels = draw(2, 3, width), draw(2).long() * 0
    return x, labels + 5, labels, x.dtype, draw(2, width)


def _ada_continuous(m: Any, x: Tensor, conditioning_embedding: Tensor) -> Any:
    return _modulated(m, x, *m.linear(m.silu(conditioning_embedding).to(x.dtype)).chunk(2, 1))


def _linear_attention(m: Any, query: Tensor, key: Tensor, value: Tensor) -> Any:
    return ops.linear_attention(query, key, value, m.eps)


def _heads(m: Any, draw: Draw) -> tuple[Any, ...]:
    q, k, v = draw(3, 1, 2, m.attention_head_dim, 5).float()
    return q.abs(), k.abs(), v


_ROTATE = "apply_rotary_pos_emb"


def _rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
    tables = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
    if q.dtype != cos.dtype:  # As under autocast, where the module's own code promotes.
        q, k = (x.to(dtype=torch.promote_types(x.dtype, cos.dtype)) for x in (q, k))
    return ops.rope(q, *tables), ops.rope(k, *tables)


#: For each attention class, its forward with another meaning for one global name.
_ROTATING: dict[type, Callable[..., Any]] = {}


def _rebound(own: Any) -> Callable[..., Any]:
    """A copy of a function that calls `_rotate`, inside copies of any decorators."""
    names, cells = own.__globals__, own.__closure__
    if inner := getattr(own, "__wrapped__", None):
        cell = types.CellType(_rebound(inner))
        cells = tuple(cell if c.cell_contents is inner else c for c in cells or ())
        if not any(c is cell for c in cells):
            raise ValueError("its forward has a decorator of an unknown kind")
    elif _ROTATE in own.__code__.co_names:
        names = {k: v for k, v in names.items() if k != "__name__"} | {_ROTATE: _rotate}
    else:
        raise ValueError(f"its forward does not call {_ROTATE}")
    copy = types.FunctionType(own.__code__, names, None, own.__defaults__, cells)
    copy.__kwdefaults__ = own.__kwdefaults__
    return copy


def _rotating(kind: Any) -> Callable[..., Any]:
    if kind not in _ROTATING:
        _ROTATING[kind] = _rebound(kind.forward)
    return _ROTATING[kind]


def _attention(m: Any, *args: Any, **kwargs: Any) -> Any:
    return _rotating(type(m))(m, *args, **kwargs)


class _RopeSwap(Swap):
    def trial(self, module: Any, draw: Draw) -> tuple[Any, Any]:
        own = inspect.unwrap(type(module).forward)
        _rotating(type(module))
        arguments = self.sample(module, draw)
        return own.__globals__[_ROTATE](*arguments), _rotate(*arguments)


def _rope_sample(m: Any, draw: Draw) -> tuple[Any, ...]:
    angles = draw(2, 3, m.head_dim)
    return draw(2, 4, 3, m.head_dim), draw(2, 2, 3, m.head_dim), angles.cos(), angles.sin()


def _rows(width: Callable[[Any], int], count: int = 1) -> Callable[[Any, Draw], tuple[Any, ...]]:
    return lambda m, draw: tuple(draw(count, 2, 3, width(m)))


_RMS_NORM = Swap("rms_norm", _rms_norm, _rows(lambda m: 8 if m.weight is None else len(m.weight)))
_GATED_MLP = Swap("swiglu", _gated_mlp, _rows(lambda m: m.gate_proj.in_features))
_ROPE = _RopeSwap("rope", _attention, _rope_sample)
_PROJECTED = _rows(lambda m: m.proj.in_features)

_KNOWN: dict[str, list[Swap]] = {
    **{f"transformers.{model}RMSNorm": [_RMS_NORM] for model in ("Llama", "Qwen3")},
    **{f"transformers.{model}MLP": [_GATED_MLP] for model in ("Llama", "Qwen3", "Qwen3_5")},
    **{f"transformers.{model}Attention": [_ROPE] for model in ("Llama", "Qwen3", "Qwen3_5")},
    "transformers.Qwen3_5RMSNorm": [dataclasses.replace(_RMS_NORM, fused=_offset_rms_norm)],
    "transformers.Qwen3_5RMSNormGated": [
        Swap("rms_norm_gated", _gated_rms_norm, _rows(lambda m: len(m.weight), 2))
    ],
    "diffusers.RMSNorm": [_RMS_NORM],
    "diffusers.GELU": [Swap("gelu", _projected_gelu, _PROJECTED)],
    "diffusers.SwiGLU": [Swap("swiglu", _projected_swiglu, _PROJECTED)],
    "diffusers.AdaLayerNormZero": [Swap("ada_layer_norm", _ada_zero, _ada_zero_sample)],
    "diffusers.AdaLayerNormContinuous": [
        Swap(
            "ada_layer_norm",
            _ada_continuous,
            lambda m, draw: (draw(2, 3, m.linear.out_features // 2), draw(2, m.linear.in_features)),
        )
    ],
    "diffusers.SanaMultiscaleLinearAttention": [
        Swap("linear_attention", _linear_attention, _heads, f"apply_{form}_attention")
        for form in ("linear", "quadratic")
    ],
}


def swaps_for(module: nn.Module) -> list[Swap]:
    kind = type(module)
    return _KNOWN.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}", [])
