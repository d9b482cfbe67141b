"""Random data for a case."""

import math
from typing import Any

import torch

from eaves._derivatives import bind
from eaves._lists import list_name, spread
from eaves._ops import OPERATORS
from eaves.spec.base import Domain, Spec
from eaves.spec.calls import Case, TensorArgument
from eaves.spec.devices import HOST

# Drawing a large tensor would take longer than checking it, so it repeats a pool. The length is a
# prime, so that no row or thread boundary lines up with it.
_POOL = 262_139


def _tiled(pool: torch.Tensor, count: int) -> torch.Tensor:
    if count == len(pool):
        return pool
    flat = pool.new_empty(count)
    whole = count - count % len(pool)
    flat[:whole].view(-1, len(pool)).copy_(pool)
    flat[whole:] = pool[: count - whole]
    return flat


def _bound(case: Case) -> dict[str, Any]:
    arguments = bind(case.name, case.args, case.kwargs)
    if arguments.get("like", ()) is None:  # It takes a result to the device under test.
        arguments["like"] = TensorArgument(torch.float32, ())
    return spread(OPERATORS[case.name], arguments)


def shapes_of(case: Case) -> dict[str, Any]:
    """A value for each of the operator's parameters, with tensors that have no data."""
    return {
        k: x.view(torch.empty(x.base_shape, dtype=x.dtype, device="meta"))
        if isinstance(x, TensorArgument)
        else x
        for k, x in _bound(case).items()
    }


def on_host(case: Case) -> list[str]:
    """The parameters whose tensors stay on the host."""
    return [k for k, x in _bound(case).items() if isinstance(x, TensorArgument) and x.on_host]


class Sampler:
    """With a `period`, tensors of `rows` slices along axis 0 repeat after that many."""

    def __init__(
        self, seed: int = 0, period: int = 0, rows: int = 0, device: torch.device = HOST
    ) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        self._period, self._rows, self._device = period, rows, device

    def tensor(
        self, shape: tuple[int, ...], dtype: torch.dtype, domain: Domain | None = None
    ) -> torch.Tensor:
        count = distinct = math.prod(shape)
        if shape and 0 < self._period < self._rows == shape[0]:
            distinct = count // shape[0] * self._period
        pool = torch.randn(min(distinct, _POOL), dtype=torch.float64, generator=self._generator)
        pool = domain(pool) if domain else pool
        if dtype == torch.bool:
            pool = pool > 0.5
        elif dtype.is_complex:
            pool = torch.complex(pool, pool.roll(1))
        elif pool.is_floating_point() and not dtype.is_floating_point:
            pool = (pool * 8 if dtype.is_signed else pool.abs() * 8).round()
        return _tiled(_tiled(pool.to(dtype).to(self._device), distinct), count).view(shape)

    def like(self, x: torch.Tensor) -> torch.Tensor:
        """Normal samples, dense and in `x`'s memory order."""
        layout = torch.empty_like(x, device="meta")
        return self.tensor(tuple(x.shape), x.dtype).as_strided(x.shape, layout.stride())

    def arguments(self, spec: Spec, case: Case) -> dict[str, Any]:
        """A value for each of the operator's parameters, and for each item of a list."""
        arguments, shapes = _bound(case), shapes_of(case)
        for name, x in arguments.items():
            if not isinstance(x, TensorArgument):
                continue
            domain = spec.domains.get(list_name(name))
            # An argument with both, such as a loss's target, may be indices or values.
            if name in spec.indices and not (domain and x.dtype.is_floating_point):
                domain = _within(spec.indices[name](shapes))
            values = self.tensor(x.base_shape, x.dtype, domain)
            if name in spec.unit_rows:
                values.div_(math.sqrt(max(x.shape[-1], 1)))
            arguments[name] = x.view(spec.shaped[name](values) if name in spec.shaped else values)
        return {**arguments, **spec.consistent(arguments)}


def _within(choices: range) -> Domain:
    last = max(len(choices) - 1, 0)
    return lambda x: (torch.special.ndtr(x) * len(choices)).long().clamp(max=last) + choices.start
