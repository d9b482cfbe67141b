"""LSTMs."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from eaves.spec.base import Arguments, Spec, batch_of
from eaves.spec.common import in_forward_mode, uncut


def _lstm(x: Tensor, hx: Any, params: Any, *options: Any, lengths: Any, batch_sizes: Any) -> Any:
    if x.is_cuda and type(x) is not Tensor and torch.backends.cudnn.enabled:  # It has no data.
        with torch.backends.cudnn.flags(enabled=False):
            return _lstm(x, hx, params, *options, lengths=lengths, batch_sizes=batch_sizes)
    axis = int(options[5])
    if not hx:
        batch = batch_sizes[0] if batch_sizes else x.shape[1 - axis]
        hx = [x.new_zeros(options[1] * (1 + options[4]), batch, params[1].shape[1])] * 2
    hx, params = ([y.to(x.dtype) for y in items] for items in (hx, params))
    # PyTorch's packed form needs real data, and has no tangents.
    if batch_sizes and (type(x) is not Tensor or in_forward_mode()):
        padded = torch.stack(
            [F.pad(y, (0, 0, 0, batch_sizes[0] - len(y))) for y in x.split(batch_sizes)]
        )
        lengths = [sum(n > i for n in batch_sizes) for i in range(batch_sizes[0])]
        y, h, c = _lstm(padded, hx, params, *options, lengths=lengths, batch_sizes=None)
        return torch.cat([step[:n] for step, n in zip(y, batch_sizes, strict=True)]), h, c
    if batch_sizes:
        return torch.lstm(x, torch.tensor(batch_sizes), hx, params, *options[:5])
    if not lengths:
        return torch.lstm(x, hx, params, *options)
    results, unturned = [], [*options[:5], False]
    for i, n in enumerate(lengths):
        steps, states = x.movedim(axis, 0)[:n, i : i + 1], [y[:, i : i + 1] for y in hx]
        y, h, c = torch.lstm(steps, states, params, *unturned)
        results.append((F.pad(y, (0, 0, 0, 0, 0, x.shape[axis] - n)), h, c))
    y, h, c = (torch.cat(column, 1) for column in zip(*results, strict=True))
    return y.movedim(0, axis), h, c


def _with_gates(
    x: Tensor, hx: Any, params: Any, *rest: Any, return_gates: bool, gates: Any, **options: Any
) -> Any:
    """The samples ask for them of one plain layer, whose outputs are the states that made them."""
    found = _lstm(x, hx, params, *rest, **options)
    if not return_gates:
        return found
    wide = torch.promote_types(x.dtype, torch.float32)
    before = torch.cat([hx[0], found[0][:-1]])
    terms = (F.linear(*(y.to(wide) for y in (z, *params[k::2]))) for k, z in enumerate((x, before)))
    return *found, (next(terms) + next(terms)).flatten(0, 1)[None]


def _fused_lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.unflatten(-1, (4, c.shape[-1])).unbind(-2)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _params(a: Arguments) -> dict[str, Tensor]:
    return {k: x for k, x in a.items() if k.startswith("params[")}


def _as_initialised(a: Arguments) -> Arguments:
    """Larger weights would make the steps chaotic."""
    return {
        k: x / math.sqrt(max(x.shape[-1], 1) * 3 if x.ndim > 1 else 9)
        for k, x in _params(a).items()
    }


def _layer(inputs: str, width: str, biases: bool = True) -> str:
    return ", ".join(
        [f"T[4*{width},{inputs}], T[4*{width},{width}]", *[f"T[4*{width}]"] * 2 * biases]
    )


def _shapes(a: Arguments) -> list[list[Any]]:
    directions, width = 1 + a["bidirectional"], a["params[1]"].shape[1]
    batch = a["batch_sizes"][0] if a["batch_sizes"] else a["x"].shape[1 - a["batch_first"]]
    return [
        [*a["x"].shape[:-1], directions * width],
        *[[directions * a["num_layers"], batch, width]] * 2,
    ]


_H = "min(C,72)"

SPECS = [
    Spec(
        "lstm",
        _with_gates,
        (
            f"T[3,A,B], [T[1,A,5], T[1,A,5]], [{_layer('B', '5')}]",
            f"T[3,A,B], [T[1,A,4], T[1,A,4]], [{_layer('B', '4')}], return_gates=True",
            f"T[A,min(B,40),3], [], [{_layer('3', _H, False)}, {_layer('3', _H, False)}, "
            f"{_layer(f'2*{_H}', _H, False)}, {_layer(f'2*{_H}', _H, False)}], "
            "False, 2, bidirectional=True, batch_first=True",
            f"T[5,4,A], [wide[2,4,{_H}], wide[2,4,{_H}]], [{_layer('A', _H)}, {_layer('A', _H)}], "
            "bidirectional=True, lengths=[2,4,1,4]",
        ),
        consistent=_as_initialised,
        batched=uncut,
        shapes=_shapes,
        waits=lambda a: bool(a["lengths"]),
        dense=True,
        graded=None,
        uses_library=True,
        transcendental=True,
        flops=lambda a: (
            2.0 * a["x"].shape[:-1].numel() * sum(x.numel() for x in _params(a).values())
        ),
    ),
    Spec(
        "fused_lstm_cell",
        _fused_lstm_cell,
        ("T[A,4*B], T[A,B]", "T[A,B,4*C], wide[A,B,C]"),
        batched=batch_of("gates", 2, "c"),
        graded=None,
        transcendental=True,
        flops=24,
    ),
]
