"""ATen operators in terms of eaves operators. Each module adds its own to a table in base.py."""

from eaves.torch.aten import data, image, math, norm, products, state, tangents  # noqa: F401
from eaves.torch.aten.base import COMPOSITES, RANDOM, TANGENTS, ZEROS, Handler
from eaves.torch.aten.forms import handlers

__all__ = ["COMPOSITES", "RANDOM", "TANGENTS", "ZEROS", "Handler", "handlers"]
