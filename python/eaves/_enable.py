"""Switches PyTorch's own operators over to eaves. PyTorch is imported on first use."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator


@dataclasses.dataclass(eq=False)
class Log:
    """Calls by ATen name, such as "aten::add.Tensor"."""

    served: Counter[str] = dataclasses.field(default_factory=Counter)
    """Run by eaves."""

    passed: Counter[str] = dataclasses.field(default_factory=Counter)
    """Seen by eaves and left to PyTorch."""


def enable() -> Log:
    """From now on, plain torch calls on CPU tensors run on eaves kernels, in every thread."""
    from eaves.torch import override

    log = Log()
    override.push(log)
    return log


def disable() -> None:
    """Undoes the latest `enable()`, if there is one."""
    from eaves.torch import override

    override.pop(None)


@contextlib.contextmanager
def enabled() -> Iterator[Log]:
    """`enable()` for the length of a `with` block. Blocks nest."""
    from eaves.torch import override

    log = enable()
    try:
        yield log
    finally:
        override.pop(log)
