import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from eaves.spec.base import Arguments, Spec, along_dim, batch_of, wide
from eaves.spec.common import uncut
from eaves.spec.reduction import norm_gain


def _has_tangent(*tensors: Tensor) -> bool:
    return any(forward_ad.unpack_dual(x).tangent is not None for x in tensors)


def _addr(x: Tensor, vec1: Tensor, vec2: Tensor, beta: float, alpha: float) -> Tensor:
    number = float if x.is_floating_point() else int
    return torch.addr(x, vec1, vec2, beta=number(beta), alpha=number(alpha))


def _trace(x: Tensor) -> Tensor:
    """PyTorch has no 16-bit trace on the CPU."""
    return x.diagonal().sum() if x.dtype in (torch.bfloat16, torch.float16) else torch.trace(x)


def _diff(x: Tensor, n: int, dim: int, *ends: Any) -> Tensor:
    shape = list(x.shape)
    shape[dim] = 1
    ends = tuple(y if y is None or torch.is_tensor(y) else x.new_full(shape, y) for y in ends)
    return torch.diff(x, n, dim, *ends)


def _segsum(x: Tensor, exp: bool) -> Tensor:
    """The form in which nothing cancels."""
    sums = x[..., None].expand(*x.shape, x.shape[-1]).tril(-1).cumsum(-2)
    return _lower(sums, exp)


def _quick_segsum(x: Tensor, exp: bool) -> Tensor:
    running = x.cumsum(-1)
    return _lower(running[..., :, None] - running[..., None, :], exp)


def _lower(sums: Tensor, exp: bool) -> Tensor:
    above = sums.new_ones(sums.shape[-2:], dtype=torch.bool).triu(1)
    return sums.exp().tril() if exp else sums.masked_fill(above, -math.inf)


