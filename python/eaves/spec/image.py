"""Windows as columns, and the colours of pixels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Spec, batch_of
from eaves.spec.common import as_dtype


def _blended(image: Tensor, alpha: Tensor, background: Any) -> Tensor:
    share = (alpha.to(image.dtype) / 255 if alpha.dtype == torch.uint8 else alpha).to(image.dtype)
    return image * share if background is None else background.to(image.dtype).lerp(image, share)


def _alpha_blend(image: Tensor, alpha: Tensor, background: Any) -> Tensor:
    y = _blended(image.double(), alpha, background)
    return y if image.is_floating_point() else y.clamp(0, 255)


def _alpha_blend_peer(image: Tensor, alpha: Tensor, background: Any) -> Tensor:
    if image.is_floating_point():
        return _blended(image, alpha, background)
    return _blended(image.float(), alpha, background).round_().to(image.dtype)


def _image_preprocess(x: Tensor, dtype: Any, **options: Any) -> Tensor:
    dtype = as_dtype(dtype)
    top, left, height, width = options["crop"] or (0, 0, *x.shape[-3:-1])
    y = (
        x.narrow(-3, top, height)
        .narrow(-2, left, width)
        .to(torch.promote_types(dtype, torch.float32))
    )
    if options["matrix"]:
        y = y[..., :3] @ y.new_tensor(options["matrix"]).view(-1, 3).T
    for name, step in (("bias", torch.add), ("mean", torch.sub), ("inv_std", torch.mul)):
        y = step(y, y.new_tensor(options[name])) if options[name] else y
    planes = y.movedim(-1, -3).to(dtype)
    return F.pad(planes, options["pad"] or [0] * 4, value=options["pad_value"]).contiguous()


SPECS = [
    Spec(
        "alpha_blend",
        _alpha_blend,
        (
            "T[A,B,3], T[A,B,1], T[A,B,3]",
            "T[A,B,C], wide[B,C]",
            "uint8[A,B,3], uint8[A,B,1], uint8[A,B,3]",
            "uint8[A,B], T[A,B], uint8[B]",
        ),
        peer=_alpha_blend_peer,
        domains={
            "image": torch.positive,
            "alpha": torch.special.ndtr,
            "background": torch.positive,
        },
        indices=dict.fromkeys(["image", "alpha", "background"], lambda _: range(256)),
        steps=lambda *_: 255,
        flops=3,
    ),
    Spec(
        "image_preprocess",
        _image_preprocess,
        (
            "uint8[A,B,3], mean=[124.0,116.0,104.0], inv_std=[0.017,0.018,0.016], dtype=T",
            "T[2,A+2,B+1,4], crop=[2,1,A,B], matrix=[0.3,0.6,0.1], pad=[1,0,2,3], pad_value=-1.0",
            "uint8[A,3,B,C], inv_std=0.25, dtype=wide",
        ),
        domains={"x": lambda x: 100 * x},
        indices={"x": lambda _: range(256)},
        batched=batch_of("x", 4),
        dense=True,
        has_derivatives=False,
        flops=6,
    ),
    Spec(
        "im2col",
        lambda x, size, gaps, pads, steps: F.unfold(x, size, gaps or 1, pads or 0, steps or 1),
        ("T[2,A,B+1,C+1], 2", "T[A,B+2,C], [3,2], [2,1], 1, [1,3]", "T[1,A,B,C], 1, stride=2"),
        ulps=0,
        batched=batch_of("x", 4),
        backward_reads={},
        flops=0,
    ),
    Spec(
        "col2im",
        lambda x, size, window, gaps, pads, steps: F.fold(
            x, size, window, gaps or 1, pads or 0, steps or 1
        ),
        (
            "T[2,9*A,B*C], [B,C], 3, 1, 1",
            "T[6*A,(B+1)*C], [B+3,3*C-2], [3,2], [2,1], 1, [1,3]",
            "T[1,4*A,B*C], [2*B,2*C], 2, stride=2",
        ),
        batched=batch_of("x", 3),
        backward_reads={},
        flops=9,
    ),
]
