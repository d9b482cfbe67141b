"""Selection by value."""

from eaves.torch.formulas.base import flat

flat("masked_select dynamic_partition coalesce bincount")
