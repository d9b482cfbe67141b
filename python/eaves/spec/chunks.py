"""Cuts a problem along axis 0, so that its reference needs little memory."""

import ctypes
import itertools

import torch
from torch import Tensor

from eaves._lists import list_name
from eaves.spec.base import Arguments, Spec
from eaves.spec.sizing import results_of as results_of

#: Elements that the reference takes at once, so that its float64 temporaries stay in the cache.
CHUNK = 1 << 18


def frame(spec: Spec, arguments: Arguments) -> torch.Size:
    """The shape that the operator works over."""
    if spec.batched is not None:
        return results_of(spec, arguments)[0].shape
    shapes = (
        x.shape for k, x in arguments.items() if isinstance(x, Tensor) and k not in spec.shared
    )
    return torch.Size(torch.broadcast_shapes(*shapes))


def flops_of(spec: Spec, arguments: Arguments) -> float:
    return (
        spec.flops(arguments)
        if callable(spec.flops)
        else spec.flops * frame(spec, arguments).numel()
    )


def repeats(x: Tensor, period: int) -> bool:
    """Whether each slice along axis 0 has the bits of the one `period` before it."""
    if not x.is_contiguous():
        return torch.equal(x[period:], x[:-period])
    early, late = (ctypes.c_void_p(x[i:].data_ptr()) for i in (0, period))
    return bool(ctypes.CDLL(None).memcmp(early, late, ctypes.c_size_t(x[period:].nbytes)) == 0)


class Chunks:
    def __init__(self, spec: Spec, arguments: Arguments) -> None:
        self.frame = frame(spec, arguments)
        rank = len(self.frame)
        tensors = {k: x for k, x in arguments.items() if isinstance(x, Tensor)}
        self.adds = False
        """Whether the chunks' results add up, rather than follow each other."""
        if spec.batched is not None:
            chosen = spec.batched(arguments) if rank else ()
            names = [k for k in tensors if list_name(k) in chosen]
            if any(tensors[k].shape[:1] != self.frame[:1] for k in names):
                names = []
        else:
            coupled = {axis % max(rank, 1) for axis in spec.coupled(arguments)}
            self.adds = spec.additive and 0 in coupled and rank > 0
            names = [
                k
                for k, x in tensors.items()
                if rank and (self.adds or 0 not in coupled)
                if k not in spec.shared and x.ndim == rank and x.shape[0] == self.frame[0]
            ]
        self.rows = max(self.frame[0], 1) if names else 1
        self.batched = names if self.rows > 1 else []
        """The arguments that are cut."""
        self._row_size = max(self.frame.numel() // self.rows, 1)
        self._whole = sum(x.numel() for k, x in tensors.items() if k not in self.batched)

    def period(self) -> int:
        """A number of rows after which samples may repeat. It is odd, so that no address that has
        wrapped around lands on an equal row."""
        return max(CHUNK // self._row_size, 3) | 1

    def ranges(self, period: int = 0) -> list[tuple[slice, int]]:
        """Each chunk, and how many times it occurs."""
        if period:
            whole, rest = divmod(self.rows, period)
            step = period if self._row_size < CHUNK else 1
            edges = sorted({*range(0, period, step), rest, period})
            return [(slice(a, b), whole + (b <= rest)) for a, b in itertools.pairwise(edges)]
        # Each chunk widens the uncut arguments again, so it should not be smaller than they are.
        step = max(1, max(CHUNK, self._whole) // self._row_size)
        return [(slice(start, start + step), 1) for start in range(0, self.rows, step)]
