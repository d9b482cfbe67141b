"""Torch tensors as a kind of array: PyTorch's allocator, streams, autograd and meta device."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from eaves._core import Operator, add_plain_type, are_plain
from eaves._kinds import DTYPE_NAMES, Kind, Shapes, Sizes
from eaves._lists import list_name
from eaves.torch.step import Step

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_is_transformed = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_increment_version = torch._C._increment_version
_requires_grad = operator.attrgetter("requires_grad")
is_alias = torch._C._is_alias_of  # type: ignore[attr-defined]
_forward = functools.lru_cache(maxsize=1024)(Step)


# What compiled graphs allocate with. The CPU's takes a third of torch.empty_strided's time.
_allocators: Any = torch._C._dynamo.guards


def _empty_on_gpu(shape: Sizes, strides: Sizes, dtype: torch.dtype, gpu: int) -> Any:
    if gpu == torch._C._cuda_getDevice():
        return _allocators._empty_strided_cuda(shape, strides, dtype)
    return torch.empty_strided(shape, strides, dtype=dtype, device=f"cuda:{gpu}")


def _in_memory(op: Operator, x: torch.Tensor) -> torch.Tensor:
    """A tensor whose memory holds its values."""
    if type(x) not in _PLAIN and torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python):
        raise TypeError(f"{op.name}: expected a tensor in memory, got a {type(x).__name__}")
    return x.clone() if x.is_neg() or x.is_conj() or x._is_zerotensor() else x


def _check_targets(op: Operator, name: str, targets: Sequence[Any]) -> None:
    if not all(isinstance(y, torch.Tensor) and _in_memory(op, y) is y for y in targets):
        raise TypeError(f"{op.name}: {name}: expected tensors that hold their own values")
    if not torch.is_inference_mode_enabled() and any(y.is_inference() for y in targets):
        raise ValueError(f"{op.name}: {name}: cannot change an inference tensor in this mode")


def _writes_plainly(values: tuple[Any, ...], targets: Sequence[Any]) -> bool:
    for y in targets:
        if type(y) not in _PLAIN or y.is_inference():
            return False
    return are_plain(values)


@functools.cache
def _tracker() -> Callable[[Step, tuple[Any, ...]], Sequence[torch.Tensor]]:
    from eaves.torch.dual import run_tracked

    return run_tracked


def is_inexact(x: torch.Tensor) -> bool:
    """Whether it can have a derivative."""
    return x.is_floating_point() or x.is_complex()


def has_derivatives(values: Sequence[Any]) -> bool:
    """Whether autograd or forward-mode AD follows any of `values`."""
    grad, dual = torch.is_grad_enabled(), forward_ad._current_level >= 0
    for x in values:
        if isinstance(x, torch.Tensor) and (
            (grad and x.requires_grad) or (dual and forward_ad.unpack_dual(x).tangent is not None)
        ):
            return True
    return False


def tracks_derivatives(values: Sequence[Any]) -> bool:
    """The same, or whether a transform of torch.func is running."""
    return _is_transformed() or has_derivatives(values)


def is_first_order(values: Sequence[Any]) -> bool:
    """Whether forward mode may take `values` apart into primals and tangents. No other transform
    may be running, and no backward may come that would need the tangents."""
    if stack := torch._C._functorch.get_interpreter_stack():
        return [level.key() for level in stack] == [torch._C._functorch.TransformType.Jvp]
    grad = torch.is_grad_enabled()
    return not any(grad and isinstance(x, torch.Tensor) and x.requires_grad for x in values)


def is_traced() -> bool:
    """Whether something records calls, and would miss one that went round the dispatcher."""
    return _dispatch_modes() > 0 or _is_tracing()


def has_meta(values: Sequence[Any]) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_meta for x in values)


class TorchKind(Kind):
    dtypes = tuple(getattr(torch, name) for name in DTYPE_NAMES)

    def __init__(self) -> None:
        self.empty_on_cpu = _allocators._empty_strided_cpu
        self.empty_on_gpu = _empty_on_gpu
        self.stream_of = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    @staticmethod
    def is_plain(*arrays: Any) -> bool:
        for x in arrays:
            # DLPack would refuse a meta tensor too, but its exception takes a millisecond.
            if x.is_meta or x.is_neg() or (x.requires_grad and torch.is_grad_enabled()):
                return False
        return not (
            forward_ad._current_level >= 0
            or _is_transformed()
            or _dispatch_modes()
            or _is_tracing()
        )

    def are_plain(self, arrays: list[Any], targets: list[Any]) -> bool:
        return (
            not arrays[0].is_meta
            and self.is_plain()
            and not any(map(torch.Tensor.is_neg, arrays))
            and not (torch.is_grad_enabled() and any(map(_requires_grad, arrays)))
            and not any(map(torch.Tensor.is_inference, targets))
        )

    def tracks(self, arguments: tuple[Any, ...]) -> bool:
        return tracks_derivatives(arguments)

    def is_traced(self) -> bool:
        return is_traced()

    def mark_changed(self, targets: Sequence[Any]) -> None:
        _increment_version(targets)

    def view(self, base: Any, shape: Sizes, strides: Sizes, offset: int) -> Any:
        # Detached, so that autograd does not hold a result to the rules for views.
        return base.as_strided(shape, strides, base.storage_offset() + offset).detach()

    def prepare(self, op: Operator, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(_in_memory(op, x) if isinstance(x, torch.Tensor) else x for x in values)

    def compute(self, step: Step, values: tuple[Any, ...]) -> list[Any]:
        """The results, unseen by autograd."""
        if is_traced():
            from eaves.torch import library

            return library.call(step, values)
        if has_meta(values):
            # Tensors on the CPU keep their data, on which a shape may depend.
            described = tuple(
                (x.shape, x.stride(), x.dtype)
                if isinstance(x, torch.Tensor) and not x.is_cpu
                else x
                for x in values
            )
            return [
                torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")
                for shape, strides, dtype in step.compute(Shapes(), described)
            ]
        return step.compute(self, self.prepare(step.op, values))

    def run(self, op: Operator, arguments: tuple[Any, ...], outs: tuple[Any, ...]) -> Sequence[Any]:
        if outs and _writes_plainly(arguments + outs, outs):
            op.call_into(self, arguments, outs)
            _increment_version(outs)
            return outs
        if tracks_derivatives(arguments + outs):
            if outs:
                raise ValueError(f"{op.name}: out: cannot be given when a derivative is tracked")
            return _tracker()(_forward(op), arguments)
        if not outs:
            return self.compute(_forward(op), arguments)
        if is_traced():
            from eaves.torch import library

            library.change(op, arguments, outs)
            return outs
        _check_targets(op, "out", outs)
        op.call_into(self, self.prepare(op, arguments), outs)
        _increment_version(outs)
        return outs

    def change(self, op: Operator, arguments: tuple[Any, ...], targets: tuple[Any, ...]) -> None:
        if _writes_plainly(arguments, targets):
            op.call(self, arguments)
            _increment_version(targets)
            return
        if tracks_derivatives(arguments):
            raise ValueError(f"{op.name}: it works in place, so no derivative can be tracked")
        if is_traced():
            from eaves.torch import library

            library.change(op, arguments, targets)
            return
        _check_targets(op, list_name(op.parameters[0].name), targets)
        self.compute(_forward(op), arguments)
        _increment_version(targets)

    def constant(self, array: Any) -> Any:
        return array.detach()

    def seed(self, generator: torch.Generator | None = None) -> Any:
        """While tracing it stays a tensor, so that each run of the graph draws anew. Under vmap
        it may be one for each sample."""
        options: dict[str, Any] = {"generator": generator} if generator else {}
        drawn = torch.randint(2**63 - 1, (), device="cpu", **options)
        return drawn if is_traced() or tracks_derivatives(()) else int(drawn)


TORCH = TorchKind()
for _type in _PLAIN:
    add_plain_type(_type, TORCH)
