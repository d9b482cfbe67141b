"""Torch tensors as a kind of array: PyTorch's allocator, streams, autograd and meta device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from eaves._core import Operator
from eaves._kinds import Kind, Sizes
from eaves._lists import list_name

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_CPU = torch.device("cpu")


def _empty(shape: Sizes, strides: Sizes, dtype: str, gpu: int) -> torch.Tensor:
    device = _CPU if gpu < 0 else torch.device("cuda", gpu)
    return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)


def _in_memory(op: Operator, x: torch.Tensor) -> torch.Tensor:
    """A tensor whose memory holds its values."""
    if type(x) not in _PLAIN and torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python):
        raise TypeError(f"{op.name}: expected a tensor in memory, got a {type(x).__name__}")
    return x.clone() if x.is_neg() or x._is_zerotensor() else x


def _check_targets(op: Operator, name: str, targets: Sequence[Any]) -> None:
    if not all(isinstance(y, torch.Tensor) and _in_memory(op, y) is y for y in targets):
        raise TypeError(f"{op.name}: {name}: expected tensors that hold their own values")
    if not torch.is_inference_mode_enabled() and any(y.is_inference() for y in targets):
        raise ValueError(f"{op.name}: {name}: cannot change an inference tensor in this mode")


def tracks_derivatives(values: Sequence[Any]) -> bool:
    """Whether autograd, forward-mode AD or torch.func has to see a call on `values`."""
    if torch._C._are_functorch_transforms_active():
        return True
    grad, dual = torch.is_grad_enabled(), forward_ad._current_level >= 0
    for x in values:
        if isinstance(x, torch.Tensor) and (
            (grad and x.requires_grad) or (dual and forward_ad.unpack_dual(x).tangent is not None)
        ):
            return True
    return False


class _Meta(Kind):
    shape_only = True


class TorchKind(Kind):
    def __init__(self, stream: int = 0) -> None:
        self.empty = _empty
        self.stream = stream

    def view(self, base: Any, shape: Sizes, strides: Sizes, offset: int) -> Any:
        # Detached, so that autograd does not hold a result to the rules for views.
        return base.as_strided(shape, strides, base.storage_offset() + offset).detach()

    def prepare(self, op: Operator, values: tuple[Any, ...]) -> tuple[Kind, tuple[Any, ...]]:
        kind = self
        ready = list(values)
        for i, x in enumerate(values):
            if isinstance(x, torch.Tensor):
                ready[i] = _in_memory(op, x)
                if x.is_cuda:
                    kind = TorchKind(torch._C._cuda_getCurrentRawStream(x.get_device()))
        return kind, tuple(ready)

    def compute(self, op: Operator, arguments: tuple[Any, ...]) -> list[Any]:
        """The results, unseen by autograd."""
        if any(isinstance(x, torch.Tensor) and x.is_meta for x in arguments):
            # Tensors on the CPU keep their data, on which a shape may depend.
            described = tuple(
                (x.shape, x.stride(), x.dtype)
                if isinstance(x, torch.Tensor) and not x.is_cpu
                else x
                for x in arguments
            )
            return [
                torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")
                for shape, strides, dtype in op.call(_Meta(), described)
            ]
        return op.call(*self.prepare(op, arguments))

    def run(self, op: Operator, arguments: tuple[Any, ...], outs: tuple[Any, ...]) -> Sequence[Any]:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.run)(op, arguments, outs)  # type: ignore[no-any-return]
        if tracks_derivatives(arguments + outs):
            if outs:
                raise ValueError(f"{op.name}: out: cannot be given when a derivative is tracked")
            from eaves.torch.autograd import Apply

            return Apply.apply(op, *arguments)  # type: ignore[no-any-return]
        if not outs:
            return self.compute(op, arguments)
        _check_targets(op, "out", outs)
        op.call_into(*self.prepare(op, arguments), outs)
        torch.autograd.graph.increment_version(outs)
        return outs

    def change(self, op: Operator, arguments: tuple[Any, ...], targets: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling():
            torch.compiler.disable(self.change)(op, arguments, targets)
            return
        if tracks_derivatives(arguments):
            raise ValueError(f"{op.name}: it works in place, so no derivative can be tracked")
        _check_targets(op, list_name(op.parameters[0].name), targets)
        self.compute(op, arguments)
        torch.autograd.graph.increment_version(targets)

    def constant(self, array: Any) -> Any:
        return array.detach()

    def seed(self, generator: torch.Generator | None = None) -> int:
        return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))


TORCH = TorchKind()
