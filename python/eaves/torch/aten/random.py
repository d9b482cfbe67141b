"""Operators that draw random numbers."""

from typing import Any

from torch import Tensor

from eaves.torch.aten.base import handles, is_floating, need, run, run_into
from eaves.torch.kind import TORCH


def _fill(name: str, x: Tensor, generator: Any, *parameters: Any) -> Tensor:
    need(generator is None or generator.device.type == "cpu")
    run_into((x,), name, x, *parameters, None, TORCH.seed(generator))
    return x


@handles("normal_")
def _normal(x: Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Tensor:
    need(is_floating(x))
    return _fill("normal_like", x, generator, mean, std)


@handles("uniform_")
def _uniform(x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    need(is_floating(x))
    return _fill("uniform_like", x, generator, low, high)


@handles("exponential_")
def _exponential(x: Tensor, lambd: float = 1, generator: Any = None) -> Tensor:
    need(is_floating(x))
    return _fill("exponential_like", x, generator, lambd)


@handles("bernoulli_.float", "bernoulli_.Tensor")
def _bernoulli(x: Tensor, p: Any = 0.5, generator: Any = None) -> Tensor:
    return _fill("bernoulli", x, generator, p)


@handles("random_.from")
def _integers(x: Tensor, low: int, high: int | None, generator: Any = None) -> Tensor:
    need(x.ndim > 0, "one integer, as eaves' own seeds are")
    need(high is not None)
    return _fill("randint_like", x, generator, low, high)


@handles("random_.to")
def _integers_from_zero(x: Tensor, high: int, generator: Any = None) -> Any:
    return _integers(x, 0, high, generator)


@handles("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, ...]:
    need(is_floating(x) and train is not False)
    return tuple(run("dropout_with_mask", x, p, TORCH.seed()))
