"""The notation for calls, in specs and in workloads. It is parsed, never run as code.

    rms_norm(T[R,D], float32[D], eps=1e-6)

`T` is the dtype under test. Any dtype name may stand in its place, and so may `wide`, which is the
wider of `T` and float32. Sizes are integers and symbols, with + - * // and `min`. A tensor may be
given `.strides(...)`. It may go on with `.permute(...)`, `.expand(...)` and
`.narrow(dim, start, length)`, and with `.cpu()`, which keeps it on the host when the rest are on a
GPU. Other values are Python literals, `inf`, dtype names, sizes, and lists of all these. In a
list, `*[item]*n` stands for n such items. A catalogue name stands for its operator, with the
arguments that it fixes.
"""

import ast
import dataclasses
import itertools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from eaves import catalogue
from eaves._kinds import ARITHMETIC_NAMES, DTYPE_NAMES
from eaves._ops import OPERATORS

#: Those that `T` may be. A call may also name a storage dtype.
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in ARITHMETIC_NAMES}
_NAMED = {name: getattr(torch, name) for name in DTYPE_NAMES}
RESERVED = {"T", "wide", "inf", *_NAMED}

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_VIEWS = ("permute", "expand", "narrow")
_MOST_ITEMS = 4096
_LONGEST = 200_000  # An optimiser's step lists thousands of tensors.


class CallError(ValueError):
    """A call that cannot be read."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@dataclasses.dataclass(frozen=True)
class TensorArgument:
    dtype: torch.dtype
    shape: tuple[int, ...]
    views: tuple[tuple[str, tuple[int, ...]], ...] = ()
    on_host: bool = False
    strides: tuple[int, ...] | None = None

    @property
    def base_shape(self) -> tuple[int, ...]:
        """Of the dense tensor that `view` takes."""
        if self.strides is None or 0 in self.shape:
            return self.shape
        return (1 + sum((n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)),)

    @property
    def nbytes(self) -> int:
        return math.prod(self.base_shape) * self.dtype.itemsize

    def view(self, base: torch.Tensor) -> torch.Tensor:
        if self.strides is not None:
            base = base.as_strided(self.shape, self.strides)
        for method, arguments in self.views:
            base = getattr(base, method)(*arguments)
        return base

    def __repr__(self) -> str:
        steps = self.views if self.strides is None else (("strides", self.strides), *self.views)
        views = "".join(f".{m}({','.join(map(str, a))})" for m, a in steps)
        views += ".cpu()" if self.on_host else ""
        return f"{dtype_name(self.dtype)}[{','.join(map(str, self.shape))}]{views}"


def _show(value: Any) -> str:
    if isinstance(value, list):
        runs = ((text, len(list(run))) for text, run in itertools.groupby(map(_show, value)))
        return f"[{','.join(f'*[{x}]*{n}' if n > 8 else ','.join([x] * n) for x, n in runs)}]"
    return dtype_name(value) if isinstance(value, torch.dtype) else repr(value)


@dataclasses.dataclass(frozen=True)
class Case:
    """A call with every size and dtype filled in. Its text is a call too."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]

    def tensors(self) -> Iterator[TensorArgument]:
        for value in (*self.args, *self.kwargs.values()):
            items = value if isinstance(value, list) else [value]
            yield from (x for x in items if isinstance(x, TensorArgument))

    def __str__(self) -> str:
        parts = [*map(_show, self.args), *(f"{k}={_show(v)}" for k, v in self.kwargs.items())]
        return f"{self.name}({', '.join(parts)})"


