from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes, ties
from eaves.spec.base import Arguments, Spec, positive, wide
from eaves.spec.common import as_dtype, uncut
from eaves.spec.scaled import ACTIVATIONS, grouped_mm, product


def _fused_matmul(a: Tensor, b: Tensor, bias: Any, **o: Any) -> Tensor:
    y = ACTIVATIONS[o["activation"]](wide(a) @ wide(b) + (0 if bias is None else bias))
    y = y if o["factor"] is None else y * o["factor"]
    y = y if o["addend"] is None else y + o["addend"]
    if o["output_scale"] is not None:
        return codes.encoded(y / o["output_scale"], o["dtype"] or torch.int8)
    rounded: Tensor = y.to(as_dtype(o["dtype"]) or a.dtype)
    return rounded


def _ffn(x: Tensor, w1: Tensor, w2: Tensor, b1: Any, b2: Any, **o: Any) -> Tensor:
    def layer(rows: Tensor, w: Tensor, bias: Any, name: str) -> Tensor:
        grid = {"w_scale": o[f"{name}_scale"], "w_zero_point": o[f"{name}_zero_point"]}
        how = {"counts": o["counts"], "quantizes": o["quantizes"], "w_format": o["format"]}
        return grouped_mm(rows, w, o["offsets"], bias, **grid, **how)

    h = layer(wide(x).reshape(x.shape[:-1].numel(), x.shape[-1]), w1, b1, "w1")
    units, activate = h.shape[1] // 2, ACTIVATIONS[o["activation"]]
    h = activate(h[:, :units]) * h[:, units:] if o["gated"] else activate(h)
    return layer(h, w2, b2, "w2").to(x.dtype).reshape(*x.shape[:-1], w2.shape[-1])


