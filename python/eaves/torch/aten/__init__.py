"""ATen operators in terms of eaves operators. Each module adds its own to a table in base.py."""

from eaves._modules import import_all
from eaves.torch.aten.base import COMPOSITES, RANDOM, TANGENTS, ZEROS, Handler
from eaves.torch.aten.forms import handlers

import_all(__name__)

__all__ = ["COMPOSITES", "RANDOM", "TANGENTS", "ZEROS", "Handler", "handlers"]
