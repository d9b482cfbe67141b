"""Selection by value."""

from eaves.torch.formulas.base import flat

flat("masked_select dynamic_partition coalesce bincount")
flat("hash_table_init hash_table_lookup hash_table_lookup_or_insert hash_table_export")
