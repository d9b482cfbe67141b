"""A torch.distributed process group as the Communicator of include/eaves/group.h."""

import dataclasses
import datetime
import weakref
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.dlpack import from_dlpack

from eaves._core import Group

#: Keeps eaves' messages apart from the program's own on Gloo. NCCL has no tags.
_TAG = 0x6561

Messages = list[tuple[int, Any]]


@dataclasses.dataclass
class Transfer:
    works: list[tuple[str, Any]] = dataclasses.field(default_factory=list)
    """With whom each is."""
    failures: list[str] = dataclasses.field(default_factory=list)
    staged: list[tuple[Tensor, Tensor]] = dataclasses.field(default_factory=list)
    """Host tensors, and those on a GPU that receive for them."""

    def wait(self, seconds: float | None) -> None:
        limit = () if seconds is None else (datetime.timedelta(seconds=max(seconds, 1e-3)),)
        # All are waited for, so that the living ranks stay in step if one has died.
        for peer, work in self.works:
            try:
                work.wait(*limit)
            except RuntimeError as error:
                self.failures.append(f"no answer from {peer}: {error}")
        if self.failures:
            raise RuntimeError(self.failures[0])
        for host, device in self.staged:
            host.copy_(device)


class Engine:
    def __init__(self, group: Any) -> None:
        self._group = weakref.ref(group)
        self._backends = dict(x.split(":") for x in dist.get_backend_config(group).split(","))
        self.rank, self.size = group.rank(), group.size()

    def exchange(self, sends: Messages, receives: Messages) -> Transfer:
        with _disable_current_modes():
            outgoing = [(peer, from_dlpack(x)) for peer, x in sends]
            incoming = [(peer, from_dlpack(x)) for peer, x in receives]
            is_host = (outgoing or incoming)[0][1].is_cpu
            if not is_host and self._backends.get("cuda", "gloo") == "gloo":
                raise RuntimeError("tensors on a GPU need a process group with NCCL")
            start = self._one_by_one if is_host and "cpu" in self._backends else self._batched
            return start(self._group(), outgoing, incoming)

    def _one_by_one(self, group: Any, sends: Messages, receives: Messages) -> Transfer:
        transfer = Transfer()
        for start, messages in ((group.recv, receives), (group.send, sends)):
            for peer, x in messages:
                try:
                    transfer.works.append((f"rank {peer}", start([x], peer, _TAG)))
                except RuntimeError as error:
                    transfer.failures.append(f"no answer from rank {peer}: {error}")
        return transfer

    def _batched(self, group: Any, sends: Messages, receives: Messages) -> Transfer:
        """NCCL would deadlock on messages that are started one by one, and has no host memory."""
        transfer, steps = Transfer(), []
        device = "cpu" if "cpu" in self._backends else group.bound_device_id or "cuda"
        for start, messages in ((dist.irecv, receives), (dist.isend, sends)):
            for peer, x in messages:
                moved = x.to(device, copy=True) if x.is_cpu else x
                if start is dist.irecv and moved is not x:
                    transfer.staged.append((x, moved))
                steps.append(dist.P2POp(start, moved, group=group, tag=_TAG, group_peer=peer))
        transfer.works = [("a rank", work) for work in dist.batch_isend_irecv(steps)]
        return transfer


_groups: weakref.WeakKeyDictionary[Any, Group] = weakref.WeakKeyDictionary()


def group_named(name: str) -> Group:
    """The same for as long as the process group lives, since it remembers a failure."""
    try:
        group = _resolve_process_group(name) if name else dist.group.WORLD  # type: ignore[arg-type]
    except RuntimeError:
        raise ValueError(f"group: expected a process group that exists, got {name!r}") from None
    if group not in _groups:
        _groups[group] = Group(Engine(group))
    return _groups[group]
