"""Loss functions."""

from typing import Any

from eaves._ops import ops as e
from eaves.torch.formulas.base import formula


def _mse_loss(x: Any, target: Any, reduction: str) -> Any:
    terms = e.square(e.sub(x, target))
    return terms if reduction == "none" else getattr(e, reduction)(terms)


def _masked_mse_loss(pred: Any, target: Any, mask: Any, per_sample: bool) -> Any:
    kept = e.ne(mask, 0).expand(pred.shape)
    terms = e.square(e.where(kept, e.sub(pred, target), 0))
    axes = list(range(int(per_sample), pred.ndim + 1))
    return e.div(e.sum(terms[..., None], axes), e.clamp(e.sum(kept[..., None], axes), 1))


formula("mse_loss", _mse_loss)
formula("masked_mse_loss", _masked_mse_loss)
