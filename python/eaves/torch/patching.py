"""Checks the swaps of swaps.py on a model's modules, and makes those that agree."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from eaves._patch import Patch
from eaves.torch.swaps import Swap, swaps_for


@contextlib.contextmanager
def _on_trial(module: nn.Module, draw: Any) -> Iterator[None]:
    """Without dropout, and with random values for parameters that are still as they were filled:
    zeros and ones would hide a wrong formula."""
    modes = [(part, part.training) for part in module.modules()]
    plain = [p for p in module.parameters() if p.is_floating_point() and p.numel()]
    filled = [(p, p.data) for p in plain if bool(p.min() == p.max())]
    try:
        module.eval()
        for p, _ in filled:
            p.data = (draw(*p.shape) * p.shape[1:].numel() ** -0.5).to(p)
        yield
    finally:
        for p, data in filled:
            p.data = data
        for part, training in modes:
            part.training = training


def _disagreement(module: nn.Module, swap: Swap) -> str | None:
    like = next((p for p in module.parameters() if p.is_floating_point()), torch.empty(0))
    if like.is_meta:
        return "it has no weights to check with"
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu").to(like)

    with torch.no_grad(), _on_trial(module, draw):
        try:
            results = swap.trial(module, draw)
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            return f"the check raised {error!r}"
    theirs, ours = (y if isinstance(y, tuple) else (y,) for y in results)
    if [(y.shape, y.dtype) for y in theirs] != [(y.shape, y.dtype) for y in ours]:
        return "the results differ in shape or dtype"
    for expected, got in zip(theirs, ours, strict=True):
        # The module's own code rounds after every step.
        allowed = max(4 * torch.finfo(got.dtype).eps, 1e-5) * expected.double().norm()
        if not (got.double() - expected).norm() <= allowed:
            return "the results differ"
    return None


def apply(model: Any, report: Patch) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch: model: expected a torch.nn.Module, got {type(model).__name__}")
    checked = []
    for name, module in model.named_modules():
        for swap in swaps_for(module):
            taken = swap.method in vars(module)
            reason = (
                f"its {swap.method} has been replaced" if taken else _disagreement(module, swap)
            )
            if reason:
                report.skipped[name] = reason
            else:
                checked.append((name, module, swap))
    for name, module, swap in checked:
        method = functools.partial(swap.fused, module)
        setattr(module, swap.method, method)
        report._methods.append((module, swap.method, method))
        report.swapped[name] = swap.operator
