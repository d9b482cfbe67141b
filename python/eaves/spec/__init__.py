"""What each operator should compute. Tests and `eaves qualify` both run from these specs.

They need PyTorch, and are not part of the public API.
"""

import importlib

from eaves.spec.base import Spec

_FAMILIES = """activation attention conv conversion image index math matmul norm order random
    reduction training"""

SPECS: dict[str, Spec] = {
    spec.name: spec
    for family in _FAMILIES.split()
    for spec in importlib.import_module(f"eaves.spec.{family}").SPECS
}
