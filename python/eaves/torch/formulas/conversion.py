"""Changes of layout."""

from eaves.torch.formulas.base import flat

flat("contiguous permute fill cat stack repeat repeat_interleave pixel_shuffle pixel_unshuffle")
flat("pad roll tril triu unpack_int4 broadcast_to tile depth_to_space space_to_depth")
flat("slice slice_scatter split chunk unbind as_strided unfold_copy reverse_sequence")
flat("diagonal diag_part diag_embed diagflat fill_diagonal")
