"""Changes of layout."""

from eaves.torch.formulas.base import flat

flat("contiguous permute fill cat stack repeat repeat_interleave pixel_shuffle pixel_unshuffle")
flat("pad roll tril triu unpack_int4")
