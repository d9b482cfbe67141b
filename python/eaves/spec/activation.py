from typing import Any

import torch
import torch.nn.functional as F

from eaves.spec.base import Spec, along_dim


def _gelu(x: torch.Tensor, approximate: str) -> torch.Tensor:
    # F.gelu forms 1 + tanh and 1 + erf, which cancel to zero in the lower tail even in float64.
    if approximate == "tanh":
        return x * torch.sigmoid((8 / torch.pi) ** 0.5 * (x + 0.044715 * x * x * x))
    return x * torch.erfc(x * -(0.5**0.5)) / 2


def _softmax_backward(grad: torch.Tensor, y: torch.Tensor, dim: int) -> Any:
    return torch.ops.aten._softmax_backward_data(grad, y, dim, y.dtype)


SPECS = [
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
    Spec(
        "swiglu",
        lambda gate, up: F.silu(gate) * up,
        ("T[A,B], T[A,B]", "T[A,2*B,C].narrow(1,B,B), T[A,2*B,C].narrow(1,0,B)"),
        ulps=5,
        flops=6,
        transcendental=True,
    ),
    Spec(
        "gelu",
        _gelu,
        ("T[A,B]", "T[A,B], approximate='tanh'"),
        peer=F.gelu,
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
