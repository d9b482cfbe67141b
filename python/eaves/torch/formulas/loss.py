"""Loss functions."""

from typing import Any

import torch

from eaves._ops import ops as e
from eaves.torch.formulas.base import flat, formula

#: Stands for the logarithm of zero, whose slopes would be NaN.
_NEVER = -1e30


def _reduced(terms: Any, reduction: str, weight: Any = None) -> Any:
    terms = terms if weight is None else e.mul(terms, weight)
    return terms if reduction == "none" else getattr(e, reduction)(terms)


def _masked_mse_loss(pred: Any, target: Any, mask: Any, per_sample: bool) -> Any:
    kept = e.ne(mask, 0).expand(pred.shape)
    terms = e.square(e.where(kept, e.sub(pred, target), 0))
    axes = list(range(int(per_sample), pred.ndim + 1))
    return e.div(e.sum(terms[..., None], axes), e.clamp(e.sum(kept[..., None], axes), 1))


def _smooth_l1_loss(x: Any, target: Any, reduction: str, beta: float) -> Any:
    gap = e.sub(x, target)
    curved = e.mul(e.square(gap), 0.5 / beta if beta else 0.0)
    return _reduced(e.where(e.ge(e.abs(gap), beta), e.sub(e.abs(gap), beta / 2), curved), reduction)


def _log(x: Any, at_zero: float) -> Any:
    return e.where(e.eq(x, 0), at_zero, e.log(e.where(e.eq(x, 0), 1.0, x)))


def _kl_div(x: Any, target: Any, reduction: str, log_target: bool) -> Any:
    chances, logs = (e.exp(target), target) if log_target else (target, _log(target, 0.0))
    terms = e.mul(chances, e.sub(logs, x))
    if reduction == "batchmean":
        return e.div(e.sum(terms), len(x) if x.ndim else 1)
    return _reduced(terms, reduction)


def _binary(x: Any, target: Any, weight: Any, reduction: str) -> Any:
    yes, no = _log(x, -100.0), _log(e.sub(1, x), -100.0)
    return _reduced(e.sub(e.mul(e.sub(target, 1), no), e.mul(target, yes)), reduction, weight)


def _with_logits(x: Any, target: Any, weight: Any, reduction: str, pos_weight: Any) -> Any:
    yes = target if pos_weight is None else e.mul(target, pos_weight)
    rising, falling = (e.softplus(z, 1.0, torch.inf) for z in (x, e.neg(x)))
    return _reduced(e.add(e.mul(e.sub(1, target), rising), e.mul(yes, falling)), reduction, weight)


def _by_class(x: Any, weight: Any) -> Any:
    return x if weight is None else e.mul(x, weight.view(-1, *[1] * (x.ndim - 2)))


def _nll(x: Any, target: Any, weight: Any, ignore_index: int, reduction: str) -> tuple[Any, Any]:
    kept, axis = e.ne(e.cast(target, torch.int64), ignore_index), int(x.ndim > 1)
    index = e.where(kept, target, 0)
    weights = 1 if weight is None else e.index_select(weight, 0, index.flatten()).view(kept.shape)
    total = e.sum(e.mul(e.cast(kept, x.dtype), weights))
    picked = e.gather(x, axis, index.unsqueeze(axis)).squeeze(axis)
    terms = e.where(kept, e.neg(e.mul(picked, weights)), 0)
    return e.div(e.sum(terms), total) if reduction == "mean" else _reduced(terms, reduction), total


def _cross_entropy(x: Any, target: Any, weight: Any, *options: Any) -> tuple[Any, Any]:
    ignore_index, reduction, smoothing = options
    axis = int(x.ndim > 1)
    logs = e.log_softmax(x, axis)
    if target.is_floating_point():
        aim = _by_class(e.add(e.mul(target, 1 - smoothing), smoothing / x.shape[axis]), weight)
        return _reduced(e.neg(e.sum(e.mul(logs, aim), axis)), reduction), logs
    terms, total = _nll(logs, target, weight, ignore_index, "none")
    if smoothing:
        even = e.mean(_by_class(logs, weight), axis, True).expand(x.shape)
        even = _nll(even, target, None, ignore_index, "none")[0]
        terms = e.add(e.mul(terms, 1 - smoothing), e.mul(even, smoothing))
    return e.div(e.sum(terms), total) if reduction == "mean" else _reduced(terms, reduction), logs


