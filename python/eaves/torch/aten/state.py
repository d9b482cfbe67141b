"""Operators that change state in place: optimiser steps and random fills."""

from typing import Any

from torch import Tensor

from eaves.torch.aten.base import handles, is_floating, need, run, run_into
from eaves.torch.kind import TORCH


@handles("_fused_adamw_")
def _adamw(
    params: Any, grads: Any, first: Any, second: Any, peaks: Any, steps: Any, **options: Any
) -> None:
    need(options.get("grad_scale") is None and options.get("found_inf") is None)
    need(steps and steps[0].is_cpu, "reading the step would wait for the GPU")
    counts = {int(step) for step in steps}
    need(len(counts) == 1)
    rates = (options[name] for name in ("lr", "beta1", "beta2", "eps", "weight_decay"))
    scale = -1.0 if options["maximize"] else 1.0
    run(
        "adamw_step",
        params,
        grads,
        first,
        second,
        counts.pop(),
        *rates,
        scale,
        None,
        peaks if options["amsgrad"] else None,
    )


def _fill(name: str, x: Tensor, generator: Any) -> Tensor:
    need(is_floating(x) and (generator is None or generator.device.type == "cpu"))
    run_into((x,), name, x, None, TORCH.seed(generator))
    return x


@handles("normal_")
def _normal(x: Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Tensor:
    need((mean, std) == (0, 1))
    return _fill("randn_like", x, generator)


@handles("uniform_")
def _uniform(x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    need((low, high) == (0, 1))
    return _fill("rand_like", x, generator)
