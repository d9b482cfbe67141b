"""What each operator's second and higher derivatives come from. One that is not here has none.

Formulas take the operator's arguments, with floating tensors in one dtype of float32 or wider. They
compute with eaves, and take only views with PyTorch. Forwards never use them. Each module adds its
own to the tables in base.py.
"""

from eaves._modules import import_all
from eaves.torch.formulas.base import BILINEAR, FLAT, FORMULAS, SLOPES, STATISTICS

import_all(__name__)

__all__ = ["BILINEAR", "FLAT", "FORMULAS", "SLOPES", "STATISTICS"]
