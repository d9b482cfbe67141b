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
    always: bool = False
    """Whether eaves also runs the calls on which PyTorch is as fast."""
    reasons: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    """The calls in `passed`, by name and reason."""


def enable(*, random: bool = False, always: bool = False) -> Log:
    """From now on, plain torch calls run on eaves kernels, in every thread.

    With `random`, so do `torch.rand` and `torch.randn`. `torch.manual_seed` still repeats their
    results, but those differ from PyTorch's own. With `always`, so do the calls on which PyTorch
    is as fast, such as those on small tensors.
    """
    from eaves.torch import override

    log = Log(random=random, always=always)
    override.push(log)
    return log


def disable() -> None:
    """Undoes the latest `enable()`, if there is one."""
    from eaves.torch import override

    override.pop(None)


@contextlib.contextmanager
def enabled(*, random: bool = False, always: bool = False) -> Iterator[Log]:
    """`enable()` for the length of a `with` block. Blocks nest."""
    from eaves.torch import override

    log = enable(random=random, always=always)
    try:
        yield log
    finally:
        override.pop(log)
