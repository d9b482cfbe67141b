from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from eaves.spec.base import Arguments, Spec, along_dim
from eaves.spec.common import swish


def _usual_gelu(x: torch.Tensor, approximate: str) -> torch.Tensor:
    return swish(x, 1.702) if approximate == "sigmoid" else F.gelu(x, approximate=approximate)


def _gelu(x: torch.Tensor, approximate: str) -> torch.Tensor:
    # F.gelu forms 1 + tanh and 1 + erf, which cancel to zero in the lower tail even in float64.
    if approximate == "sigmoid":
        return swish(x, 1.702)
    if approximate == "tanh":
        return x * torch.sigmoid((8 / torch.pi) ** 0.5 * (x + 0.044715 * x * x * x))
    return x * torch.erfc(x * -(0.5**0.5)) / 2


def _softmax_backward(grad: torch.Tensor, y: torch.Tensor, dim: int) -> Any:
    return torch.ops.aten._softmax_backward_data(grad, y, dim, y.dtype)


def _swiglu(gate: torch.Tensor, up: Any, **options: Any) -> Any:
    dim, limit, counts = options["dim"], options["limit"], options["group_counts"]
    if up is None and options["interleaved"]:
        gate, up = (
            gate.movedim(dim, -1).unflatten(-1, (-1, 2)).movedim(-2, dim % gate.ndim).unbind(-1)
        )
    elif up is None:
        gate, up = gate.tensor_split(2, dim)
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    y = swish(gate, options["alpha"]) * (up + options["bias"] if options["bias"] else up)
    if counts is None:
        return y
    rows = torch.arange(y.shape[:-1].numel(), device=y.device).view(*y.shape[:-1], 1)
    return torch.where(rows < counts.sum(), y, 0)


def _geglu(x: torch.Tensor, dim: int, approximate: str, activate_left: bool) -> Any:
    up, gate = x.tensor_split(2, dim)[:: -1 if activate_left else 1]
    activated = F.gelu(gate, approximate=approximate)
    return up * activated, activated


def _fatrelu_mul(x: torch.Tensor, threshold: float) -> torch.Tensor:
    gate, up = x.tensor_split(2, -1)
    return F.threshold(gate, threshold, 0) * up


def _halved(a: Arguments) -> Sequence[str]:
    """For `Spec.batched`."""
    x = a.get("x", a.get("gate"))
    is_cut = a.get("up") is not None or a.get("dim", -1) % max(x.ndim, 1)
    return ("x", "gate", "up") if is_cut and a.get("group_counts") is None else ()


def _gated(name: str, reference: Any, *calls: str, **options: Any) -> Spec:
    return Spec(name, reference, calls, batched=_halved, flops=6, transcendental=True, **options)


