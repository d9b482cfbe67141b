"""Kinds of array. A call gives back the kind that it was given."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from eaves._core import Operator, add_plain_type

Sizes = tuple[int, ...]

ARITHMETIC_NAMES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
#: In the order of the C++ enum. The last four only store values.
DTYPE_NAMES = (*ARITHMETIC_NAMES, "complex64", "complex128", "float8_e4m3fn", "float8_e5m2")


class DLPackArray(Protocol):
    """Any array that can hand over its memory."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


class Kind:
    """How `_core` makes one library's arrays, and the context in which their calls run."""

    shape_only = False

    #: GPU index -> its current stream. None means the default stream.
    stream_of: Callable[[int], int] | None = None
    #: (shape, strides, one of `dtypes`) -> array. None lets eaves allocate, on any device.
    empty_on_cpu: Callable[[Sizes, Sizes, Any], Any] | None = None
    #: (shape, strides, one of `dtypes`, GPU index) -> array
    empty_on_gpu: Callable[[Sizes, Sizes, Any, int], Any] | None = None
    #: The library's own for each of `DTYPE_NAMES`.
    dtypes: tuple[Any, ...] = DTYPE_NAMES

    @staticmethod
    def is_plain(*arrays: Any) -> bool:
        """Whether a call may skip `run` and `prepare`, if these arrays are in memory.
        It is asked only about types that were given to `add_plain_type`."""
        return True

    def are_plain(self, arrays: list[Any], targets: list[Any]) -> bool:
        """The same for many arrays, of which `targets` will be written."""
        return True

    def tracks(self, arguments: tuple[Any, ...]) -> bool:
        """Whether the library takes derivatives through a call with these."""
        return False

    def is_traced(self) -> bool:
        """Whether it records calls."""
        return False

    def mark_changed(self, targets: Sequence[Any]) -> None:
        """Tells the library that they were written."""

    def view(self, base: Any, shape: Sizes, strides: Sizes, offset: int) -> Any:
        """A view of a result or an argument. Strides and offset count elements."""
        raise NotImplementedError

    def adopt(self, dlpack: DLPackArray) -> Any:
        """Wraps memory that eaves allocated."""
        raise NotImplementedError

    def prepare(self, op: Operator, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """The values to give to `_core`."""
        return values

    def run(self, op: Operator, arguments: tuple[Any, ...], outs: tuple[Any, ...]) -> Sequence[Any]:
        if not outs:
            return op.call(self, arguments)
        op.call_into(self, arguments, outs)
        return outs

    def change(self, op: Operator, arguments: tuple[Any, ...], targets: tuple[Any, ...]) -> None:
        """Runs an operator that changes `targets`, which are among its arguments."""
        op.call(self, arguments)

    def constant(self, array: Any) -> Any:
        """`array`, with no derivative tracked."""
        return array

    def seed(self) -> int | None:
        """A seed from the library's own generator, if it has one."""
        return None


class Shapes(Kind):
    """Takes and gives `(shape, strides, dtype)` in place of tensors."""

    shape_only = True


class NumpyKind(Kind):
    def __init__(self) -> None:
        import numpy

        self._numpy = numpy
        self.empty_on_cpu = self._empty
        add_plain_type(numpy.ndarray, self)

    def _empty(self, shape: Sizes, strides: Sizes, name: str) -> Any:
        np = self._numpy
        try:
            dtype = np.dtype(name)
        except TypeError:
            raise TypeError(f"NumPy has {name} only after `import ml_dtypes`") from None
        size = dtype.itemsize
        steps = [s * size for s in strides]
        if (count := math.prod(shape)) < 1 << 14:
            return np.ndarray(shape, dtype, None, 0, steps)
        # NumPy aligns to 16 bytes; streaming stores need whole cache lines.
        memory = np.empty(count * size + 64, np.uint8)
        offset = -memory.__array_interface__["data"][0] % 64
        return np.ndarray(shape, dtype, memory.data, offset, steps)

    def view(self, base: Any, shape: Sizes, strides: Sizes, offset: int) -> Any:
        as_strided = self._numpy.lib.stride_tricks.as_strided
        size = base.itemsize
        # as_strided knows only NumPy's own dtypes.
        plain = base if size == 16 else base.view(f"u{size}")
        first = as_strided(plain, (2,), (offset * size,))[1:]
        repeats = any(s == 0 and n > 1 for s, n in zip(strides, shape, strict=True))
        bits = as_strided(first, shape, [s * size for s in strides], writeable=not repeats)
        return bits.view(base.dtype)


class ForeignKind(Kind):
    """Any other library that speaks DLPack."""

    def __init__(self, example: Any) -> None:
        if hasattr(example, "__array_namespace__"):
            library = example.__array_namespace__()
        else:
            library = sys.modules[type(example).__module__.partition(".")[0]]
        self._from_dlpack = getattr(library, "from_dlpack", None)

    def adopt(self, dlpack: DLPackArray) -> Any:
        return self._from_dlpack(dlpack) if self._from_dlpack else dlpack


_by_type: dict[type, Kind | None] = {}
_by_library: dict[str, Kind] = {}


def _classify(value: Any) -> Kind | None:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor):
        from eaves.torch.kind import TORCH

        return TORCH
    if numpy and isinstance(value, numpy.ndarray):
        if isinstance(value, numpy.ma.MaskedArray):
            raise TypeError("eaves would ignore a masked array's mask; pass its filled() form")
        return _by_library.get("numpy") or _by_library.setdefault("numpy", NumpyKind())
    if hasattr(type(value), "__dlpack__"):
        return _by_library.setdefault(type(value).__module__.partition(".")[0], ForeignKind(value))
    return None


def kind_of(op: Operator, values: tuple[Any, ...]) -> Kind:
    """The kind of all the arrays among `values`."""
    found = None
    for value in values:
        try:
            kind = _by_type[type(value)]
        except KeyError:
            kind = _by_type[type(value)] = _classify(value)
        if kind is not None and kind is not found:
            if found is not None:
                types = sorted({repr(type(v)) for v in values if _by_type.get(type(v))})
                raise TypeError(f"{op.name}: expected one kind of array, got {' and '.join(types)}")
            found = kind
    if found is None:
        if not op.parameters or op.parameters[0].type != "tensor":
            raise ValueError(f"{op.name}: expected a list of at least one array, got none")
        name, got = op.parameters[0].name, type(values[0]).__name__
        raise TypeError(f"{op.name}: {name}: expected an array, got {got}")
    return found


def model_of(op: Operator, like: Any, out: Any, dtype: Any) -> Any:
    """The array whose kind and device a result takes where no argument decides them."""
    name = "out" if like is None else "like"
    if like is None:
        like = out[0] if isinstance(out, tuple | list) and out else out
    if like is not None:
        kind = _by_type.get(type(like)) or _classify(like)
        if kind is None:
            raise TypeError(f"{op.name}: {name}: expected an array, got {type(like).__name__}")
        return kind.constant(like)
    if (torch := sys.modules.get("torch")) and isinstance(dtype, torch.dtype):
        return torch.empty(0, device="cpu")
    try:
        import numpy
    except ImportError:
        raise TypeError(f"{op.name}: like: expected an array, as there is no NumPy") from None
    return numpy.empty(0)
