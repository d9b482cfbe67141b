"""Optimiser steps."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from eaves._lists import list_name
from eaves.spec.base import Arguments, Spec, positive
from eaves.spec.common import uncut


@contextlib.contextmanager
def _widened(params: Any, grads: Any, state: Any, options: Any) -> Iterator[tuple[Any, Any]]:
    """PyTorch wants one dtype, so 16-bit parameters go by way of wide copies, as users' do."""
    like = options.get("masters") or state or params
    weights = options.get("masters") or [p.to(m.dtype) for p, m in zip(params, like, strict=True)]
    grads = [g.to(m.dtype) for g, m in zip(grads, like, strict=True)]
    if options["grad_scale"] != 1:
        grads = [g * options["grad_scale"] for g in grads]
    yield weights, grads
    for p, weight in zip(params, weights, strict=True):
        if weight is not p:
            p.copy_(weight)


def _steps(params: Any, step: int) -> list[Tensor]:
    return [torch.full((), step - 1.0, device=p.device) for p in params]


def _adam_by_formula(tensors: Sequence[Tensor], step: int, rates: Any, options: Any) -> None:
    """The forms that PyTorch lacks, as TensorFlow documents them and as BERT has them."""
    w, g, m, v, *peak = tensors
    lr, beta1, beta2, eps, decay = rates.values()
    g = g if options["decouples"] else g + decay * w
    m.lerp_(g, 1 - beta1)
    v.lerp_(g * g, 1 - beta2)
    lead = torch.lerp(m, g, 1 - beta1) if options["nesterov"] else m
    v = peak[0].clamp_(min=v) if peak else v
    first, second = (
        1 - (beta**step if power is None else power)
        for beta, power in ((beta1, options["beta1_power"]), (beta2, options["beta2_power"]))
    )
    if options["bias_correction"] == "moments":
        move = lead / first / ((v / second).sqrt() + eps)
    else:
        move = lead / (v.sqrt() + eps)
        move = move * (second**0.5 / first) if options["bias_correction"] == "rate" else move
    w.sub_(move + decay * w if options["decouples"] else move, alpha=lr)


def _adam(
    params: Any, grads: Any, first: Any, second: Any, step: int, *given: float, **k: Any
) -> None:
    rates: dict[str, Any] = dict(
        zip(("lr", "beta1", "beta2", "eps", "weight_decay"), given, strict=True)
    )
    peaks = k["max_exp_avg_sqs"] or []
    with _widened(params, grads, first, k) as (weights, grads):
        has_powers = (k["beta1_power"], k["beta2_power"]) != (None, None)
        if k["bias_correction"] != "moments" or k["nesterov"] or has_powers:
            for tensors in zip(weights, grads, first, second, *[peaks] * bool(peaks), strict=True):
                _adam_by_formula(tensors, step, rates, k)
        else:
            adam(
                *(weights, grads, first, second, peaks, _steps(params, step)),
                fused=k.get("fused", False),
                foreach=False,
                amsgrad=bool(peaks),
                maximize=False,
                decoupled_weight_decay=k["decouples"],
                **rates,
            )
        for ema, weight in zip(k["emas"] or (), weights, strict=False):
            ema.lerp_(weight, 1 - k["ema_decay"])


def _sgd(params: Any, grads: Any, buffers: Any, *given: Any, **options: Any) -> None:
    names = ("lr", "momentum", "dampening", "weight_decay", "nesterov")
    with _widened(params, grads, buffers, options) as (weights, grads):
        sgd(
            *(weights, grads, buffers or [None] * len(params)),
            fused=bool(buffers and options.get("fused") and params[0].is_cpu),
            foreach=False,
            maximize=False,
            **dict(zip(names, given, strict=True)),
        )


def _adagrad(params: Any, grads: Any, sums: Any, step: int, *given: float, **options: Any) -> None:
    rates: dict[str, Any] = dict(zip(("lr", "lr_decay", "weight_decay", "eps"), given, strict=True))
    with _widened(params, grads, sums, options) as (weights, grads):
        if options["update_sums"]:
            adagrad(
                *(weights, grads, sums, _steps(params, step)),
                fused=options.get("fused", False) and params[0].is_cpu,
                foreach=False,
                maximize=False,
                **rates,
            )
            return
        rate = rates["lr"] / (1 + (step - 1) * rates["lr_decay"])
        for w, g, total in zip(weights, grads, sums, strict=True):
            w.addcdiv_(g + rates["weight_decay"] * w, total.sqrt() + rates["eps"], value=-rate)


def _ftrl(
    params: Any, grads: Any, accums: Any, linears: Any, *given: float, **options: Any
) -> None:
    """As TensorFlow documents it."""
    lr, l1, l2, lr_power = given
    with _widened(params, grads, accums, options) as (weights, grads):
        for w, g, accum, linear in zip(weights, grads, accums, linears, strict=True):
            before = accum**-lr_power
            after = accum.addcmul_(g, g) ** -lr_power
            linear += g - (after - before) / lr * w
            shrunk = (linear.sign() * l1 - linear) / (after / lr + 2 * l2)
            w.copy_(torch.where(linear.abs() > l1, shrunk, 0))


def _in_blocks(x: Tensor, size: int) -> Tensor:
    return F.pad(x.flatten(), (0, -x.numel() % size)).view(-1, size)


