"""PyTorch modules on fused operators. Their state dicts are those of the usual modules."""

from typing import Any

import torch
from torch import Tensor, nn

from eaves._ops import ops

__all__ = [
    "AdaLayerNorm",
    "GELUFeedForward",
    "GatedRMSNorm",
    "RMSNorm",
    "RotaryEmbedding",
    "SwiGLUFeedForward",
]


class RMSNorm(nn.RMSNorm):
    """`torch.nn.RMSNorm`, with the same arguments."""

    def forward(self, x: Tensor) -> Any:
        shape = self.normalized_shape
        if x.shape[x.ndim - len(shape) :] != shape:
            raise ValueError(f"RMSNorm: x: expected last axes {list(shape)}, got {list(x.shape)}")
        wide = torch.promote_types(x.dtype, torch.float32)
        eps = torch.finfo(wide).eps if self.eps is None else self.eps
        if len(shape) == 1:
            return ops.rms_norm(x, self.weight, eps)
        weight = None if self.weight is None else self.weight.flatten()
        return ops.rms_norm(x.flatten(-len(shape)), weight, eps).view(x.shape)


class GatedRMSNorm(nn.Module):
    """`rms_norm(x) * silu(gate)`, as after a gated delta rule. `factory` is device and dtype."""

    def __init__(self, dim: int, eps: float = 1e-6, **factory: Any) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(dim, **factory))

    def forward(self, x: Tensor, gate: Tensor) -> Any:
        return ops.rms_norm_gated(x, gate, self.weight, self.eps)


class AdaLayerNorm(nn.Module):
    """A layer norm whose shift and scale are the first two of `parts` that `linear` makes from
    `silu(condition)`. The condition is for each sample, or each token.

    With two parts it gives the normalised `x`. With more it gives the others too, so six make
    diffusers' `AdaLayerNormZero`.
    """

    def __init__(
        self,
        dim: int,
        condition_dim: int | None = None,
        parts: int = 2,
        eps: float = 1e-6,
        **factory: Any,
    ) -> None:
        super().__init__()
        if parts < 2:
            raise ValueError(f"AdaLayerNorm: parts: expected at least 2, got {parts}")
        self.parts, self.eps = parts, eps
        self.linear = nn.Linear(condition_dim or dim, parts * dim, **factory)

    def forward(self, x: Tensor, condition: Tensor) -> Any:
        shift, scale, *others = self.linear(ops.silu(condition)).chunk(self.parts, -1)
        y = ops.ada_layer_norm(x, scale, shift, self.eps)
        return (y, *others) if others else y


class SwiGLUFeedForward(nn.Module):
    """Llama's block. With `recompute`, no activation is kept for the backward, which is slower."""

    def __init__(self, dim: int, hidden_dim: int, recompute: bool = False, **factory: Any) -> None:
        super().__init__()
        self.recompute = recompute
        self.gate_proj = nn.Linear(dim, hidden_dim, bias=False, **factory)
        self.up_proj = nn.Linear(dim, hidden_dim, bias=False, **factory)
        self.down_proj = nn.Linear(hidden_dim, dim, bias=False, **factory)

    def forward(self, x: Tensor) -> Any:
        if self.recompute:
            return ops.swiglu_ffn(
                x, self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight
            )
        return self.down_proj(ops.swiglu(self.gate_proj(x), self.up_proj(x)))


class GELUFeedForward(nn.Module):
    """Two layers with the tanh form between them. `recompute` is as for SwiGLUFeedForward."""

    def __init__(
        self, dim: int, hidden_dim: int, bias: bool = True, recompute: bool = False, **factory: Any
    ) -> None:
        super().__init__()
        self.recompute = recompute
        self.fc1 = nn.Linear(dim, hidden_dim, bias, **factory)
        self.fc2 = nn.Linear(hidden_dim, dim, bias, **factory)

    def forward(self, x: Tensor) -> Any:
        if self.recompute:
            return ops.gelu_ffn(x, self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias)
        return self.fc2(ops.gelu(self.fc1(x), approximate="tanh"))


class RotaryEmbedding(nn.Module):
    """Turns the first `dim` channels of `[..., tokens, channels]`. It has no state, so that casting
    a model cannot round its frequencies."""

    def __init__(self, dim: int, theta: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__()
        if dim <= 0 or dim % 2:
            raise ValueError(f"RotaryEmbedding: dim: expected a positive even number, got {dim}")
        self.dim, self.theta, self.interleaved = dim, theta, interleaved

    def tables(
        self, positions: Tensor, dtype: torch.dtype = torch.float32
    ) -> tuple[Tensor, Tensor]:
        """`cos` and `sin` for `eaves.rope`, which layers can share."""
        steps = torch.arange(0, self.dim, 2, dtype=torch.float64, device=positions.device)
        angles = ops.mul(positions[..., None], ops.pow(self.theta, ops.div(steps, -self.dim)))
        cos, sin = (ops.cast(f(angles), dtype) for f in (ops.cos, ops.sin))
        axis = -1 if self.interleaved else -2
        return ops.stack([cos, cos], axis).flatten(-2), ops.stack([sin, sin], axis).flatten(-2)

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Any:
        """`positions` broadcasts to all but `x`'s last axis. By default it counts the tokens."""
        if positions is None:
            positions = torch.arange(x.shape[-2], device=x.device)
        tables = self.tables(positions, torch.promote_types(x.dtype, torch.float32))
        return ops.rope(x, *tables, self.interleaved)
