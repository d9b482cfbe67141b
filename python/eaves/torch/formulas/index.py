"""Indexing."""

from eaves.torch.formulas.base import BILINEAR, flat

flat("embedding index_select gather gather_tile scatter_add masked_scatter")
BILINEAR["index_add"] = (3, 4)
