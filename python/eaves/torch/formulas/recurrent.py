"""LSTMs."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import formula


def _fused_lstm_cell(gates: Any, c: Any) -> tuple[Any, Any]:
    i, f, g, o = gates.unflatten(-1, (4, c.shape[-1])).unbind(-2)
    c = e.add(e.mul(e.sigmoid(f), c), e.mul(e.sigmoid(i), e.tanh(g)))
    return e.mul(e.sigmoid(o), e.tanh(c)), c


formula("fused_lstm_cell", _fused_lstm_cell)
