"""Hash tables. PyTorch has none, so these search sorted keys."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from eaves.spec.base import Arguments, Spec, positive
from eaves.spec.common import uncut


def _homes(keys: Tensor, slots: int) -> Tensor:
    def shifted(x: Tensor, bits: int) -> Tensor:
        return (x >> bits) & ((1 << 64 - bits) - 1)

    for bits, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ shifted(keys, bits)) * (factor - (1 << 64))
    return shifted(keys ^ shifted(keys, 31), 1) % slots


def _index_of(keys: Tensor, capacity: int) -> Tensor:
    """For distinct keys. Of the rows that want a slot, all but the first move on to the next."""
    index = keys.new_zeros(1 + 3 * capacity)
    index[0], index[1 : 1 + len(keys)] = len(keys), keys
    slots, marks = index[1 + capacity :], capacity - torch.arange(len(keys), device=keys.device)
    places = _homes(keys, max(len(slots), 1))
    while len(marks):
        before = slots[places]
        slots.scatter_reduce_(0, places, marks, "amax")
        marks = before.where(slots[places] == marks, marks)
        marks, places = marks[marks > 0], (places[marks > 0] + 1) % len(slots)
    return index


def _held(index: Tensor) -> Tensor:
    return index[1 : 1 + int(index[0])]


def _find(index: Tensor, keys: Tensor) -> Tensor:
    held, order = _held(index).sort()
    if not len(held):
        return keys.new_full(keys.shape, -1, dtype=torch.int64)
    places = torch.searchsorted(held, keys.long().contiguous()).clamp(max=len(held) - 1)
    return order[places].where(held[places] == keys, -1).contiguous()


def _insert(index: Tensor, keys: Tensor) -> None:
    missing = keys[_find(index, keys) < 0].long()
    if len(missing):
        distinct, groups = missing.unique(return_inverse=True)
        places = torch.arange(len(missing), device=keys.device)
        firsts = distinct.scatter_reduce(0, groups, places, "amin", include_self=False)
        index.copy_(
            _index_of(torch.cat([_held(index), distinct[firsts.argsort()]]), len(index) // 3)
        )


def _lookup(values: Tensor, index: Tensor, keys: Tensor) -> Tensor:
    rows = _find(index, keys)
    return values[rows].masked_fill(rows[..., None] < 0, 0).contiguous()


def _lookup_or_insert(values: Tensor, index: Tensor, keys: Tensor) -> Tensor:
    rows = _find(index, keys)
    if (rows < 0).any():
        _insert(index, keys)
        rows = _find(index, keys)
    return values[rows].contiguous()


def _import(values: Tensor, index: Tensor, keys: Tensor, rows: Tensor) -> None:
    _insert(index, keys)
    distinct, groups = _find(index, keys).unique(return_inverse=True)
    places = torch.arange(len(keys), device=keys.device)
    lasts = distinct.scatter_reduce(0, groups, places, "amax", include_self=False)
    values[distinct] = rows[lasts].to(values.dtype)


def _adamw(values: Tensor, index: Tensor, keys: Tensor, grads: Tensor, *rest: Any) -> None:
    first, second, step, *given = rest
    rows, groups = _find(index, keys).unique(return_inverse=True)
    sums = first.new_zeros(len(rows), first.shape[1]).index_add_(0, groups, grads.to(first.dtype))
    p, m, v = (x.index_select(0, rows).to(first.dtype) for x in (values, first, second))
    rates: Any = dict(zip(("lr", "beta1", "beta2", "eps", "weight_decay"), given, strict=True))
    steps = [torch.full((), step - 1.0, device=p.device)]
    adamw([p], [sums], [m], [v], [], steps, fused=True, amsgrad=False, maximize=False, **rates)
    for whole, part in ((values, p), (first, m), (second, v)):
        whole.index_copy_(0, rows, part.to(whole.dtype))


def _init(initial: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    values = initial.expand(capacity, -1).clone(memory_format=torch.contiguous_format)
    return values, initial.new_zeros(1 + 3 * capacity, dtype=torch.int64)


def _table(step: int, **others: Any) -> dict[str, Any]:
    """There are as many possible keys as rows, and the table has every `step`th."""

    def consistent(a: Arguments) -> Arguments:
        capacity, keys = len(a["index"]) // 3, a.get("keys")
        factor = -3 if keys is not None and keys.itemsize < 8 else 0x2545F4914F6CDD1D
        held = torch.arange(0, capacity, step, device=a["index"].device) * factor
        return {"index": _index_of(held, capacity)} | (
            {} if keys is None else {"keys": keys * factor}
        )

    return {
        "indices": {"keys": lambda a: range(len(a["index"]) // 3)},
        "consistent": consistent,
        "batched": uncut,
        "flops": 0,
        **others,
    }


_INDEX = "int64[4+3*A]"
_TABLE = f"T[A+1,B], {_INDEX}"
_CHANGES: dict[str, Any] = {"has_derivatives": False, "waits": lambda _: True}
_LOOKS_UP: dict[str, Any] = {
    "ulps": 0,
    "dense": True,
    "shapes": lambda a: [[*a["keys"].shape, a["values"].shape[1]]],
    "backward_reads": {"values": ["keys"]},
}

SPECS = [
    Spec(
        "hash_table_init",
        _init,
        ("T[A], B", "T[A,B], A"),
        ulps=0,
        exact=True,
        batched=uncut,
        flops=0,
    ),
    Spec(
        "hash_table_find",
        _find,
        (f"{_INDEX}, int64[B]", f"{_INDEX}, int32[B,C]"),
        **_table(2, shapes=lambda a: [a["keys"].shape]),
    ),
    Spec(
        "hash_table_insert",
        _insert,
        (f"{_INDEX}, int64[B]", f"{_INDEX}, int32[B,C]"),
        **_table(2, **_CHANGES),
    ),
    Spec(
        "hash_table_lookup",
        _lookup,
        (f"{_TABLE}, int64[C]", f"{_TABLE}, int32[2,C]"),
        **_table(2, **_LOOKS_UP),
    ),
    # Its samples change nothing, as a problem that has results must not: hash_table_insert's do.
    Spec(
        "hash_table_lookup_or_insert",
        _lookup_or_insert,
        (f"{_TABLE}, int64[C]",),
        **_table(1, waits=lambda _: True, **_LOOKS_UP),
    ),
    Spec(
        "hash_table_import",
        _import,
        (f"{_TABLE}, int64[C], T[C,B]", f"{_TABLE}, int32[C], wide[C,B]"),
        **_table(2, exact=True, ulps=0, **_CHANGES),
    ),
    Spec(
        "hash_table_export",
        lambda values, index, **_: (
            values[: int(index[0])].clone(memory_format=torch.contiguous_format),
            _held(index).clone(),
        ),
        (_TABLE,),
        sized_by=["index"],
        assumed_size=lambda a: len(a["values"]),
        shapes=lambda a: [[a["output_size"], a["values"].shape[1]], [a["output_size"]]],
        **_table(2, exact=True, ulps=0),
    ),
    Spec(
        "hash_table_adamw",
        _adamw,
        (f"{_TABLE}, int64[C], T[C,B], wide[A+1,B], wide[A+1,B], 3, 0.1",),
        domains={"exp_avg_sq": positive},
        **_table(1, dense=True, flops=12, **_CHANGES),
    ),
]
