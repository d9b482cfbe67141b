"""Operators on lists."""

from eaves._ops import ops as e
from eaves.torch.formulas.base import formula
from eaves.torch.formulas.reduction import norm

formula("foreach_norm", lambda tensors, order, _: e.stack([norm(x, order) for x in tensors]))
