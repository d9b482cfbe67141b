import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Spec, batch_of, positive, wide


def _linear_attention(q: Tensor, k: Tensor, v: Tensor, eps: float) -> Tensor:
    u = wide(F.pad(v, (0, 0, 0, 1), value=1)) @ wide(k).mT @ wide(q)
    return (u[..., :-1, :] / (u[..., -1:, :] + eps)).to(q.dtype)


def _quadratic_attention(q: Tensor, k: Tensor, v: Tensor, eps: float) -> Tensor:
    scores = wide(k.mT @ q)
    return v @ (scores / (scores.sum(-2, keepdim=True) + eps)).to(v.dtype)


def _rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    width = cos.shape[-1]
    head = x[..., :width]
    if interleaved:
        turned = torch.stack([-head[..., 1::2], head[..., ::2]], -1).flatten(-2)
    else:
        turned = torch.cat([-head[..., width // 2 :], head[..., : width // 2]], -1)
    y = (head * cos + turned * sin).to(x.dtype)
    return y if width == x.shape[-1] else torch.cat([y, x[..., width:]], -1)


SPECS = [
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
        _rope,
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