def _from_max_sum(x: Any, top: Any, total: Any, logit: Any) -> tuple[Any, Any]:
    return e.sub(e.log(total), logit), e.div(e.exp(e.sub(x, top[..., None])), total[..., None])


def _log_sum(terms: Any) -> Any:
    """Of the exponentials along axis 0."""
    top = e.amax(terms.detach(), 0)
    return e.add(e.log(e.sum(e.exp(e.sub(terms, top)), 0)), top)


def _ctc_states(x: Any, targets: Any, lengths: Any, blank: int) -> Any:
    """The class of each state of each sample."""
    width = int(lengths.max())
    places = torch.arange(width, device=x.device).expand(len(lengths), width)
    is_real = e.lt(places, lengths)
    if targets.ndim == 1:
        places = e.add(places, e.sub(e.cumsum(lengths, 0), lengths))
        targets = targets.expand(len(lengths), -1)
    labels = e.where(is_real, e.gather(targets.long(), 1, e.where(is_real, places, 0)), blank)
    return e.pad(e.pad(labels[..., None], [1, 0], value=blank).flatten(1), [0, 1], value=blank)


def _ctc_loss(x: Any, targets: Any, frames: Any, lengths: Any, *options: Any) -> Any:
    blank, reduction, zero_infinity = options
    shape, x = x.shape[1:-1], x.reshape(len(x), -1, x.shape[-1])
    frames, lengths = (y.to(x.device, torch.int64).reshape(-1, 1) for y in (frames, lengths))
    states = _ctc_states(x, targets.to(x.device), lengths, blank)

    def earlier(line: Any, steps: int, value: float = _NEVER) -> Any:
        return e.pad(line, [steps, 0], value=value)[:, : line.shape[1]]

    jumps = e.ne(states, earlier(states, 2, blank))
    emitted = e.clamp(e.gather(x, 2, states.expand(len(x), -1, -1)), _NEVER)
    start = torch.zeros(len(states), 1, dtype=x.dtype, device=x.device)
    alpha = e.pad(start, [0, states.shape[1] - 1], value=_NEVER)
    for t, row in enumerate(emitted):
        sources = e.stack([alpha, earlier(alpha, 1), e.where(jumps, earlier(alpha, 2), _NEVER)])
        alpha = e.where(e.gt(frames, t), e.add(_log_sum(sources), row), alpha)
    ends = [e.gather(line, 1, e.mul(lengths, 2)) for line in (alpha, earlier(alpha, 1))]
    losses = e.neg(_log_sum(e.stack(ends)))
    is_possible = e.lt(losses, -_NEVER / 2)
    losses = e.where(is_possible, losses, 0 if zero_infinity else torch.inf)
    divisors = e.clamp(lengths, 1) if reduction == "mean" else 1
    return _reduced(e.div(losses, divisors).reshape(shape), reduction)


def _chamfer(x: Any, y: Any) -> tuple[Any, ...]:
    indices = e.chamfer_distance(x.detach(), y.detach())[2:]
    return tuple(
        e.sum(e.square(e.sub(a, e.gather(b, 1, at[..., None].expand(a.shape)))), -1)
        for a, b, at in zip((x, y), (y, x), indices, strict=True)
    )


flat("l1_loss")
formula("mse_loss", lambda x, target, how: _reduced(e.square(e.sub(x, target)), how))
formula("masked_mse_loss", _masked_mse_loss)
formula("smooth_l1_loss", _smooth_l1_loss)
formula("kl_div", _kl_div)
formula("binary_cross_entropy", _binary)
formula("binary_cross_entropy_with_logits", _with_logits)
formula("nll_loss nll_loss_with_total_weight", _nll)
formula("cross_entropy cross_entropy_with_log_probs", _cross_entropy)
formula("cross_entropy_from_max_sum", _from_max_sum)
formula("ctc_loss", _ctc_loss)
formula("chamfer_distance", _chamfer)
