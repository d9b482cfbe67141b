"""LSTMs."""

from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import formula


def _fused_lstm_cell(gates: Any, c: Any) -> tuple[Any, Any]:
    width = c.shape[-1]
    i, f, _, o = e.sigmoid(gates).unflatten(-1, (4, width)).unbind(-2)
    c = e.add(e.mul(f, c), e.mul(i, e.tanh(gates.narrow(-1, 2 * width, width))))
    return e.mul(o, e.tanh(c)), c


def _direction(x: Any, sizes: list[int], backwards: bool, state: Any, own: Any) -> tuple[Any, ...]:
    """`x` is packed. Gives one layer's output, last states and gates."""
    input_weight, weight, input_bias, bias = (*own, None, None)[:4]
    gates = list(e.linear(x, input_weight, input_bias).split(sizes))
    outputs = gates.copy()
    for t in range(len(sizes))[:: -1 if backwards else 1]:
        n = sizes[t]
        gates[t] = e.add(gates[t], e.linear(state[0][:n], weight, bias))
        moved = _fused_lstm_cell(gates[t], state[1][:n])
        pairs = zip(moved, state, strict=True)
        outputs[t], state = moved[0], [e.cat([y, z[n:]]) if n < len(z) else y for y, z in pairs]
    return e.cat(outputs), *state, e.cat(gates)


def _packed(x: Any, sizes: list[int], hx: Any, params: Any, directions: int) -> list[Any]:
    count = len(hx[0])
    each, found = len(params) // count, []
    for k in range(count):
        own = params[k * each : (k + 1) * each]
        found.append(_direction(x, sizes, k % directions == 1, [y[k] for y in hx], own))
        if (k + 1) % directions == 0:
            x = e.cat([result[0] for result in found[-directions:]], 1)
    return [x, *(e.stack([result[k] for result in found]) for k in (1, 2, 3))]


def _lstm(x: Any, hx: Any, params: Any, *options: Any) -> tuple[Any, ...]:
    _, layers, _, _, bidirectional, batch_first, lengths, sizes, return_gates, _ = options
    x, directions = x.transpose(0, int(batch_first)), 1 + bidirectional
    batch = sizes[0] if sizes else x.shape[1]
    hx = hx or [x.new_zeros(layers * directions, batch, params[1].shape[1])] * 2
    if sizes:
        return tuple(_packed(x, sizes, hx, params, directions)[: 3 + return_gates])

    def index(places: list[int]) -> Any:
        return torch.tensor(places, dtype=torch.int64, device=x.device)

    lengths = lengths or [len(x)] * batch
    order = sorted(range(batch), key=lambda i: -lengths[i])
    steps = [[t * batch + i for i in order if lengths[i] > t] for t in range(len(x))]
    rows = index([row for step in steps for row in step])
    y, *state, gates = _packed(
        e.index_select(x.flatten(0, 1), 0, rows),
        list(map(len, steps)),
        [e.index_select(z, 1, index(order)) for z in hx],
        params,
        directions,
    )
    y = e.index_add(y.new_zeros(len(x) * batch, y.shape[1]), 0, rows, y)
    y = y.unflatten(0, x.shape[:2]).transpose(0, int(batch_first))
    back = index(sorted(range(batch), key=order.__getitem__))
    return (y, *(e.index_select(z, 1, back) for z in state), gates)[: 3 + return_gates]


formula("fused_lstm_cell", _fused_lstm_cell)
formula("lstm", _lstm)