SPECS = [
    _gated("glu", F.glu, "T[A,2*B]", "T[A,2*B,C], 1", ulps=4),
    _gated(
        "geglu",
        lambda *a, **k: _geglu(*a, **k)[0],
        "T[A,2*B]",
        "T[2*A,B], 0, approximate='tanh', activate_left=True",
    ),
    _gated("geglu_with_gate", _geglu, "T[A,2*B]", graded=None),
    Spec("fatrelu_mul", _fatrelu_mul, ["T[A,2*B], 0.3"], ulps=0.5, batched=_halved, flops=2),
    Spec("relu_with_mask", lambda x: (F.relu(x), x > 0), ["T[A,B]"], ulps=0, flops=2),
    Spec("mish", F.mish, ["T[A,B]"], ulps=6, flops=8, transcendental=True),
    Spec("celu", F.celu, ["T[A,B], 2.0"], ulps=3, flops=4, transcendental=True),
    Spec(
        "elu_backward",
        lambda grad, x, *options: torch.ops.aten.elu_backward(grad, *options, x),
        ("T[A,B], T[A,B], 1.5, is_result=True", "T[A,B], T[A,B], 1.67, 1.05, 0.5"),
        flops=4,
        transcendental=True,
    ),
    Spec("hardtanh", F.hardtanh, ["T[A,B], -0.5, 2.0"], ulps=0, flops=2),
    Spec(
        "heaviside",
        torch.heaviside,
        ("T[A,B], T[A,B]", "T[A,B], T[]"),
        ulps=0,
        domains={"x": torch.round},
        integers=True,
        has_derivatives=False,
    ),
    Spec("relu", F.relu, ulps=0, integers=True),
    Spec("relu6", F.relu6, ulps=0, domains={"x": lambda x: 4 * x}, integers=True, flops=2),
    Spec("sigmoid", torch.sigmoid, ulps=3, flops=4, transcendental=True),
    Spec(
        "sigmoid_backward",
        torch.ops.aten.sigmoid_backward,
        ["T[A,B], T[A,B]"],
        ulps=3,
        domains={"y": torch.sigmoid},
        flops=3,
    ),
    Spec("silu", F.silu, ulps=4, flops=5, transcendental=True),
    Spec("swish", swish, ["T[A,B], -0.7"], flops=6, transcendental=True),
    _gated(
        "swiglu",
        _swiglu,
        "T[A,B], T[A,B]",
        "T[A,2*B,C].narrow(1,B,B), T[A,2*B,C].narrow(1,0,B)",
        "T[A,2*B], interleaved=True, alpha=1.702, limit=0.7, bias=1.0, group_counts=int64[3]",
        ulps=lambda a: 5 if a["alpha"] == 1 and a["bias"] == 0 else None,
        indices={"group_counts": lambda a: range(len(a["gate"]) // 2 + 1)},
    ),
    Spec(
        "gelu",
        _gelu,
        ("T[A,B]", "T[A,B], approximate='tanh'"),
        peer=_usual_gelu,
        flops=9,
        transcendental=True,
    ),
    Spec(
        "softplus",
        F.softplus,
        ("T[A,B]", "T[A,B], 2.0, 1.0"),
        ulps=4,
        flops=5,
        transcendental=True,
    ),
    Spec(
        "softmax",
        torch.softmax,
        ("T[A,B], -1", "T[A,B,C], 1", "T[A,B], 0", "T[], 0"),
        gain=lambda a: torch.softmax(a["x"], a["dim"]),
        coupled=along_dim,
        flops=5,
        transcendental=True,
    ),
    Spec(
        "softmax_backward",
        _softmax_backward,
        ("T[A,B], T[A,B], -1", "T[A,B,C], T[A,B,C], 1"),
        gain=lambda a: (1 + a["y"].norm(dim=a["dim"], keepdim=True)) * a["grad"].abs().clamp(min=1),
        domains={"y": torch.sigmoid},
        coupled=along_dim,
        flops=4,
    ),
    Spec(
        "log_softmax",
        torch.log_softmax,
        ("T[A,B], -1", "T[A,B,C], 1", "T[], 0"),
        # A gradient takes a share of the sum of a row's grads.
        gain=lambda a: 1 + torch.softmax(a["x"], a["dim"]) * a["x"].numel() ** 0.5,
        coupled=along_dim,
        flops=5,
        transcendental=True,
    ),
    Spec("leaky_relu", F.leaky_relu, ("T[A,B]", "T[A], -1.7"), ulps=1.5, flops=2),
    Spec(
        "elu",
        torch.ops.aten.elu,
        ("T[A,B]", "T[A,B], 1.67, 1.05, 0.5"),
        ulps=4,
        flops=4,
        transcendental=True,
    ),
    Spec("threshold", F.threshold, ["T[A,B], 0.25, -3.0"], ulps=0),
    Spec(
        "hardsigmoid",
        lambda x: F.relu6(x + 3) / 6,  # F.hardsigmoid's slope is a float32 in any dtype.
        peer=F.hardsigmoid,
        ulps=2,
        domains={"x": lambda x: 3 * x},
        flops=4,
    ),
    Spec("hardswish", F.hardswish, ulps=3, domains={"x": lambda x: 3 * x}, flops=5),
]
