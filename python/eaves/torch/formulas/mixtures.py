"""Routing, caches and sparse products."""

from eaves.torch.formulas.base import BILINEAR, flat

flat(
    "moe_permute moe_permute_by_map moe_sort_chunks index_add_sorted gather_paged_kv_cache "
    "fake_quantize"
)
BILINEAR.update(sparse_mm=(1, 3), nsa_compress=(0, 1))
