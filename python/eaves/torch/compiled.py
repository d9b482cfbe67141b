"""What torch.compile's front end records in place of an operator's call. Only it imports this."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from eaves import _ops
from eaves.torch import library  # noqa: F401 (graphs name its operators)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, arguments: tuple[Any, ...], out: Any) -> Any:
    return _call(name, arguments, out)


# A size that depends on data can break the graph, and the front end must not then follow the call.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call(name: str, arguments: tuple[Any, ...], out: Any) -> Any:
    # A graph opens its level of forward mode without telling Python, which would miss the tangents.
    level = forward_ad._current_level
    tensors = (x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor))
    if any(forward_ad.unpack_dual(x, level=0).tangent is not None for x in tensors):
        forward_ad._current_level = 0
    try:
        results = _ops.call_by_name(name, arguments, out)
    finally:
        forward_ad._current_level = level
    return list(results) if isinstance(results, tuple) else results
