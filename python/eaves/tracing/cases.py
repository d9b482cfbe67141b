"""PyTorch's calls as cases of eaves' operators."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from eaves._core import Operator
from eaves._derivatives import bind
from eaves._kinds import Shapes
from eaves._lists import flatten, gathered
from eaves._ops import OPERATORS
from eaves.spec import SPECS
from eaves.spec.calls import DTYPES, Call, Case, TensorArgument
from eaves.torch import aten
from eaves.torch.aten.base import first_call
from eaves.torch.request import Request

_UNFIT = (TypeError, ValueError, IndexError, RuntimeError)

#: These handlers draw a seed, read values, or start with a step that is not their work.
_UNASKED = (
    *aten.RANDOM,
    "_index_put_impl_",
    "repeat_interleave.Tensor",
    "_fused_adamw_",
)


def _rms_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> tuple[Any, ...]:
    if len(normalized_shape) != 1:
        raise ValueError
    return "rms_norm", x, weight, eps or torch.finfo(torch.float32).eps


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> tuple[Any, ...]:
    return "convolution", x, weight, bias, stride, padding, dilation, False, None, groups


def _max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[Any, ...]:
    size, step, pads, gaps = (
        [n, n] if isinstance(n, int) else [*n, *n][:2]
        for n in (kernel_size, stride or kernel_size, padding, dilation)
    )
    if return_indices:
        return "max_pool2d", x, size, step, pads, gaps, ceil_mode, True
    return (
        "max_pool",
        x,
        size,
        step,
        "explicit",
        [pads[i // 2] for i in range(4)],
        "NCHW",
        False,
        ceil_mode,
        [] if gaps == [1, 1] else gaps,
    )


#: An operator's name and arguments, for the calls that PyTorch spells otherwise.
_RESPELT: dict[str, Callable[..., tuple[Any, ...]]] = {
    "rms_norm": _rms_norm,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], _convolution),
    "max_pool2d": _max_pool,
    "zero": lambda x: ("fill", x, 0),
    "normal": lambda x, *_, **__: ("randn_like", x),
    "uniform": lambda x, *_, **__: ("rand_like", x),
    "_fused_adamw": lambda p, g, m, v, *_, **__: ("adamw_step", p, g, m, v, 1),
}
#: Arguments that change with every call, and not what it costs.
_PINNED = {"step": 1, "seed": 1}


def _described(x: Any) -> Any:
    """Hashable, and without data."""
    if isinstance(x, Tensor):
        if x.dtype not in DTYPES.values() or x.layout != torch.strided or x.is_nested:
            raise TypeError(f"a tensor of {x.dtype} and {x.layout}")
        strides = None if x.is_contiguous() else tuple(x.stride())
        return TensorArgument(x.dtype, tuple(x.shape), strides=strides)
    if isinstance(x, list | tuple):
        return tuple(map(_described, x))
    if isinstance(x, float):
        return 0.0 if math.isnan(x) else x
    if (
        x is None
        or isinstance(x, bool | int | str)
        or (isinstance(x, torch.dtype) and x in DTYPES.values())
    ):
        return x
    raise TypeError(f"an argument of {type(x).__name__}")


def _listed(x: Any) -> Any:
    return [*map(_listed, x)] if isinstance(x, tuple) else x


@dataclasses.dataclass(frozen=True)
class Known:
    """A call that eaves takes."""

    name: str
    text: str
    key: str
    """The text without its fractions, which a schedule may change at every step."""
    result: tuple[tuple[int, ...], torch.dtype] | None


def _shape_of(x: Any) -> Any:
    """As `Shapes` takes it. A meta tensor would meet the program's own modes and transforms."""
    if isinstance(x, list):
        return [*map(_shape_of, x)]
    if not isinstance(x, TensorArgument):
        return x
    dense = [math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))]
    return x.shape, x.strides or tuple(dense), x.dtype


def _case(op: Operator, values: Sequence[Any]) -> Case:
    """With defaults left out."""
    case = Case(op.name, [], {})
    for position, (p, value) in enumerate(zip(op.parameters, values, strict=True)):
        if not p.required and (value == p.default or value == []):
            continue
        if position == len(case.args) and not p.keyword_only and (p.required or "tensor" in p.type):
            case.args.append(value)
        else:
            case.kwargs[p.name] = value
    return case


