from typing import Any

import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of


def _linear(x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    return F.linear(x, weight.to(x.dtype), None if bias is None else bias.to(x.dtype))


def _swiglu_ffn(x: Tensor, w_gate: Tensor, w_up: Tensor, w_down: Tensor) -> Tensor:
    return _linear(F.silu(_linear(x, w_gate)) * _linear(x, w_up), w_down)


def _gelu_ffn(x: Tensor, w1: Tensor, b1: Any, w2: Tensor, b2: Any) -> Tensor:
    return _linear(F.gelu(_linear(x, w1, b1), approximate="tanh"), w2, b2)


def _product(
    name: str, reference: Any, calls: tuple[str, ...], weights: str, biases: str = ""
) -> Spec:
    def flops(a: Arguments) -> float:
        rows = a["x"].numel() // max(a["x"].shape[-1], 1)
        return float(2 * rows * sum(a[w].numel() for w in weights.split()))

    return Spec(
        name,
        reference,
        calls,
        batched=batch_of("x", 2),
        shared=f"{weights} {biases}".split(),
        unit_rows=weights.split(),
        dense=True,
        uses_library=True,
        flops=flops,
    )


SPECS = [
    _product(
        "linear",
        _linear,
        (
            "T[A,B], T[C,B]",
            "T[2,A,B], T[C,B], T[C]",
            "T[A,B], float32[B,C].permute(1,0), float32[C]",
            "T[B], T[C,B]",
            "T[70,A], T[B,A]",
        ),
        "weight",
        "bias",
    ),
    _product(
        "swiglu_ffn",
        _swiglu_ffn,
        ("T[A,B], T[C,B], T[C,B], T[B,C]", "T[2,35,A], T[B,A], T[B,A], T[24,B]"),
        "w_gate w_up w_down",
    ),
    _product(
        "gelu_ffn",
        _gelu_ffn,
        ("T[A,B], T[C,B], T[C], T[B,C], T[B]", "T[70,A], T[B,A], None, T[24,B]"),
        "w1 w2",
        "b1 b2",
    ),
]