def _adamw_quant(params: Any, grads: Any, *rest: Any, **options: Any) -> None:
    """Decodes the moments, takes PyTorch's step, and codes them again."""
    size = options["block_size"]
    kinds = [(rest[k], rest[2 + k], rest[4 + k].to(rest[2][0].dtype)) for k in range(2)]
    moments = [
        [
            (_in_blocks(table[c.long()], size) * s[:, None]).flatten()[: c.numel()].view(c.shape)
            for c, s in zip(codes, scales, strict=True)
        ]
        for codes, scales, table in kinds
    ]
    options |= dict.fromkeys(("max_exp_avg_sqs", "emas", "nesterov", "beta1_power", "beta2_power"))
    options |= {"decouples": True, "bias_correction": "moments"}
    _adam(params, grads, moments[0], moments[1], rest[6], *rest[7:], **options)
    for (codes, scales, table), values in zip(kinds, moments, strict=True):
        for c, s, x in zip(codes, scales, values, strict=True):
            blocks = _in_blocks(x, size)
            s.copy_(blocks.abs().amax(1))
            found = torch.bucketize(blocks / s[:, None], (table[1:] + table[:-1]) / 2)
            c.copy_(found.flatten()[: c.numel()].view(c.shape))


def _advance(
    tokens: Tensor, positions: Tensor, lengths: Tensor, slots: Tensor, *given: Any
) -> None:
    sampled, tables, size = given
    blocks = tables.gather(1, (lengths[:, None] // size).long())[:, 0]
    slots.copy_(blocks.long() * size + lengths % size)
    tokens.copy_(sampled.flatten())
    positions.copy_(lengths)
    lengths.add_(1)


def _single(a: Arguments) -> Sequence[str]:
    """Every list, if each has one tensor."""
    return () if "params[1]" in a else [list_name(k) for k in a]


def _lengths(a: Arguments) -> range:
    """With half a block to spare, for the many steps that timing takes."""
    size = a["block_size"]
    return range(min(a["block_tables"].shape[1] * size - size // 2, 1 << 30))


def _code(x: Tensor) -> Tensor:
    return ((1 + (x / 2**0.5).erf()) * 128).long().clamp(max=255)


_STEP: dict[str, Any] = {"batched": _single, "has_derivatives": False}
_ADAM: dict[str, Any] = _STEP | {
    "domains": {"exp_avg_sqs": positive, "max_exp_avg_sqs": positive},
    "flops": 14,
}
_ONE_STATE = "[T[A]], [T[A]], [wide[A]]"
_TWO_STATES = f"{_ONE_STATE}, [wide[A]]"

SPECS = [
    Spec(
        "adamw_step",
        functools.partial(_adam, decouples=True),
        (
            "[T[A]], [T[A]], [float64[A]], [float64[A]], 1",
            "[T[A,B], T[C]], " * 2 + "[wide[A,B], wide[C]], " * 2 + "7, 0.1, 0.8, 0.9",
            "[T[A]], [wide[A]], [wide[A]], [wide[A]], 3, grad_scale=0.5, masters=[wide[A]]",
            f"{_TWO_STATES}, 3, 0.1, max_exp_avg_sqs=[wide[A]]",
        ),
        peer=functools.partial(_adam, decouples=True, fused=True),
        **_ADAM,
    ),
    Spec(
        "adam_step",
        functools.partial(_adam, decouples=False),
        (f"{_TWO_STATES}, 3, 0.1, weight_decay=0.2",),
        peer=functools.partial(_adam, decouples=False, fused=True),
        **_ADAM,
    ),
    Spec(
        "adamw_quant_step",
        _adamw_quant,
        (
            "[T[D,E]], " * 2
            + "[uint8[D,E]], " * 2
            + "[wide[(D*E+255)//256]], " * 2
            + "float32[256], float32[256], 3, 0.1, 0.8, 0.9",
        ),
        domains={
            "exp_avgs": _code,
            "exp_avg_sqs": _code,
            "exp_avg_scales": positive,
            "exp_avg_sq_scales": positive,
            "exp_avg_table": lambda x: x.tanh().sort().values,
            "exp_avg_sq_table": lambda x: x.sigmoid().sort().values,
        },
        batched=uncut,
        has_derivatives=False,
        flops=36,
    ),
    Spec(
        "sgd_step",
        _sgd,
        (
            "[T[A]], [T[A]], lr=0.1",
            f"{_ONE_STATE}, 0.1, 0.9, 0.2, 0.3, grad_scale=-1.0, masters=[wide[A]]",
        ),
        peer=functools.partial(_sgd, fused=True),
        flops=4,
        **_STEP,
    ),
    Spec(
        "adagrad_step",
        _adagrad,
        (f"{_ONE_STATE}, 3, 0.1, 0.5, 0.2, 0.01",),
        peer=functools.partial(_adagrad, fused=True),
        domains={"state_sums": positive},
        flops=7,
        **_STEP,
    ),
    Spec(
        "ftrl_step",
        _ftrl,
        (f"{_TWO_STATES}, 0.5, 0.3, 0.1", f"{_TWO_STATES}, 0.5, lr_power=-0.75"),
        domains={"accums": positive},
        flops=14,
        **_STEP,
    ),
    Spec(
        "advance_step",
        _advance,
        ("int64[D], int64[D], int32[D], int64[D], int64[D], int32[D,E], 1000000",),
        indices={
            "seq_lens": _lengths,
            "block_tables": lambda _: range(1 << 28),
        },
        batched=lambda a: tuple(a),
        has_derivatives=False,
        flops=4,
    ),
]
