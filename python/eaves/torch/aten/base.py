"""How ATen operators are written in terms of eaves operators.

A handler has its operator's schema. It declines a call by raising, as eaves does for bad input.
"""

import contextvars
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves._kinds import Shapes
from eaves._lists import flatten, takes_lists
from eaves._ops import OPERATORS
from eaves.torch.kind import TORCH, is_traced, tracks_derivatives

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}
#: For operators that PyTorch spells out in others. These handlers stand above autograd too.
COMPOSITES: dict[str, Handler] = {}
#: For calls with forward-mode tangents. These stand in place of autograd's kernels.
TANGENTS: dict[str, Handler] = {}
#: For calls with one of PyTorch's tensors that hold only zeros, and no memory.
ZEROS: dict[str, Handler] = {}
#: Those that would change what a seed gives. They are served only on request.
RANDOM = (
    *("normal_", "uniform_", "exponential_", "random_.from", "random_.to"),
    *("bernoulli_.float", "bernoulli_.Tensor", "native_dropout"),
)

FLOATING = (torch.bfloat16, torch.float32, torch.float16, torch.float64)
_DEFAULTS = {name: tuple(p.default for p in op.parameters) for name, op in OPERATORS.items()}
_WITH_LISTS = {name for name, op in OPERATORS.items() if takes_lists(op)}


def need(condition: object, otherwise: str = "") -> None:
    """`otherwise` is the reason that the log gives."""
    if not condition:
        raise NotImplementedError(otherwise)


class _AskedError(Exception):
    """Carries a call that was not made."""


_only_asks = contextvars.ContextVar("only_asks", default=False)


def first_call(handler: Handler, args: Sequence[Any], kwargs: Any) -> tuple[Any, ...]:
    """The name, direction and arguments of the operator that `handler` would run first."""
    token = _only_asks.set(True)
    try:
        handler(*args, **kwargs)
    except _AskedError as asked:
        return asked.args
    finally:
        _only_asks.reset(token)
    raise NotImplementedError


def _ready(
    name: str, given: tuple[Any, ...], direction: str = "forward"
) -> tuple[Operator, tuple[Any, ...]]:
    if _only_asks.get():
        raise _AskedError(name, direction, given)
    op, flat = OPERATORS[name], given + _DEFAULTS[name][len(given) :]
    if name in _WITH_LISTS:
        op, flat = flatten(op, flat)
    return op, flat


def positional(name: str, *leading: Any, **options: Any) -> tuple[Any, ...]:
    """All of an operator's arguments, from the first few and some by name."""
    rest = OPERATORS[name].parameters[len(leading) :]
    return *leading, *(options.get(p.name, p.default) for p in rest)


def run(name: str, *arguments: Any) -> list[Tensor]:
    op, values = _ready(name, arguments)
    return op.call(TORCH, values)


def run_into(outs: tuple[Tensor, ...], name: str, *arguments: Any) -> None:
    op, values = _ready(name, arguments)
    op.call_into(TORCH, values, outs)


def gradients(name: str, grad: Tensor, wanted: Sequence[bool], *arguments: Any) -> list[Any]:
    """The gradients of the leading arguments; None where not `wanted`."""
    chosen = [i for i, flag in enumerate(wanted) if flag and arguments[i] is not None]
    op, values = _ready(name, arguments, "backward")
    found = iter(op.vjp(TORCH, values, chosen, (grad,)))
    return [next(found) if i in chosen else None for i in range(len(wanted))]


def is_floating(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in FLOATING


def has_nan(x: Tensor) -> bool:
    return is_floating(x) and x.numel() > 0 and math.isnan(run("amax", x)[0].item())


def need_one_dtype(*tensors: Tensor | None) -> None:
    need(len({x.dtype for x in tensors if x is not None}) == 1, "mixed dtypes")


def as_index(index: Tensor) -> Tensor:
    need(index.dtype in (torch.int32, torch.int64), "not an index of int32 or int64")
    return index


def need_fits(value: Any, dtype: torch.dtype) -> None:
    """PyTorch refuses a finite number that the dtype cannot hold, or wraps it round."""
    if isinstance(value, Tensor) or dtype == torch.bool:
        return
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    is_special = dtype.is_floating_point and not math.isfinite(value)
    need(is_special or info.min <= value <= info.max, "a number that the dtype cannot hold")


@dataclasses.dataclass(frozen=True)
class Direct:
    """A handler that is one call of an eaves operator, which can then write straight to `out`."""

    name: str
    adapt: Callable[..., tuple[Any, ...]]
    """Turns ATen's arguments into the operator's."""
    in_place: bool = False
    """Whether ATen has that form too."""
    floating: bool = True
    """Whether it serves only floating tensors: integer rules differ, as does the default dtype."""

    def _arguments(self, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, ...]:
        arguments = self.adapt(*args, **kwargs)
        need(not self.floating or any(map(is_floating, arguments[:3])), "not a floating dtype")
        return arguments

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = run(self.name, *self._arguments(args, kwargs))
        return results[0] if len(results) == 1 else tuple(results)

    def into(self, outs: tuple[Tensor, ...], args: tuple[Any, ...], kwargs: Any) -> None:
        arguments = self._arguments(args, kwargs)
        if not (self.in_place and self.floating and is_floating(outs[0])):
            op, values = _ready(self.name, arguments)
            dtypes = [getattr(torch, dtype) for _, _, dtype in op.call(Shapes(), values)]
            need([out.dtype for out in outs] == dtypes, "out has another dtype")
        run_into(outs, self.name, *arguments)


def same(*args: Any) -> tuple[Any, ...]:
    return args


def serve(
    aten_names: str, name: str, adapt: Callable[..., tuple[Any, ...]] = same, **options: bool
) -> None:
    HANDLERS.update(dict.fromkeys(aten_names.split(), Direct(name, adapt, **options)))


serve_any = functools.partial(serve, floating=False)


def handles(*aten_names: str, table: dict[str, Handler] = HANDLERS) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        table.update(dict.fromkeys(aten_names, handler))
        return handler

    return register


def need_constant(*values: Any) -> None:
    """For a composite, which stands above autograd."""
    need(not tracks_derivatives(values), "its derivatives are PyTorch's")
    need_plain(*values)


def need_plain(*values: Any) -> None:
    """A composite also stands above tracers, subclasses and lazy negation."""
    need(not is_traced(), "it is being traced")
    for x in values:
        need(
            not isinstance(x, Tensor)
            or (type(x) in (Tensor, torch.nn.Parameter) and not x.is_neg())
        )
