"""Losses and their backward operators."""

from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import (
    COMPOSITES,
    gradients,
    handles,
    need,
    need_constant,
    need_one_dtype,
    run,
)

_REDUCTIONS = ("none", "mean", "sum")


def _need_alike(x: Tensor, *others: Tensor | None) -> None:
    """PyTorch's rules for mixed dtypes differ from loss to loss."""
    need(x.numel() > 0, "an empty tensor")
    need_one_dtype(x, *others)


def _need_pair(x: Tensor, target: Tensor, *others: Tensor | None) -> None:
    _need_alike(x, target, *others)
    need(x.shape == target.shape, "a broadcast target")


def _gradient(name: str, grad: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    need(grad.dtype == x.dtype, "mixed dtypes")
    found: Tensor = gradients(name, grad, [True], x, *arguments)[0]
    return found


@handles("mse_loss")
def _mse(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    _need_pair(x, target)
    return run("mse_loss", x, target, _REDUCTIONS[reduction])[0]


@handles("mse_loss_backward")
def _mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    _need_pair(x, target)
    need(x.is_contiguous(), "PyTorch's result is contiguous")
    return _gradient("mse_loss", grad, x, target, _REDUCTIONS[reduction])


@handles("smooth_l1_loss")
def _smooth_l1(x: Tensor, target: Tensor, reduction: int = 1, beta: float = 1.0) -> Tensor:
    _need_pair(x, target)
    return run("smooth_l1_loss", x, target, _REDUCTIONS[reduction], beta)[0]


@handles("smooth_l1_loss_backward")
def _smooth_l1_backward(grad: Tensor, x: Tensor, target: Tensor, how: int, beta: float) -> Tensor:
    _need_pair(x, target)
    need(x.is_contiguous(), "PyTorch's result is contiguous")
    return _gradient("smooth_l1_loss", grad, x, target, _REDUCTIONS[how], beta)


@handles("binary_cross_entropy")
def _binary(x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Tensor:
    _need_pair(x, target, weight)
    return run("binary_cross_entropy", x, target, weight, _REDUCTIONS[reduction])[0]


@handles("binary_cross_entropy_backward")
def _binary_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1
) -> Tensor:
    _need_pair(x, target, weight)
    return _gradient("binary_cross_entropy", grad, x, target, weight, _REDUCTIONS[reduction])


@handles("binary_cross_entropy_with_logits")
def _with_logits(
    x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Tensor:
    _need_pair(x, target, weight, pos_weight)
    name = "binary_cross_entropy_with_logits"
    return run(name, x, target, weight, _REDUCTIONS[reduction], pos_weight)[0]


def _need_classes(x: Tensor, target: Tensor, weight: Tensor | None) -> None:
    _need_alike(x, weight)
    need(target.dtype == torch.int64, "targets that are not int64")


def _serve_nll(prefix: str, rank: int) -> None:
    @handles(f"{prefix}_forward")
    def forward(x: Tensor, target: Tensor, weight: Any, how: int, ignored: int) -> Any:
        _need_classes(x, target, weight)
        need(x.ndim == rank)
        loss, total = run(
            "nll_loss_with_total_weight", x, target, weight, ignored, _REDUCTIONS[how]
        )
        return loss, total if how else total.zero_()

    @handles(f"{prefix}_backward")
    def backward(
        grad: Tensor, x: Tensor, target: Tensor, weight: Any, how: int, ignored: int, _: Tensor
    ) -> Tensor:
        _need_classes(x, target, weight)
        need(x.ndim == rank and x.is_contiguous())
        return _gradient("nll_loss", grad, x, target, weight, ignored, _REDUCTIONS[how])


_serve_nll("nll_loss", 2)
_serve_nll("nll_loss2d", 4)


@handles("cross_entropy_loss", table=COMPOSITES)
def _cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    need_constant(x, target, weight)
    if target.is_floating_point():
        _need_alike(x, target, weight)
    else:
        _need_classes(x, target, weight)
    how = _REDUCTIONS[reduction]
    return run("cross_entropy", x, target, weight, ignore_index, how, label_smoothing)[0]


@handles("l1_loss", table=COMPOSITES)
def _l1(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    need_constant(x, target)
    _need_pair(x, target)
    return run("l1_loss", x, target, _REDUCTIONS[reduction])[0]


@handles("kl_div", table=COMPOSITES)
def _kl_div(x: Tensor, target: Tensor, reduction: int = 1, log_target: bool = False) -> Tensor:
    need_constant(x, target)
    _need_pair(x, target)
    return run("kl_div", x, target, _REDUCTIONS[reduction], log_target)[0]


def _ctc_lengths(x: Tensor, targets: Tensor, *lengths: list[int]) -> list[Tensor]:
    need(x.ndim == 3 and x.dtype in (torch.float32, torch.float64))
    need(targets.dtype in (torch.int32, torch.int64))
    return [torch.tensor(given, dtype=torch.int64, device="cpu") for given in lengths]


@handles("_ctc_loss")
def _ctc(x: Tensor, targets: Tensor, frames: Any, lengths: Any, blank: int = 0, *_: Any) -> Any:
    """Infinite losses are made zero by its caller."""
    need(targets.ndim == 2, "targets on one axis")
    given = _ctc_lengths(x, targets, frames, lengths)
    return tuple(run("ctc_loss_with_table", x, targets[:, : max(lengths)], *given, blank))


@handles("_ctc_loss_backward")
def _ctc_backward(grad: Tensor, x: Tensor, targets: Tensor, *rest: Any) -> Tensor:
    given = _ctc_lengths(x, targets, *rest[:2])
    return run("ctc_loss_backward", grad, x, targets, *given, *rest[4:])[0]
