"""Products of vectors, sums of lists, distances and small steps of layers."""

from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import BILINEAR, flat, formula
from eaves.torch.formulas.reduction import norm


def _segsum(x: Any, exp: bool) -> Any:
    """With zeros above the diagonal."""
    columns = torch.arange(x.shape[-1], device=x.device)
    sums = e.cumsum(e.where(e.lt(columns, columns[:, None]), x[..., None], 0.0), -2)
    return e.where(e.le(columns, columns[:, None]), e.exp(sums), 0.0) if exp else sums


def _sinkhorn(x: Any, iterations: int, tolerance: float) -> Any:
    rows, columns = x.shape[-2:]

    def scaled(logs: Any, dim: int) -> Any:
        return e.sub(logs, e.logsumexp(logs, dim, True))

    for _ in range(iterations):
        x = scaled(scaled(x, -1), -2)
        if tolerance > 0:
            shares = e.mul(e.sum(e.exp(x.detach()), -1), rows / max(columns, 1))
            if not e.any(e.gt(e.abs(e.sub(shares, 1)), tolerance)):
                break
    return e.div(e.exp(x), columns)


def _add_lora(y: Any, x: Any, a: Any, b: Any, index: Any, *options: Any) -> Any:
    layer, scale, offset = options
    used = e.ge(index, 0)
    a, b = (
        e.where(used[:, None, None], e.index_select(w[:, layer], 0, e.mul(index, used)), 0.0)
        for w in (a, b)
    )
    change = e.mul(e.matmul(b, e.matmul(a, x[..., None]))[..., 0], scale)
    return e.add(y, e.pad(change, (offset, y.shape[1] - offset - change.shape[1])))


flat("trace add_n diff bias_add_backward transform_bias_rescale_qkv")
BILINEAR.update(dict.fromkeys(["dot", "outer", "cross"], (0, 1)), addr=(1, 2))
formula("mul_add_n", lambda tensors, others: e.add_n([*map(e.mul, tensors, others)]))
formula("segsum", _segsum)
formula("cdist", lambda x1, x2, p: norm(e.sub(x1.unsqueeze(-2), x2.unsqueeze(-3)), p, -1))
formula("sinkhorn", _sinkhorn)
formula("add_lora", _add_lora)