def _layer_norm_linear(
    x: Tensor, *rest: Any, chunks: int, heads: Any, **o: Any
) -> tuple[Tensor, ...]:
    widened: list[Any] = [p if p is None else p.to(wide(x).dtype) for p in rest[:4]]
    gamma, beta, w, bias = widened
    h = F.layer_norm(wide(x), x.shape[-1:], gamma, beta, rest[4])
    if o["input_scale"] is not None:
        zero = 0 if o["input_zero_point"] is None else o["input_zero_point"]
        h = codes.encoded(ties.rounded(h / o["input_scale"]) + zero, torch.int8).to(h.dtype)
    y = F.linear(h, w.T, bias) * (1 if o["output_scale"] is None else o["output_scale"])
    parts = y.to(x.dtype).unflatten(-1, (chunks, w.shape[1] // chunks)).unbind(-2)
    each = (heads, w.shape[1] // chunks // (heads or 1))
    return tuple((y.unflatten(-1, each) if heads else y).contiguous() for y in parts)


def _linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor, **o: Any) -> Tensor:
    logits = F.linear(wide(x), wide(weight)).reshape(target.numel(), weight.shape[0])
    loss = F.cross_entropy(logits, target.flatten().long(), **o)
    return loss.view(target.shape) if o["reduction"] == "none" else loss


def _hot(target: Tensor, weight: Tensor, first: int) -> Tensor:
    return target[..., None] - first == torch.arange(weight.shape[0], device=target.device)


def _linear_max_sum(
    x: Tensor, weight: Tensor, target: Tensor, first_class: int, with_logits: bool
) -> Any:
    z, hot = F.linear(wide(x), wide(weight)), _hot(target, weight, first_class)
    top = F.pad(z, (0, 1), value=-torch.inf).amax(-1)
    shifted = z - top[..., None]
    return (
        top,
        shifted.exp().sum(-1),
        (shifted * hot).sum(-1),
        ~hot.any(-1),
        *[z.to(x.dtype)] * with_logits,
    )


def _backward(grad: Tensor, x: Tensor, weight: Tensor, target: Tensor, **o: Any) -> Any:
    p, smoothing = o["probabilities"], o["label_smoothing"]
    if p is None:
        p = (F.linear(wide(x), wide(weight)) - o["max"][..., None]).exp() / o["sum"][..., None]
    wanted = _hot(target, weight, o["first_class"]).to(wide(x).dtype) * (1 - smoothing)
    slopes = (wide(p) - wanted - smoothing / (o["classes"] or max(weight.shape[0], 1))) * grad[
        ..., None
    ]
    return (slopes @ wide(weight)).to(x.dtype), (slopes.mT @ wide(x)).to(weight.dtype)


def _head(name: str, reference: Any, *calls: str, **fields: Any) -> Spec:
    def flops(a: Arguments) -> float:
        return float(2 * a["x"].numel() * len(a["weight"]))

    usual: dict[str, Any] = {
        "batched": uncut,
        "indices": {"target": lambda a: range(len(a["weight"]))},
        "unit_rows": ["weight"],
    }
    return Spec(
        name,
        reference,
        calls,
        dense=True,
        uses_library=True,
        flops=flops,
        **(usual | fields),
    )


def _ffn_frozen(a: Arguments) -> Any:
    grids = ["w1_scale", "w2_scale", "w1_zero_point", "w2_zero_point"]
    return a.keys() if a["quantizes"] else grids


SPECS = [
    product(
        "fused_matmul",
        _fused_matmul,
        "T[A,B], T[B,C], T[C], activation='gelu'",
        "T[2,A,B], T[B,C], factor=T[A,1], addend=T[2,A,C], activation='silu'",
        "T[A,B], T[2,B,C], T[C], activation='gelu_tanh', dtype=wide",
        "T[A,B], T[B,C], addend=T[A,C]",
        left="a",
        frozen=lambda a: codes.all_if(a, "output_scale"),
        near_ties=True,
    ),
    product(
        "ffn",
        _ffn,
        "T[A,B], T[C,B].permute(1,0), T[B,C].permute(1,0), T[C], T[B]",
        "T[2,A,B], T[2*C,B].permute(1,0), T[5,C].permute(1,0), T[2*C], activation='silu', "
        "gated=True",
        "T[A,B], T[3,2*C,B].permute(0,2,1), T[3,6,C].permute(0,2,1), T[3,2*C], T[3,6], "
        "gated=True, offsets=int32[3]",
        "T[A,16], uint8[8,2*B], uint8[B,5], w1_scale=T[2,2*B], w2_scale=T[5], w2_zero_point=T[5], "
        "format='int4', activation='gelu_tanh'",
        "T[A,16], int8[2,16,B], int8[2,B,5], w1_scale=T[2,B], w2_scale=T[2,5], quantizes=True, "
        "offsets=int64[2], counts=True, activation='relu'",
        shaped=dict.fromkeys(
            ["w1", "w2"], lambda w: w / max(w.shape[-1], 1) ** 0.5 if w.is_floating_point() else w
        ),
        gain=lambda a: 1.0 if a["w1"].is_floating_point() else max(a["w1"].shape[-1], 1) ** 0.5,
        frozen=_ffn_frozen,
        shapes=lambda a: [(*a["x"].shape[:-1], a["w2"].shape[-1])],
        near_ties=True,
    ),
    product(
        "layer_norm_linear",
        _layer_norm_linear,
        "T[2,A,B+7], T[B+7], T[B+7], T[B+7,6*C], T[6*C], chunks=3, heads=2",
        "T[A,B+7], None, None, T[C,B+7].permute(1,0)",
        frozen=lambda a: codes.all_if(a, "input_scale"),
        graded=None,
        near_ties=True,
    ),
    _head(
        "linear_cross_entropy",
        _linear_cross_entropy,
        "T[A,B], T[C+1-min(C,1),B], int64[A]",
        "T[2,A,B], T[C+1-min(C,1),B], int32[2,A], reduction='none', "
        "label_smoothing=0.1, ignore_index=1",
        "T[A,B], T[C,B], int64[A], reduction='sum', ignore_index=0",
        has_second_derivatives=False,
    ),
    _head(
        "linear_max_sum",
        _linear_max_sum,
        "T[A,B], T[C,B], int64[A], first_class=1",
        "T[2,A,B], T[C,B], int32[2,A], with_logits=True",
        has_derivatives=False,
    ),
    _head(
        "linear_cross_entropy_backward",
        _backward,
        "wide[A], T[A,B], T[C,B], int64[A], max=wide[A], sum=wide[A], first_class=1, classes=C+9, "
        "label_smoothing=0.1",
        "T[A], T[A,B], T[C,B], int32[A], probabilities=T[A,C]",
        domains={"sum": positive, "max": lambda x: x + 3, "probabilities": torch.sigmoid},
        has_derivatives=False,
    ),
]
