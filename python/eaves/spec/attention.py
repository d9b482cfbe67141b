from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from eaves.spec.base import Arguments, Spec, batch_of, positive, wide
from eaves.spec.common import uncut


def _linear_attention(q: Tensor, k: Tensor, v: Tensor, eps: float) -> Tensor:
    u = wide(F.pad(v, (0, 0, 0, 1), value=1)) @ wide(k).mT @ wide(q)
    return (u[..., :-1, :] / (u[..., -1:, :] + eps)).to(q.dtype)


def _quadratic_attention(q: Tensor, k: Tensor, v: Tensor, eps: float) -> Tensor:
    scores = wide(k.mT @ q)
    return v @ (scores / (scores.sum(-2, keepdim=True) + eps)).to(v.dtype)


def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    width = cos.shape[-1]
    head = x[..., :width]
    if interleaved:
        turned = torch.stack([-head[..., 1::2], head[..., ::2]], -1).flatten(-2)
    else:
        turned = torch.cat([-head[..., width // 2 :], head[..., : width // 2]], -1)
    y = (head * cos + turned * sin).to(x.dtype)
    return y if width == x.shape[-1] else torch.cat([y, x[..., width:]], -1)


def _pytorchs(q: Tensor, k: Tensor, v: Tensor, mask: Any, *args: Any, **options: Any) -> Tensor:
    if mask is not None and mask.is_floating_point():
        mask = mask.to(q.dtype)
    return F.scaled_dot_product_attention(q, k, v, mask, *args, **options)


def _attention(*args: Any, **options: Any) -> Tensor:
    """PyTorch's fused kernels have no JVP."""
    with sdpa_kernel(SDPBackend.MATH):
        return _pytorchs(*args, **options)


def _attention_peer(*args: Any, **options: Any) -> Tensor:
    has_tangents = torch._C._are_functorch_transforms_active()
    return (_attention if has_tangents else _pytorchs)(*args, **options)


def _with_stats(q: Tensor, k: Tensor, v: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    mask, _, causal = args
    keys = k.repeat_interleave(q.shape[-3] // k.shape[-3], -3) if options["enable_gqa"] else k
    scale = max(q.shape[-1], 1) ** -0.5 if options["scale"] is None else options["scale"]
    scores = wide(q) @ wide(keys).mT * scale
    if causal:
        mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + mask if mask.is_floating_point() else scores.where(mask, -torch.inf)
    y = _attention(q, k, v, *args, **options)
    return y, scores.logsumexp(-1).expand(y.shape[:-1]).contiguous()


def _softmax_attention(name: str, reference: Any, calls: tuple[str, ...], peer: Any = None) -> Spec:
    def flops(a: Arguments) -> float:
        scores = a["query"].shape[:-1].numel() * a["key"].shape[-2]
        return float(2 * scores * (a["key"].shape[-1] + a["value"].shape[-1]))

    return Spec(name, reference, calls, peer, batched=uncut, dense=True, flops=flops)


SPECS = [
    _softmax_attention(
        "scaled_dot_product_attention",
        _attention,
        (
            "T[A,2,B,16], T[A,2,C,16], T[A,2,C,16]",
            "T[2,A,3,24].permute(0,2,1,3), T[2,3,B,24], T[2,3,B,7], is_causal=True",
            "T[1,6,A,8], T[1,2,B,8], T[1,2,B,8], bool[A,B], enable_gqa=True",
            "T[2,2,A,8], T[2,2,B,8], T[2,2,B,8], bool[2,1,1,B], scale=0.2",
            "T[3,2,A,8], T[2,B,8], T[1,B,5], T[2,A,B]",
            "T[5,A], T[9,A], T[9,B]",
        ),
        _attention_peer,
    ),
    _softmax_attention(
        "attention_with_stats",
        _with_stats,
        (
            "T[4,A,8], T[2,B,8], T[2,B,8], is_causal=True, enable_gqa=True",
            "T[A,8], T[B,8], T[B,3], T[B]",
        ),
    ),
    *(
        Spec(
            name,
            reference,
            calls,
            domains={"q": positive, "k": positive},
            batched=batch_of("q", 3, "k", "v"),
            dense=True,
            flops=132,
        )
        for name, reference, calls in [
            (
                "linear_attention",
                _linear_attention,
                (
                    "T[A,2,32,B], T[A,2,32,B], T[A,2,32,B]",
                    "T[A,B], T[A,C], T[5,C], 1e-3",
                    "T[2,21,B].narrow(1,0,7), T[2,21,B].narrow(1,7,7), T[2,21,B].narrow(1,14,7)",
                ),
            ),
            (
                "quadratic_attention",
                _quadratic_attention,
                ("T[A,2,32,6], T[A,2,32,6], T[A,2,32,6]", "T[2,32,A], T[2,32,24], T[2,B,24]"),
            ),
        ]
    ),
    Spec(
        "rope",
        rope,
        (
            "T[2,A,B,2*C], float32[B,2*C], float32[B,2*C]",
            "T[2,A,B,2*C], float32[A,1,2*C], float32[A,1,2*C], True",
            "T[A,B,2*C+5], T[A,B,2*C], T[A,B,2*C]",
            "T[A,3,B,72].permute(0,2,1,3), float32[B,1,36], float32[B,1,36], True",
        ),
        domains={"cos": torch.cos, "sin": torch.sin},
        batched=lambda a: ["x"] if a["cos"].ndim < a["x"].ndim else ["x", "cos", "sin"],
        shared=("cos", "sin"),
        backward_reads={"x": ["cos", "sin"], "cos": ["x"], "sin": ["x"]},
        constants=("cos", "sin"),
        flops=3,
    ),
]
