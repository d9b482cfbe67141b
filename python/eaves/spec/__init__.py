"""What each operator should compute. Tests and `eaves qualify` both run from these specs.

They need PyTorch, and are not part of the public API.
"""

import dataclasses

from eaves import catalogue
from eaves._modules import import_all
from eaves.spec.base import Spec


def _with_catalogue(spec: Spec) -> Spec:
    """With the calls that catalogue names stand for."""
    start = f"{spec.name}("
    named = (call for variant in catalogue.variants() for call in variant.calls)
    more = [call.removeprefix(start)[:-1] for call in named if call.startswith(start)]
    return dataclasses.replace(spec, calls=tuple(dict.fromkeys([*spec.calls, *more])))


SPECS: dict[str, Spec] = {
    spec.name: _with_catalogue(spec)
    for module in import_all(__name__)
    for spec in getattr(module, "SPECS", ())
}
