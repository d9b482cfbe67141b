"""ATen operators in terms of eaves operators. Each module adds its own to `HANDLERS`."""

from eaves.torch.aten import data, image, math, norm, products, state
from eaves.torch.aten.base import COMPOSITES, RANDOM, Handler
from eaves.torch.aten.forms import handlers

__all__ = [
    "COMPOSITES",
    "RANDOM",
    "Handler",
    "data",
    "handlers",
    "image",
    "math",
    "norm",
    "products",
    "state",
]
