"""LSTMs. ATen's kernels hand their backward a workspace of their own, so the composites are served
instead, and their derivatives are eaves'."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from eaves._ops import ops
from eaves.torch.aten.base import COMPOSITES, handles, is_floating, need, need_one_dtype, need_plain
from eaves.torch.kind import tracks_derivatives


def _need_autograd_alone(x: Tensor, *others: Any) -> None:
    """An autograd function cannot run under torch.func from inside the dispatcher."""
    is_alone = not tracks_derivatives(()) and forward_ad._current_level < 0
    need(is_alone, "its derivatives are PyTorch's")
    need(not torch.is_autocast_enabled(x.device.type), "autocast chooses each part's dtype")
    need_plain(x, *others)
    need_one_dtype(x, *others)
    need(is_floating(x) and x.numel() > 0)


def _layers(
    x: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    count: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    **options: Any,
) -> tuple[Tensor, ...]:
    _need_autograd_alone(x, *hx, *params)
    need(len(hx) == 2 and count > 0 and 0 <= dropout <= 1)
    need(hx[0].shape == hx[1].shape, "it has projections")
    options |= {"has_biases": has_biases, "bidirectional": bidirectional}
    if not (train and dropout) or count == 1:
        return tuple(ops.lstm(x, hx, params, num_layers=count, **options))
    need(x.is_cpu, "it would change what a seed gives")
    directions, each = 1 + bidirectional, len(params) // count
    need(len(params) == each * count and hx[0].shape[:1] == (directions * count,))
    states = []
    for i in range(count):
        own = [state.narrow(0, i * directions, directions) for state in hx]
        x = torch.dropout(x, dropout, True) if i else x
        x, *last = ops.lstm(x, own, params[i * each : (i + 1) * each], **options)
        states.append(last)
    return x, *map(torch.cat, zip(*states, strict=True))


def _turned(x: Tensor, batch_first: bool) -> Tensor:
    return x.transpose(0, 1) if batch_first else x


@handles("lstm.input", table=COMPOSITES)
def _padded(x: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    *options, batch_first = rest
    y, h, c = _layers(_turned(x, batch_first), *options)
    return _turned(y, batch_first), h, c


@handles("lstm.data", table=COMPOSITES)
def _packed(x: Tensor, batch_sizes: Tensor, *options: Any) -> tuple[Tensor, ...]:
    need_plain(batch_sizes)
    need(batch_sizes.is_cpu and batch_sizes.dtype == torch.int64 and batch_sizes.ndim == 1)
    need(len(batch_sizes) > 0)
    return _layers(x, *options, batch_sizes=batch_sizes.tolist())


@handles("lstm_cell", table=COMPOSITES)
def _cell(
    x: Tensor, hx: list[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> tuple[Tensor, ...]:
    _need_autograd_alone(x, *hx, w_ih, w_hh, b_ih, b_hh)
    h, c = hx
    need(x.ndim == c.ndim == 2 and h.shape == c.shape and len(x) == len(c))
    gates = 4 * c.shape[1]
    need(w_ih.shape == (gates, x.shape[1]) and w_hh.shape == (gates, c.shape[1]))
    return tuple(ops.fused_lstm_cell(F.linear(h, w_hh, b_hh).add_(F.linear(x, w_ih, b_ih)), c))