@functools.lru_cache(maxsize=1 << 14)
def _known(name: str, described: tuple[Any, ...], _: str) -> Known:
    """The last argument tells 1 from 1.0 and True."""
    op, values = OPERATORS[name], _listed(described)
    checked, names = list(values), [p.name for p in op.parameters]
    if any(isinstance(values[names.index(k)], TensorArgument) for k in SPECS[name].sized_by):
        # A replay has other data, and so other sizes.
        checked[names.index("output_size")], values[names.index("output_size")] = 0, None
    flat, arguments = flatten(op, tuple(_shape_of(checked)))
    results = flat.call(Shapes(), arguments)
    text = str(_case(op, values))
    Call(text).case(torch.float32, {})  # Only what can be read back is written.
    if name not in ("pow", "interpolate"):  # Their fractions choose the work.
        values = [float if type(x) is float else x for x in values]
    first = (tuple(results[0][0]), DTYPES[results[0][2]]) if results else None
    return Known(name, text, str(_case(op, values)), first)


def known(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Known:
    """Raises if eaves does not take the call."""
    values = bind(name, args, kwargs)
    described = _described([_PINNED.get(key, value) for key, value in values.items()])
    return _known(name, described, " ".join(type(x).__name__ for x in described))


def _bare(name: str) -> str:
    """ "add" for "add_" and "__add__"."""
    return name.strip("_") if name.startswith("__") else name.removesuffix("_")


def may_know(name: str) -> bool:
    return _bare(name) in OPERATORS or _bare(name) in _RESPELT


def by_name(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Known | None:
    """eaves' operators have PyTorch's names and arguments."""
    name = _bare(name)
    with contextlib.suppress(*_UNFIT):
        if name in _RESPELT:
            name, *args = _RESPELT[name](*args, **kwargs)
            return known(name, args, {})
        if name in OPERATORS:
            own = {p.name for p in OPERATORS[name].parameters}
            # An option that eaves lacks does no harm while it is off.
            idle = {k for k, x in kwargs.items() if x is None or x is False} | {
                "_stacklevel",
                "inplace",
            }
            return known(
                name,
                args,
                {k: x for k, x in kwargs.items() if k != "out" and (k in own or k not in idle)},
            )
    return None


def _of_eaves(args: Sequence[Any]) -> tuple[Known, str]:
    """For `eaves::call` and `eaves::change`."""
    *targets, text, tensors, sizes = args
    request = Request.unpacked(text, [*(targets[0] if targets else ()), *tensors], sizes)
    op, values = request.step.op, request.step.split(request.values)[0]
    named = gathered(dict(zip((p.name for p in op.parameters), values, strict=True)))
    return known(op.name, (), named), request.step.direction


def of_aten(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Known, str] | None:
    """And its direction."""
    name = func.name().removeprefix("aten::")
    with contextlib.suppress(*_UNFIT):
        if func.namespace == "eaves":
            return _of_eaves(args)
        if name in aten.handlers() and name not in _UNASKED:
            own, direction, given = first_call(aten.handlers()[name], args, kwargs)
            names = (p.name for p in OPERATORS[own].parameters)
            return known(own, (), dict(zip(names, given, strict=False))), direction
    found = by_name(name.partition(".")[0], args, kwargs) if func.namespace == "aten" else None
    return (found, "forward") if found else None


def shown(name: str, args: Sequence[Any]) -> str:
    """A call that eaves does not take, for a reader."""

    def brief(x: Any) -> str:
        if isinstance(x, list | tuple):
            return f"[{','.join([*map(brief, x[:4]), *['...'] * (len(x) > 4)])}]"
        if isinstance(x, Tensor) and not x.is_nested:
            return f"{str(x.dtype).removeprefix('torch.')}[{','.join(map(str, x.shape))}]"
        return repr(x) if isinstance(x, int | float | str | None) else type(x).__name__

    return f"{name}({', '.join(map(brief, args))})"
