"""A list operator is its elementwise operator, for each item."""

import functools
from typing import Any

from eaves._ops import FUNCTIONS, OPERATORS
from eaves.torch.formulas.base import formula


def _each(name: str, *arguments: Any) -> tuple[Any, ...]:
    lists = [x if isinstance(x, list) else [x] for x in arguments if x is not None]
    count = max(map(len, lists))
    if name in ("addcmul", "addcdiv") and len(lists) == 4 and getattr(lists[3][0], "ndim", 0) > 0:
        lists[-1] = lists[-1][0].unbind() if len(lists[-1]) == 1 else lists[-1]
    names = [p.name for p in OPERATORS[name].parameters]
    rows = zip(*(x * (count // len(x)) for x in lists), strict=True)
    return tuple(FUNCTIONS[name](**dict(zip(names, row, strict=False))) for row in rows)


for _op in OPERATORS.values():
    if _op.family == "foreach" and _op.result_type == "Tensors":
        formula(_op.name, functools.partial(_each, _op.name.removeprefix("foreach_")))
