from typing import Any

import torch
from torch import Tensor

from eaves.spec import sequences
from eaves.spec.base import Arguments, Spec, wide
from eaves.spec.common import uncut


def _steps(sequence: Any, state: Tensor, scale: Any) -> tuple[Tensor, list[Tensor]]:
    """For one sequence: the results, and the state before it and after each token."""
    q, k, v, g, beta = sequence
    q, k = (wide(x).repeat_interleave(v.shape[1] // x.shape[1], 1)[..., None] for x in (q, k))
    decay = (
        torch.ones_like(k)
        if g is None
        else wide(g).exp().reshape(*beta.shape, g.shape[2] if g.ndim > 2 else 1, 1)
    )
    states, ys = [state], [v[:0].to(state.dtype)]
    for t in range(len(v)):
        state = state * decay[t]
        state = state + k[t] * (beta[t, :, None, None] * (v[t, :, None] - k[t].mT @ state))
        states.append(state)
        ys.append((q[t].mT @ state).transpose(0, 1))
    return torch.cat(ys) * (max(q.shape[2], 1) ** -0.5 if scale is None else scale), states


def _sequences(tensors: Any, offsets: Any) -> Any:
    lengths = None if offsets is None else offsets.diff().tolist()
    count = len(tensors[0] if lengths is None else lengths)
    cut = [
        [None] * count if x is None else x.unbind() if lengths is None else x.split(lengths)
        for x in tensors
    ]
    return list(zip(*cut, strict=True))


def _delta_rule(*given: Any, scale: Any, offsets: Any, form: str) -> tuple[Tensor, Tensor]:
    q, v, state, parts = given[0], given[2], given[5], _sequences(given[:5], offsets)
    if state is None:
        state = wide(v).new_zeros(len(parts), v.shape[-2], q.shape[-1], v.shape[-1])
    found = [_steps(part, wide(start), scale) for part, start in zip(parts, state, strict=True)]
    y = torch.cat([y for y, _ in found]).view(v.shape).to(v.dtype)
    return y, torch.stack([states[-1] for _, states in found])


def _delta_step(
    y: Tensor, pool: Tensor, *given: Any, scale: Any, offsets: Any, accepted: Any
) -> None:
    rows = (given[5] if given[5].ndim == 2 else given[5][:, None]).tolist()
    firsts = [1] * len(rows) if accepted is None else accepted.tolist()
    for (out, *part), row, first in zip(
        _sequences([y, *given[:5]], offsets), rows, firsts, strict=True
    ):
        start = wide(pool[row[first - 1]]) * (row[first - 1] >= 0)
        found, states = _steps(part, start, scale)
        out.copy_(found)
        for index, state in zip(row, states[1:] if len(row) > 1 else states[-1:], strict=False):
            if index >= 0:
                pool[index] = state


def _consistent(a: Arguments) -> Arguments:
    found = (
        {}
        if a["offsets"] is None
        else {"offsets": sequences.offsets_for(a["offsets"], len(a["q"]))}
    )
    if "indices" in a:
        indices = a["indices"]
        found["indices"] = (
            (torch.arange(indices.numel(), device=indices.device) * 2 - 1)
            .view_as(indices)
            .to(indices.dtype)
        )
        if a["accepted"] is not None:
            found["accepted"] = sequences.within(a["accepted"], 1, indices.shape[-1])
    return found


def _spec(name: str, reference: Any, *calls: str, **fields: Any) -> Spec:
    return Spec(
        name,
        reference,
        calls,
        domains={"g": lambda x: -x.square() / 4, "beta": torch.sigmoid},
        shaped={"k": lambda x: torch.nn.functional.normalize(x.double(), dim=-1).to(x.dtype)},
        consistent=_consistent,
        dense=True,
        flops=lambda a: 7.0 * a["v"].numel() * a["q"].shape[-1],
        batched=uncut,
        **fields,
    )


def _shapes(a: Arguments) -> list[Any]:
    q, v = a["q"], a["v"]
    count = q.shape[0] if a["offsets"] is None else a["offsets"].shape[0] - 1
    return [v.shape, (count, v.shape[-2], q.shape[-1], v.shape[-1])]


SPECS = [
    _spec(
        "gated_delta_rule",
        _delta_rule,
        "T[1,A,2,16], T[1,A,2,16], T[1,A,2,16], T[1,A,2], T[1,A,2]".replace("A", "min(A,100)"),
        "T[A,1,5], T[A,1,5], T[A,2,B], wide[A,2], T[A,2], wide[3,2,5,B], offsets=int32[4], "
        "form='chunked'".replace("A", "min(A,70)").replace("B", "min(B,300)"),
        "T[2,A,1,9], T[2,A,1,9], T[2,A,1,B], T[2,A,1,9], T[2,A,1], T[2,1,9,B]".replace(
            "A", "min(A,40)"
        ).replace("B", "min(B,300)"),
        "T[1,A,2,4], T[1,A,2,4], T[1,A,2,3], None, T[1,A,2], form='recurrent', scale=1.0".replace(
            "A", "min(A,40)"
        ),
        "T[2,1,1,A], T[2,1,1,A], T[2,1,2,128], T[2,1,2,A], T[2,1,2], wide[2,2,A,128]".replace(
            "A", "min(A,260)"
        ),
        shapes=_shapes,
        graded=None,
        has_second_derivatives=False,
    ),
    _spec(
        "gated_delta_rule_step",
        _delta_step,
        "T[3,1,4,B], wide[6,4,8,B], T[3,1,2,8], T[3,1,2,8], T[3,1,4,B], T[3,1,4], T[3,1,4], "
        "int32[3]",
        "T[5,1,B], T[20,1,6,B], T[5,1,6], T[5,1,6], T[5,1,B], T[5,1,6], T[5,1], int64[2,5], "
        "offsets=int32[3], accepted=int32[2]",
        "T[3,1,2,64], wide[6,2,9,64], T[3,1,1,9], T[3,1,1,9], T[3,1,2,64], T[3,1,2], T[3,1,2], "
        "int32[3]",
        has_derivatives=False,
    ),
]