class Call:
    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > _LONGEST:
            raise CallError(f"a call has at most {_LONGEST} characters, got {len(text)}")
        try:
            tree = catalogue.parse(text)
        except (RecursionError, MemoryError):
            raise CallError(f"cannot read {text!r}: it is nested too deeply") from None
        except (SyntaxError, ValueError) as error:
            raise CallError(f"cannot read {text!r}: {error.args[0]}") from None
        if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
            raise CallError(f"expected a call such as relu(T[E]), got {text!r}")
        self._tree = tree
        self.name = tree.func.id
        self.is_gradient = False
        """Whether it goes by a catalogue name that means the backward alone."""
        if self.name not in OPERATORS and (variant := catalogue.by_name().get(self.name)):
            self.name, self.is_gradient = variant.operator, bool(variant.backward)
            given = {p.name for p in OPERATORS[self.name].parameters[: len(tree.args)]}
            given |= {k.arg or "" for k in tree.keywords}
            options = variant.options().items()
            tree.keywords += [ast.keyword(k, x) for k, x in options if k not in given]
        called = {n.func for n in ast.walk(tree) if isinstance(n, ast.Call)}
        names = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in called]
        self.symbols = sorted(set(names) - RESERVED)
        self.uses_host = any(getattr(n, "attr", "") == "cpu" for n in ast.walk(tree))
        self.has_dtype = "T" in names or "wide" in names

    def case(self, dtype: torch.dtype, sizes: Mapping[str, int]) -> Case:
        wide = torch.promote_types(dtype, torch.float32)
        names = {"T": dtype, "wide": wide, "inf": math.inf, **_NAMED, **sizes}
        try:
            args = [self._value(node, names) for node in self._tree.args]
            kwargs = {k.arg or "**": self._value(k.value, names) for k in self._tree.keywords}
        except (ArithmeticError, RecursionError) as error:
            raise CallError(f"in {self.text!r}: {error}") from None
        return Case(self.name, args, kwargs)

    def _fail(self, expected: str, node: ast.AST) -> CallError:
        return CallError(f"in {self.text!r}: expected {expected}, got {ast.unparse(node)}")

    def _integers(self, nodes: list[ast.expr], names: Mapping[str, Any]) -> tuple[int, ...]:
        values = tuple(self._value(node, names) for node in nodes)
        for node, value in zip(nodes, values, strict=True):
            if type(value) is not int:
                raise self._fail("an integer", node)
        return values

    def _items(self, node: ast.expr, names: Mapping[str, Any]) -> list[Any]:
        match node:
            case ast.Starred(ast.BinOp(ast.List([item]), ast.Mult(), times)):
                value, (count,) = self._value(item, names), self._integers([times], names)
                if isinstance(value, list) or not 0 <= count <= _MOST_ITEMS:
                    raise self._fail(f"at most {_MOST_ITEMS} of a tensor or a literal", node)
                return [value] * count
        return [self._value(node, names)]

    def _value(self, node: ast.expr, names: Mapping[str, Any]) -> Any:
        match node:
            case ast.Constant(value=None | bool() | int() | float() | str()):
                return node.value
            case ast.Name(id=name) if name in names:
                return names[name]
            case ast.List(elts=items):
                return [value for item in items for value in self._items(item, names)]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                value = self._value(operand, names)
                if isinstance(value, int | float):
                    return -value
            case ast.BinOp(op=op, left=left, right=right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](*self._integers([left, right], names))
            case ast.Call(func=ast.Name(id="min"), args=[_, *_], keywords=[]):
                return min(self._integers(node.args, names))
            case ast.Subscript(value=ast.Name(id=name), slice=sizes) if name in (
                "T",
                "wide",
                *_NAMED,
            ):
                shape = self._integers(
                    sizes.elts if isinstance(sizes, ast.Tuple) else [sizes], names
                )
                if min(shape, default=0) < 0:
                    raise self._fail("sizes of zero or more", node)
                return TensorArgument(names[name], shape)
            case ast.Call(func=ast.Attribute(value=of, attr=method), keywords=[]) if (
                method in _VIEWS
            ):
                base = self._value(of, names)
                if isinstance(base, TensorArgument):
                    view = (method, self._integers(node.args, names))
                    return dataclasses.replace(base, views=(*base.views, view))
            case ast.Call(func=ast.Attribute(ast.Subscript() as of, "strides"), keywords=[]):
                base, strides = self._value(of, names), self._integers(node.args, names)
                if len(strides) != len(base.shape) or min(strides, default=0) < 0:
                    raise self._fail("a stride of zero or more for each axis", node)
                return dataclasses.replace(base, strides=strides)
            case ast.Call(func=ast.Attribute(value=of, attr="cpu"), args=[], keywords=[]):
                base = self._value(of, names)
                if isinstance(base, TensorArgument):
                    return dataclasses.replace(base, on_host=True)
        raise self._fail("a tensor, a literal or a known symbol", node)
