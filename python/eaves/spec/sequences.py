"""Padded, packed and paged sequences as dense tensors, for the references that take them."""

import dataclasses
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec import codes
from eaves.spec.base import Arguments


@dataclasses.dataclass
class Tokens:
    """Of a `[batch, tokens]` layout. Packed sequences are a batch of one."""

    sequence: Tensor
    place: Tensor
    length: Tensor

    @staticmethod
    def of(batch: int, size: int, offsets: Any, lengths: Any, device: Any) -> "Tokens":
        places = torch.arange(size, device=device)
        if offsets is not None:
            sequence, starts = codes.group_of(offsets[1:], size), offsets.long()
            found = sequence, places - starts[sequence], starts.diff()[sequence]
            return Tokens(*(x[None] for x in found))
        sequence = torch.arange(batch, device=device)[:, None].expand(batch, size)
        length = torch.full_like(sequence, size) if lengths is None else lengths.long()[sequence]
        return Tokens(sequence, places.expand(batch, size), length)


class Layout:
    """Of a call's queries and keys. Padded keys of packed queries become a batch of one too."""

    def __init__(self, q: Tensor, k: Tensor, o: Arguments) -> None:
        self.o, self.is_packed, table = o, o.get("query_offsets") is not None, o.get("block_table")
        self.queries = Tokens.of(
            q.shape[0], q.shape[-3], o.get("query_offsets"), o.get("query_lengths"), q.device
        )
        self.room: int
        batch, self.room = (
            (k.shape[0], k.shape[-3])
            if table is None
            else (table.shape[0], table.shape[1] * k.shape[1])
        )
        self.keys = Tokens.of(
            batch, self.room, o.get("key_offsets"), o.get("key_lengths"), q.device
        )
        if self.is_packed:
            self.keys = Tokens(*(x.reshape(1, -1) for x in vars(self.keys).values()))

    def of_queries(self, x: Tensor) -> Tensor:
        return x[None] if self.is_packed else x

    def of_keys(self, x: Tensor) -> Tensor:
        if self.o.get("block_table") is not None:
            x = F.pad(x, (0, 0) * 3 + (0, 1))[self.o["block_table"].long()].flatten(1, 2)
        return x.flatten(0, -3)[None] if self.is_packed else x

    def of_mask(self, mask: Tensor) -> Tensor:
        if not self.is_packed or self.o.get("key_offsets") is not None:
            return mask
        return mask.expand(*mask.shape[:-1], self.room)[..., self.keys.place[0]]

    def positions(self) -> Tensor:
        """[batch, queries, keys]: each query's position among its keys."""
        return (self.queries.place - self.queries.length)[:, :, None] + self.keys.length[:, None]

    def together(self) -> Tensor:
        q, k = self.queries, self.keys
        is_same = q.sequence[:, :, None] == k.sequence[:, None]
        return is_same & (q.place < q.length)[:, :, None] & (k.place < k.length)[:, None]

    def seen(self) -> Tensor:
        left, right = self.o.get("window") or (-1, -1)
        right = 0 if self.o.get("is_causal") else right
        ahead = self.keys.place[:, None] - self.positions()
        near = ((ahead <= right) | (right < 0)) & ((-ahead <= left) | (left < 0))
        if self.o.get("prefix") is not None:
            near = near | (self.keys.place < self.o["prefix"].long()[self.keys.sequence])[:, None]
        return near & self.together()

    def result(self, y: Tensor) -> Tensor:
        return (y[0] if self.is_packed else y).contiguous()


def logsumexp(scores: Tensor, dim: int = -1) -> Tensor:
    """Without the NaN that a row of -inf has for a derivative."""
    is_seen = (scores != -torch.inf).any(dim, True)
    return scores.where(is_seen, 0).logsumexp(dim).where(is_seen.squeeze(dim), -torch.inf)


def softmax(scores: Tensor, dim: int = -1) -> Tensor:
    is_seen = (scores != -torch.inf).any(dim, True)
    return scores.where(is_seen, 0).softmax(dim) * is_seen


def as_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return mask.to(dtype) if mask.is_floating_point() else mask.to(dtype).log()


def offsets_for(like: Tensor, total: int) -> Tensor:
    return F.pad(codes.cuts(like[1:], total), (1, 0))


def within(like: Tensor, low: int, high: int) -> Tensor:
    """Integers from `low` to `high`, from any."""
    noise = (
        like.long() * 7919 + torch.arange(like.numel(), device=like.device).view_as(like) * 104729
    )
    return (noise % max(high - low + 1, 1) + low).to(like.dtype)


def consistent(a: Arguments) -> Arguments:
    """Offsets, lengths and pages that suit the queries and keys."""
    q, k, table = a["query"], a["key"], a.get("block_table")
    keys = k.shape[-3] if table is None else table.shape[1] * k.shape[1] * min(len(k), 1)
    makers: dict[str, Any] = {
        "query_offsets": lambda x: offsets_for(x, len(q)),
        "key_offsets": lambda x: offsets_for(x + 1, len(k)),
        "query_lengths": lambda x: within(x, q.shape[-3] // 2, q.shape[-3]),
        "key_lengths": lambda x: within(x, keys // 2, keys),
        "block_table": lambda x: within(x, 0, len(k) - 1),
        "prefix": lambda x: within(x, 0, keys // 3 + 1),
        "lengths": lambda x: within(x, q.shape[-3], q.shape[-3] + 2 * keys),
        "indices": lambda x: within(x, -1, -(-keys // a.get("key_block", 1)) - 1),
    }
    return {name: make(a[name]) for name, make in makers.items() if a.get(name) is not None}
