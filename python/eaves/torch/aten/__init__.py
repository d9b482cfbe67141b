"""ATen operators in terms of eaves operators. Each module adds its own to `HANDLERS`."""

from eaves.torch.aten import data, image, math, norm, state
from eaves.torch.aten.base import HANDLERS, RANDOM, Handler

__all__ = ["HANDLERS", "RANDOM", "Handler", "data", "image", "math", "norm", "state"]
