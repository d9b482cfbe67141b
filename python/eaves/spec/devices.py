"""Moves tensors between devices exactly as they lie: strides, gaps and shared memory included."""

from typing import Any

import torch
from torch import Tensor, UntypedStorage

HOST = torch.device("cpu")


def wait_for(device: torch.device) -> None:
    torch.get_device_module(device).synchronize(device)


class Mover:
    """Copies each storage to `device` once, so that views of one stay views of one."""

    def __init__(self, device: torch.device, pinned: bool = False) -> None:
        self._device, self._pinned = device, pinned
        self._copies: dict[tuple[int, int], tuple[UntypedStorage, UntypedStorage]] = {}

    def __call__(self, x: Any) -> Any:
        """Tensors, alone or in lists and tuples. Anything else stays as it is."""
        if type(x) in (list, tuple):
            return type(x)(map(self, x))
        if not isinstance(x, Tensor):
            return x
        source = x.untyped_storage()
        key = source.data_ptr(), source.nbytes()
        if key not in self._copies:
            copy = torch.empty(
                source.nbytes(), dtype=torch.uint8, device=self._device, pin_memory=self._pinned
            ).untyped_storage()
            copy.copy_(source)
            self._copies[key] = source, copy
        moved = torch.empty(0, dtype=x.dtype, device=self._device)
        return moved.set_(self._copies[key][1], x.storage_offset(), x.shape, x.stride())

    def copy_back(self) -> None:
        for source, copy in self._copies.values():
            source.copy_(copy)
