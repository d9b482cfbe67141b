"""Random data for a case."""

import functools
import math
from typing import Any

import torch

from eaves._derivatives import bind
from eaves.spec.base import Domain, Spec
from eaves.spec.calls import Case, TensorArgument

# Drawing a large tensor would take longer than checking it, so it repeats a pool. The length is a
# prime, so that no row or thread boundary lines up with it.
_POOL = 262_139


class Sampler:
    def __init__(self, seed: int = 0) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def tensor(
        self, shape: tuple[int, ...], dtype: torch.dtype, domain: Domain | None = None
    ) -> torch.Tensor:
        count = math.prod(shape)
        pool = torch.randn(min(count, _POOL), dtype=torch.float64, generator=self._generator)
        pool = domain(pool) if domain else pool
        if dtype == torch.bool:
            pool = pool > 0.5
        elif not dtype.is_floating_point:
            pool = (pool * 8 if dtype.is_signed else pool.abs() * 8).round()
        pool = pool.to(dtype)
        if count <= _POOL:
            return pool.view(shape)
        flat = torch.empty(count, dtype=dtype)
        whole = count - count % _POOL
        flat[:whole].view(-1, _POOL).copy_(pool)
        flat[whole:] = pool[: count - whole]
        return flat.view(shape)

    def like(self, x: torch.Tensor) -> torch.Tensor:
        """Normal samples, dense and in `x`'s memory order."""
        layout = torch.empty_like(x, device="meta")
        return self.tensor((x.numel(),), x.dtype).as_strided(x.shape, layout.stride())

    def arguments(self, spec: Spec, case: Case) -> dict[str, Any]:
        """A value for each of the operator's parameters."""
        make = functools.partial(self._argument, spec)
        return {k: make(k, v) for k, v in bind(case.name, case.args, case.kwargs).items()}

    def _argument(self, spec: Spec, name: str, value: Any) -> Any:
        if not isinstance(value, TensorArgument):
            return value
        return value.view(self.tensor(value.shape, value.dtype, spec.domains.get(name)))
