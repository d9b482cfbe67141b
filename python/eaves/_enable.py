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
    random: bool = False
    """Whether eaves also draws the random numbers."""


def enable(*, random: bool = False) -> Log:
    """From now on, plain torch calls on CPU tensors run on eaves kernels, in every thread.

    With `random`, so do `torch.rand` and `torch.randn`. `torch.manual_seed` still repeats their
    results, but those differ from PyTorch's own.
    """
    from eaves.torch import override

    log = Log(random=random)
    override.push(log)
    return log


def disable() -> None:
    """Undoes the latest `enable()`, if there is one."""
    from eaves.torch import override

    override.pop(None)


@contextlib.contextmanager
def enabled(*, random: bool = False) -> Iterator[Log]:
    """`enable()` for the length of a `with` block. Blocks nest."""
    from eaves.torch import override

    log = enable(random=random)
    try:
        yield log
    finally:
        override.pop(log)
