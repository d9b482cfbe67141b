"""What each operator should compute. Tests and `eaves qualify` both run from these specs.

They need PyTorch, and are not part of the public API.
"""

from eaves.spec import activation, math, norm, reduction
from eaves.spec.base import Spec

SPECS: dict[str, Spec] = {
    spec.name: spec for family in (activation, math, norm, reduction) for spec in family.SPECS
}