def _distances(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    return norms


def _cdist(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    """PyTorch's has no forward mode, and no 16-bit kernel."""
    if _has_tangent(x1, x2):
        return _distances(x1, x2, p)
    return torch.cdist(wide(x1), wide(x2), p, "donot_use_mm_for_euclid_dist").to(x1.dtype)


def _cdist_gain(a: Arguments) -> float:
    """Each derivative is a sum over one of the three sizes."""
    rows, depth = a["x1"].shape[-2:]
    return math.sqrt(max(rows, depth, a["x2"].shape[-2])) * norm_gain(a["p"], depth)


def _sinkhorn(x: Tensor, iterations: int, tolerance: float) -> Tensor:
    rows, columns = x.shape[-2:]
    y = x.exp()
    for _ in range(iterations):
        y = y / (y.sum(-1, keepdim=True) * rows)
        y = y / (y.sum(-2, keepdim=True) * columns)
        if tolerance > 0 and not (y.sum(-1) * rows - 1).abs().gt(tolerance).any():
            break
    return y


def _bias_add_backward(grad: Tensor, dim: int, group_sizes: Any) -> Tensor:
    if group_sizes is None:
        others = [i for i in range(grad.ndim) if i != dim % grad.ndim]
        return grad.sum(others) if others else grad.clone()
    rows = torch.arange(grad.shape[0], device=grad.device)
    groups = torch.searchsorted(group_sizes.cumsum(0), rows, right=True)
    return grad.new_zeros(group_sizes.shape[0] + 1, grad.shape[1]).index_add(0, groups, grad)[:-1]


def _add_lora(y: Tensor, x: Tensor, a: Tensor, b: Tensor, index: Tensor, *options: Any) -> Tensor:
    layer, scale, offset = options
    change = (b[index, layer] @ (a[index, layer] @ x[..., None]))[..., 0]
    change = torch.where(index[:, None] < 0, 0, change)
    return y.add(F.pad(change, (offset, y.shape[1] - offset - b.shape[2])), alpha=scale)


def _split_heads(qkv: Tensor, bias: Tensor, heads: int) -> tuple[Tensor, ...]:
    size = qkv.shape[2] // (3 * heads)
    q, k, v = (qkv + bias).unflatten(2, (3, heads, size)).permute(2, 0, 3, 1, 4).contiguous()
    return q / max(size, 1) ** 0.5, k, v


def _fused_split_heads(qkv: Tensor, bias: Tensor, heads: int) -> tuple[Tensor, ...]:
    """PyTorch's has no derivatives, and needs data."""
    varies = qkv.requires_grad or bias.requires_grad or _has_tangent(qkv, bias)
    if varies or type(qkv) is not Tensor or qkv.numel() == 0:
        return _split_heads(qkv, bias, heads)
    return torch._transform_bias_rescale_qkv(qkv, bias, heads)


SPECS = [
    Spec(
        "dot",
        torch.dot,
        ("T[N], T[N]",),
        coupled=lambda _: (0,),
        additive=True,
        integers=True,
        flops=2,
    ),
    Spec("outer", torch.outer, ("T[M], T[N]",), batched=uncut, integers=True),
    Spec(
        "addr",
        _addr,
        ("T[M,N], T[M], T[N]", "T[N], T[M], T[N], beta=2, alpha=3"),
        gain=lambda a: max(abs(a["alpha"]), abs(a["beta"])),
        batched=uncut,
        integers=True,
        flops=4,
    ),
    Spec(
        "cross",
        lambda x, other, dim: torch.linalg.cross(x, other, dim=dim),
        ("T[A,3], T[A,3]", "T[A,3,B], T[1,3,B], 1"),
        coupled=along_dim,
        integers=True,
        flops=3,
    ),
    Spec(
        "trace",
        _trace,
        ("T[M,N]",),
        gain=lambda a: min(a["x"].shape) ** 0.5,
        batched=uncut,
        integers=True,
        backward_reads={},
        flops=lambda a: float(min(a["x"].shape)),
    ),
    Spec(
        "add_n",
        lambda tensors: functools.reduce(torch.add, tensors),
        ("[T[A,B], T[A,B], T[A,B]]", "[*[T[A]]*9, T[B,1]]"),
        integers=True,
        backward_reads={},
        flops=2,
    ),
    Spec(
        "mul_add_n",
        lambda tensors, others: functools.reduce(torch.add, map(torch.mul, tensors, others)),
        ("[T[A,B], T[A,B]], [T[A,B], T[B]]",),
        integers=True,
        flops=3,
    ),
    Spec(
        "diff",
        _diff,
        ("T[N], prepend=0", "T[A,B]", "T[A,B], 2, 0, T[2,B], T[1,B]"),
        batched=uncut,
        integers=True,
        backward_reads={},
    ),
    Spec(
        "segsum",
        _segsum,
        ("T[A//16+1,min(L,100)], exp=True",),
        peer=_quick_segsum,
        gain=lambda a: a["x"].shape[-1] ** 0.5,
        domains={"x": lambda x: -x.abs() / 8},  # The logarithms of decays.
        batched=batch_of("x", 2),
        flops=2,
        transcendental=True,
    ),
    Spec(
        "cdist",
        _distances,
        ("T[P,M], T[R,M]", "T[2,P,M], T[R,M], 1"),
        peer=_cdist,
        gain=_cdist_gain,
        batched=uncut,
        flops=lambda a: 3.0 * a["x1"].numel() * a["x2"].shape[-2],
    ),
    Spec(
        "sinkhorn",
        _sinkhorn,
        ("T[M,N], 4", "T[2,M,N], 50, 0.01"),
        gain=lambda a: _sinkhorn(a["x"].double(), a["iterations"], a["tolerance"]),
        batched=uncut,
        flops=lambda a: 4.0 * a["iterations"] * a["x"].numel(),
        transcendental=True,
        waits=lambda a: a["tolerance"] > 0,
    ),
    Spec(
        "bias_add_backward",
        _bias_add_backward,
        ("T[A,B,C], 1", "T[A,B], -1, int32[3]"),
        gain=lambda a: (a["grad"].numel() / max(a["grad"].shape[a["dim"]], 1)) ** 0.5,
        indices={"group_sizes": lambda a: range(len(a["grad"]) // len(a["group_sizes"]) + 1)},
        batched=uncut,
        backward_reads={},
        flops=lambda a: float(a["grad"].numel()),
    ),
    Spec(
        "add_lora",
        _add_lora,
        (
            "T[N,O], T[N,D], T[4,1,8,D], T[4,1,O,8], int64[N]",
            "T[N,O+3], T[N,D], T[2,2,R,D], T[2,2,O,R], int32[N], 1, 0.5, 2",
        ),
        indices={"index": lambda a: range(-1, len(a["lora_a"]))},
        unit_rows=("lora_a", "lora_b"),
        dense=True,
        batched=batch_of("y", 2, "x", "index"),
        shared=("lora_a", "lora_b"),
        uses_library=True,
        flops=lambda a: (
            2.0 * len(a["x"]) * a["lora_a"].shape[2] * (a["x"].shape[1] + a["lora_b"].shape[2])
        ),
        waits=lambda _: True,
    ),
    Spec(
        "transform_bias_rescale_qkv",
        _split_heads,
        ("T[A,B,6*C], T[6*C], 2",),
        peer=_fused_split_heads,
        batched=batch_of("qkv", 3),
        shared=("bias",),
        backward_reads={},
        graded=None,
        flops=4,
    ),
]
