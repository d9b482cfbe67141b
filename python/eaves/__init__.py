"""Tensor operators at the memory roofline: any DLPack array in, the same kind out."""

import importlib
from typing import TYPE_CHECKING, Any

from eaves import _core, _ops
from eaves._core import platform as platform
from eaves._derivatives import jvp as jvp
from eaves._derivatives import vjp as vjp
from eaves._enable import Log as Log
from eaves._enable import disable as disable
from eaves._enable import enable as enable
from eaves._enable import enabled as enabled
from eaves._ops import *  # noqa: F403
from eaves._patch import Patch as Patch
from eaves._patch import patch as patch

__version__ = _core.version()


if TYPE_CHECKING:
    from eaves import nn as nn
    from eaves import optim as optim
else:
    # `from eaves import *` would hide these builtins from programs that count on them.
    _BUILTINS = ("all", "any", "complex", "round", "slice")
    __all__ = [name for name in _ops.__all__ if name not in _BUILTINS]
    __all__ += ["Log", "Patch", "disable", "enable", "enabled", "jvp", "patch", "platform", "vjp"]

    def __getattr__(name: str) -> Any:
        if name in ("nn", "optim"):  # They need PyTorch, which `import eaves` does not.
            return importlib.import_module(f"eaves.{name}")
        raise AttributeError(f"module 'eaves' has no attribute {name!r}")
