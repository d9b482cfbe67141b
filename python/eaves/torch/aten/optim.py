"""The fused steps of Adam, AdamW, SGD and Adagrad."""

from typing import Any

from eaves.torch.aten.base import handles, need, run


def _grad_scale(options: Any) -> float:
    need(options.get("grad_scale") is None and options.get("found_inf") is None)
    return -1.0 if options["maximize"] else 1.0


def _step(steps: Any) -> int:
    need(steps and steps[0].is_cpu, "reading the step would wait for the GPU")
    counts = {int(step) for step in steps}
    need(len(counts) == 1)
    return counts.pop()


def _serve_adam(form: str) -> None:
    @handles(f"_fused_{form}_")
    def step(
        params: Any, grads: Any, first: Any, second: Any, peaks: Any, steps: Any, **options: Any
    ) -> None:
        rates = (options[name] for name in ("lr", "beta1", "beta2", "eps", "weight_decay"))
        more = _grad_scale(options), None, peaks if options["amsgrad"] else None
        run(f"{form}_step", params, grads, first, second, _step(steps), *rates, *more)


_serve_adam("adam")
_serve_adam("adamw")


@handles("_fused_sgd_")
def _sgd(params: Any, grads: Any, buffers: Any, **options: Any) -> None:
    need(not options["is_first_step"], "the buffers are not yet set")
    rates = (options[name] for name in ("lr", "momentum", "dampening", "weight_decay", "nesterov"))
    run("sgd_step", params, grads, buffers, *rates, _grad_scale(options))


@handles("_fused_adagrad_")
def _adagrad(params: Any, grads: Any, sums: Any, steps: Any, **options: Any) -> None:
    rates = (options[name] for name in ("lr", "lr_decay", "weight_decay", "eps"))
    run("adagrad_step", params, grads, sums, _step(steps), *rates, _grad_scale(options))
