"""Optimisers for PyTorch models."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from eaves._ops import FUNCTIONS

__all__ = ["AdamW"]

_WIDE_STATE = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "master")


def _state_dtype(p: Tensor) -> torch.dtype:
    return torch.promote_types(p.dtype, torch.float32)


def _without_wide(state: Any) -> Any:
    if not isinstance(state, dict):  # A user's own entry, which belongs to no parameter.
        return state
    return {name: value for name, value in state.items() if name not in _WIDE_STATE}


class AdamW(torch.optim.AdamW):
    """`torch.optim.AdamW` in one pass, with float32 state whatever the parameters' dtype.

    With `master_weights`, each 16-bit parameter has a float32 copy that takes the updates; without
    one, a bfloat16 parameter loses every update under 1/512 of its size. Either optimiser loads the
    other's `state_dict`.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        master_weights: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)
        self.defaults["master_weights"] = master_weights
        self._versions: dict[Tensor, int] = {}  # Of each parameter when its master last matched it.

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._versions = {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # PyTorch would round the state to each parameter's dtype, and warn. So it does not see it.
        given: dict[str, Any] = {}

        def withhold(_: Any, final: dict[str, Any]) -> dict[str, Any]:
            given.update(final)
            rest = {key: _without_wide(state) for key, state in final["state"].items()}
            return final | {"state": rest}

        with (
            self.register_load_state_dict_pre_hook(withhold),
            self.register_load_state_dict_post_hook(lambda _: self._restore(given), prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _restore(self, saved: dict[str, Any]) -> None:
        keys = chain.from_iterable(group["params"] for group in saved["param_groups"])
        params = chain.from_iterable(group["params"] for group in self.param_groups)
        for key, p in zip(keys, params, strict=True):
            for name, value in saved["state"].get(key, {}).items():
                if name in _WIDE_STATE:
                    self.state[p][name] = value.to(p.device, _state_dtype(p), copy=True)
                elif name == "step":
                    self.state[p][name] = torch.tensor(float(value), device="cpu")

    def _state_of(self, p: Tensor, group: dict[str, Any]) -> dict[str, Any]:
        state: dict[str, Any] = self.state[p]
        if "step" not in state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
        for name in _WIDE_STATE[: 3 if group["amsgrad"] else 2]:
            if name not in state:
                state[name] = torch.zeros_like(p, dtype=_state_dtype(p))
        if p.element_size() > 2 or not group.get("master_weights", self.defaults["master_weights"]):
            state.pop("master", None)
        elif "master" not in state:
            state["master"] = p.float()
        elif self._versions.get(p) != p._version:
            # Something else has written the parameter. Where it differs, it is the newer.
            state["master"] = torch.where(state["master"].to(p.dtype) == p, state["master"], p)
        return state

    def step(self, closure: Callable[[], Any] | None = None, *, grad_scale: float = 1.0) -> Any:
        """Gradients count as multiplied by `grad_scale`, which clips them without another pass."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                batches = defaultdict(list)
                for p in group["params"]:
                    if p.grad is not None:
                        state = self._state_of(p, group)
                        batches[int(state["step"]) + 1, "master" in state, p.device].append(p)
                for (step, _, _), params in batches.items():
                    self._update(params, group, step, grad_scale)
        return loss

    def _update(self, params: list[Tensor], group: dict[str, Any], step: int, scale: float) -> None:
        states = [self.state[p] for p in params]
        first, second, peaks, masters = ([s[k] for s in states if k in s] for k in _WIDE_STATE)
        FUNCTIONS["adamw_step"](
            params,
            [p.grad for p in params],
            first,
            second,
            step,
            group["lr"],
            *group["betas"],
            group["eps"],
            group["weight_decay"],
            grad_scale=-scale if group["maximize"] else scale,
            masters=masters,
            max_exp_avg_sqs=peaks if group["amsgrad"] else None,
        )
        torch._foreach_add_([state["step"] for state in states], 1)
        if masters:
            self._versions.update((p, p._version) for p in params)
