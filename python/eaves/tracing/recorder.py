"""Watches a program's calls at two levels.

A function that eaves has is recorded whole, in the direction in which it runs: with a tangent it is
a JVP, and the autograd nodes that it makes are its backward. Anything else is recorded as the ATen
operators that it comes to.
"""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, _functorch
from torch._C._autograd import _get_sequence_nr
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from eaves.spec.devices import wait_for
from eaves.tracing import cases
from eaves.tracing.cases import Known
from eaves.tracing.tally import Tally

#: They only allocate, describe or read a tensor.
_NO_WORK = frozenset(
    """empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_ set_
    _efficientzerotensor _local_scalar_dense _unsafe_view _new_zeros_with_same_feature_meta
    scalar_tensor lift_fresh is_same_size _has_same_storage_numel is_pinned record_stream
    sym_size sym_stride sym_numel sym_storage_offset""".split()  # noqa: SIM905
)
_SPELT_OUT = (DispatchKey.CompositeImplicitAutograd, DispatchKey.CompositeExplicitAutograd)


@dataclasses.dataclass
class _Call:
    """A function that is recorded whole."""

    known: Known
    backward_pass: int = -1
    """The latest in which it was counted."""


def _is_work(func: Any) -> bool:
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    return not (is_view or func.namespace in ("profiler", "prim") or func._opname in _NO_WORK)


def _layers(x: Tensor) -> Iterator[Tensor]:
    """Under torch.func, each transform has its own."""
    yield x
    while _functorch.is_functorch_wrapped_tensor(x):
        yield (x := _functorch.get_unwrapped(x))


def _tensors(values: Any) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def _has_tangent(tensors: Sequence[Tensor]) -> bool:
    return forward_ad._current_level >= 0 and any(
        x.is_floating_point() and forward_ad.unpack_dual(x).tangent is not None for x in tensors
    )


def _claim_nodes(results: Sequence[Tensor], first: int, call: _Call) -> None:
    """Marks the autograd nodes that have been made since the sequence number `first`."""
    nodes: list[Any] = [layer.grad_fn for y in results for layer in _layers(y)]
    while nodes:
        node = nodes.pop()
        is_new = node is not None and first <= node._sequence_nr() < _get_sequence_nr()
        if is_new and "eaves" not in node.metadata:
            node.metadata["eaves"] = call
            nodes += [following for following, _ in node.next_functions]


class _State(threading.local):
    held: list[tuple[Any, ...]] | None = None
    """The ATen calls under a function that may be recorded whole."""


class Recorder:
    def __init__(self) -> None:
        self.tally = Tally()
        self._state = _State()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with _Functions(self), _Operators(self):
            yield

    def function(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        is_torchs = not isinstance(func, torch._ops.OperatorBase | torch._ops.OpOverloadPacket)
        if not (is_torchs and cases.may_know(name)) or self._state.held is not None:
            return func(*args, **kwargs)
        tensors = _tensors((args, kwargs))
        is_mapped = any(_functorch.is_batchedtensor(layer) for x in tensors for layer in _layers(x))
        known = None if is_mapped else cases.by_name(name, args, kwargs)
        if known is None:
            return func(*args, **kwargs)
        held: list[tuple[Any, ...]] = []
        self._state.held = held
        first = _get_sequence_nr()
        try:
            direction = "jvp" if _has_tangent(tensors) else "forward"
            result = func(*args, **kwargs)
        finally:
            self._state.held = None
        results = _tensors(result)
        # Autocast, or another meaning of the same name, gives another result.
        if held and (not results or known.result == (results[0].shape, results[0].dtype)):
            self.tally.add(known, direction, sum(seconds for *_, seconds in held))
            _claim_nodes(results, first, _Call(known))
        else:
            for entry in held:
                self._add(*entry)
        return result

    def operator(self, mode: TorchDispatchMode, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = _tensors((args, kwargs))
        if not _is_work(func) or any(x.is_meta or x._is_zerotensor() for x in tensors):
            return func(*args, **kwargs)
        found = cases.of_aten(func, args, kwargs)
        if found is None and (key := _spelling(func, tensors)):
            with mode:
                return func._op_dk(key, *args, **kwargs)
        start = time.perf_counter()
        result = func(*args, **kwargs)
        for device in {y.device for y in _tensors(result) + tensors[:1]}:
            if device.type != "meta":
                wait_for(device)
        entry = (
            found,
            func.name(),
            "" if found else cases.shown(func.name(), args),
            time.perf_counter() - start,
        )
        if self._state.held is not None:
            self._state.held.append(entry)
        else:
            self._add(*entry)
        return result

    def _add(self, found: tuple[Known, str] | None, name: str, shown: str, seconds: float) -> None:
        node: Any = torch._C._current_autograd_node()
        if call := node and node.metadata.get("eaves"):
            current = torch._C._current_graph_task_id()
            self.tally.add(call.known, "backward", seconds, call.backward_pass != current)
            call.backward_pass = current
        elif found:
            self.tally.add(*found, seconds)
        else:
            self.tally.add_lacking(name, shown, seconds)


def _spelling(func: Any, tensors: Sequence[Tensor]) -> DispatchKey | None:
    """The key of the kernel that makes the operator of others, if devices have no kernel for it."""
    if func.namespace != "aten" or any(
        type(x) not in (Tensor, torch.nn.Parameter)
        or x.layout != torch.strided
        or x.is_quantized
        or x.is_nested
        for x in tensors
    ):
        return None
    devices = {torch._C._dispatch_key_for_device(x.device.type) for x in tensors} | {"CPU"}
    if any(torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key) for key in devices):
        return None
    return next(
        (
            key
            for key in _SPELT_OUT
            if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), key)
        ),
        None,
    )


class _Functions(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recorder.function(func, args, kwargs or {})


class _Operators(TorchDispatchMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder = recorder

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            return self._recorder.operator(self, func, args, kwargs or {})
