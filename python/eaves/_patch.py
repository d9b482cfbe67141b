"""Swaps fused operators into a model's known modules. PyTorch is imported on first use."""

import dataclasses
from collections import Counter
from typing import Any


@dataclasses.dataclass(eq=False)
class Patch:
    """What `patch` did, by module name. As a context, it undoes that on exit."""

    swapped: dict[str, str] = dataclasses.field(default_factory=dict)
    """The operator that each module now runs."""

    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    """Why a module of a known kind was left as it is."""

    _methods: list[tuple[Any, str, Any]] = dataclasses.field(default_factory=list, repr=False)

    def undo(self) -> None:
        for module, name, method in self._methods:
            if vars(module).get(name) is method:
                delattr(module, name)
        self._methods.clear()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __str__(self) -> str:
        lines = [f"{count} x {name}" for name, count in Counter(self.swapped.values()).items()]
        lines += [f"skipped {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join(lines) or "no known modules"


def patch(model: Any) -> Patch:
    """Makes the hand-written modules of transformers and diffusers in `model` run fused operators.

    Each swap is first compared with the module's own code on a small input. Classes, parameters,
    hooks and the state dict stay as they are.
    """
    from eaves.torch import patching

    report = Patch()
    try:
        patching.apply(model, report)
    except BaseException:
        report.undo()
        raise
    return report
