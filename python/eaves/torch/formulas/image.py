"""Resizing and pooling."""

from eaves.torch.formulas.base import flat

flat("interpolate interpolate_pos_embed max_pool avg_pool2d im2col col2im")
