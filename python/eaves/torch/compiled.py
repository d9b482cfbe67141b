"""What torch.compile's front end records in place of an operator's call. Only it imports this."""

from typing import Any

import torch

from eaves import _ops
from eaves.torch import library  # noqa: F401 (graphs name its operators)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, arguments: tuple[Any, ...], out: Any) -> Any:
    results = _ops.call_by_name(name, arguments, out)
    return list(results) if isinstance(results, tuple) else results
