"""Moves tensors between devices exactly as they lie: strides, gaps and shared memory included."""

from typing import Any

import torch
from torch import Tensor

HOST = torch.device("cpu")


def wait_for(device: torch.device) -> None:
    if device.type == "mps":
        torch.mps.synchronize()
    elif device.type != "cpu":  # Not every plug-in has told torch.accelerator how.
        getattr(torch.get_device_module(device), "synchronize", torch.accelerator.synchronize)(
            device
        )


class Mover:
    """Copies each storage to `device` once, so that views of one stay views of one."""

    def __init__(self, device: torch.device, pinned: bool = False) -> None:
        self._device, self._pinned = device, pinned
        self._copies: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}

    def __call__(self, x: Any) -> Any:
        """Tensors, alone or in lists and tuples. Anything else stays as it is."""
        if type(x) in (list, tuple):
            return type(x)(map(self, x))
        if not isinstance(x, Tensor):
            return x
        storage = x.untyped_storage()
        key = storage.data_ptr(), storage.nbytes()
        if key not in self._copies:
            # As a tensor, since a plug-in's device may have no operations on storages.
            source = x.new_empty(0).set_(storage)
            copy = torch.empty_like(source, device=self._device, pin_memory=self._pinned)
            self._copies[key] = source, copy.copy_(source)
        flat = self._copies[key][1]
        flat = flat if flat.dtype == x.dtype else flat.view(x.dtype)
        return flat.as_strided(x.shape, x.stride(), x.storage_offset()).detach()

    def copy_back(self) -> None:
        for source, copy in self._copies.values():
            source.copy_(copy)
