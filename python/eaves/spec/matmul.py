import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of, wide
from eaves.spec.codes import unpack_int4
from eaves.spec.common import uncut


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


def _promoted(*tensors: Tensor) -> list[Tensor]:
    """PyTorch's products take one dtype."""
    dtype = functools.reduce(torch.promote_types, [x.dtype for x in tensors])
    return [x.to(dtype) for x in tensors]


def _addmm(x: Tensor, mat1: Tensor, mat2: Tensor, **factors: Any) -> Tensor:
    x, mat1, mat2 = _promoted(x, mat1, mat2)
    if mat1.ndim == mat2.ndim == 2:
        return torch.addmm(x, mat1, mat2, **factors)
    return torch.add(mat1 @ mat2 * factors["alpha"], x, alpha=factors["beta"])


def _plain(name: str, reference: Any, calls: tuple[str, ...], left: str, right: str) -> Spec:
    def flops(a: Arguments) -> float:
        return float(2 * (a[left].to("meta") @ a[right].to("meta")).numel() * a[left].shape[-1])

    return Spec(
        name,
        reference,
        calls,
        gain=lambda a: max(a[left].shape[-1], 1) ** 0.5,
        batched=uncut,
        dense=True,
        uses_library=True,
        flops=flops,
    )


def _weight_only_linear(x: Tensor, weight: Tensor, scales: Tensor, offsets: Any, b: Any) -> Tensor:
    runs = (weight if weight.is_signed() else unpack_int4(weight)).to(x.dtype)
    runs = runs.unflatten(1, (scales.shape[1], runs.shape[1] // scales.shape[1]))
    runs = runs if offsets is None else runs + offsets[..., None]
    return _linear(x, (runs * scales[..., None]).flatten(1), b)


def _solve_triangular(a: Tensor, b: Tensor, **options: bool) -> Tensor:
    a, b = _promoted(a, b)
    y: Tensor = torch.linalg.solve_triangular(wide(a), wide(b), **options)
    return y.to(a.dtype).contiguous()


SPECS = [
    _plain(
        "matmul",
        lambda x, other: torch.matmul(*_promoted(x, other)),
        (
            "T[A,B], T[B,C]",
            "T[2,A,B], float32[C,B].permute(1,0)",
            "T[2,1,A,B], T[3,B,C]",
            "T[2,70,3,A].permute(0,2,1,3), T[2,B,3,A].permute(0,2,3,1)",
            "T[A], T[B,A,C]",
            "T[A,B], T[B]",
            "T[A], T[A]",
        ),
        "x",
        "other",
    ),
    _plain(
        "bmm", torch.bmm, ("T[A,B,C], T[A,C,5]", "T[3,70,A], T[3,B,A].permute(0,2,1)"), "x", "mat2"
    ),
    _plain(
        "addmm",
        _addmm,
        (
            "T[C], T[A,B], T[B,C]",
            "T[A,C], T[A,B], T[B,C], beta=0.5, alpha=-2.0",
            "float32[3,A,C], T[3,A,B], T[3,B,C]",
            "T[A,1], T[2,A,B], T[B,C], beta=0.0",
        ),
        "mat1",
        "mat2",
    ),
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
    Spec(
        "weight_only_linear",
        _weight_only_linear,
        (
            "T[A,64], int8[B,64], T[B,2]",
            "T[2,A,96], uint8[B,48], float16[B,3], T[B,3], T[B]",
            "T[70,1088], uint8[A,544], T[A,2], bias=float32[A]",
            "T[A,3*B], int8[C,3*B], float32[C,3], T[C,3], T[C]",
            "T[2*A], uint8[B,A], T[B,1]",
            "T[1,2304], int8[A,2304], float16[A,24], bias=T[A]",
            "T[1152], uint8[A,576], T[A,36]",
        ),
        indices={"weight": lambda a: range(-128, 128) if a["weight"].is_signed() else range(256)},
        domains={"scales": lambda x: x / 64},
        batched=batch_of("x", 2),
        shared=("weight", "scales", "offsets", "bias"),
        constants=("scales", "offsets"),
        dense=True,
        uses_library=True,
        flops=lambda a: 2.0 * a["x"].numel() * len(a["weight"]),
    ),
    Spec(
        "solve_triangular",
        _solve_triangular,
        (
            "T[8,8], T[8,A]",
            "T[A,1,5,5], T[2,5,B], upper=True",
            "T[2,18,18], float32[A,18], left=False, unitriangular=True",
            "T[1,1], T[A,B,1], upper=True, left=False",
        ),
        domains={"a": lambda x: 1 + x.tanh() / 4},  # Near a running sum, which is well conditioned.
        gain=lambda a: a["a"].shape[-1],
        batched=uncut,
        dense=True,
        uses_library=True,
        flops=lambda a: 1.0 * a["b"].numel() * a["a"].shape[-1],
    ),
]
