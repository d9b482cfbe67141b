"""The in-place and `out=` forms of each handler, found from PyTorch's schemas."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves.torch.aten.base import HANDLERS, Direct, Handler, need, run
from eaves.torch.kind import is_alias
from eaves.torch.original import schema_of


def _inputs(schema: Any) -> list[tuple[str, str]]:
    return [(p.name, str(p.type)) for p in schema.arguments if not p.is_out]


def _twins(name: str, base: str) -> Iterator[Any]:
    """The overloads of `base` that take what `name` does, and that have a kernel of their own."""
    inputs = _inputs(schema_of(f"aten::{name}"))
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{base}"):
        full = f"{schema.name}.{schema.overload_name}".removesuffix(".")
        is_twin = (
            schema.is_mutable and _inputs(schema) == inputs and torch._C._dispatch_has_kernel(full)
        )
        if is_twin and torch._C._dispatch_has_kernel_for_dispatch_key(full, "CPU"):
            yield full.removeprefix("aten::"), [p.name for p in schema.arguments if p.is_out]


def _write(handler: Handler, outs: Sequence[Tensor], args: tuple[Any, ...], kwargs: Any) -> None:
    if isinstance(handler, Direct):
        return handler.into(tuple(outs), args, kwargs)
    found = handler(*args, **kwargs)
    pairs = list(zip(outs, found if isinstance(found, tuple) else [found], strict=True))
    forms = [[(x.shape, x.dtype, x.device) for x in pair] for pair in pairs]
    need(all(first == second for first, second in forms), "out is unlike the result")
    for out, y in pairs:
        run("copy", out, y)


def _with_out(handler: Handler, names: Sequence[str]) -> Handler:
    def with_out(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs.pop(name) for name in names]
        need(all(out.numel() for out in outs), "out has to be resized")
        given = (x for item in args for x in (item if isinstance(item, list) else [item]))
        tensors = [x for x in given if isinstance(x, Tensor)]
        # PyTorch's rules for that differ from operator to operator.
        need(
            not any(is_alias(x, y) for x in tensors for y in outs)
            or getattr(handler, "in_place", False),
            "out is an input",
        )
        _write(handler, outs, args, kwargs)
        return outs[0] if len(outs) == 1 else tuple(outs)

    return with_out


def _in_place(handler: Direct) -> Handler:
    def in_place(*args: Any, **kwargs: Any) -> Any:
        handler.into(args[:1], args, kwargs)
        return args[0]

    return in_place


@functools.cache
def handlers() -> dict[str, Handler]:
    found: dict[str, Handler] = {}
    for name, handler in HANDLERS.items():
        base = name.partition(".")[0]
        # PyTorch's addr.out knows addr_ by an argument's address, which a fallback would lose.
        if base.endswith("_") or base.startswith("_foreach") or base == "addr":
            continue
        found |= {twin: _with_out(handler, outs) for twin, outs in _twins(name, base) if outs}
        if isinstance(handler, Direct) and handler.in_place:
            dot, overload = name.partition(".")[1:]
            found[f"{base}_{dot}{overload}"] = _in_place(handler)
    return found | HANDLERS
