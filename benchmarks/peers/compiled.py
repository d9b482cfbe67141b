"""`torch.compile` as a peer: one whole graph for each shape, derivative included."""

import contextlib
import dataclasses
import gc
import warnings
from typing import Any

import torch
from eaves.spec.base import Spec
from eaves.spec.directions import Problem, Run
from torch import Tensor
from torch._functorch import config
from torch._inductor import cpu_vec_isa, metrics


@dataclasses.dataclass(frozen=True)
class Compiled:
    run: Run
    vectorised: bool
    """False if it generated loops and none has vector instructions."""


def instruction_set() -> str | None:
    """None if the compiler would write scalar code, which would make it an easy peer."""
    found = cpu_vec_isa.pick_vec_isa()
    return str(found) if found else None


def _jvp(spec: Spec, problem: Problem) -> Run:
    peer = spec.peer or spec.reference
    primals = tuple(problem.arguments[name] for name in problem.varied)
    # The call with each varied tensor's name in its place, since Dynamo cannot follow `Problem`.
    named, keywords = problem.bound({name: name for name in problem.varied})

    def both(primals: tuple[Tensor, ...], tangents: tuple[Tensor, ...]) -> list[Tensor]:
        def forward(*inputs: Tensor) -> Any:
            given = dict(zip(varied, inputs, strict=True))

            def filled(x: Any) -> Any:
                if isinstance(x, list):
                    return [filled(item) for item in x]
                return given.get(x, x) if isinstance(x, str) else x

            return peer(*filled(named), **keywords)

        return list(torch.func.jvp(forward, primals, tangents))

    varied, tangents = list(problem.varied), tuple(problem.seeds)
    whole = torch.compile(both, dynamic=False, fullgraph=True)
    return lambda: whole(primals, tangents)


def _compile(spec: Spec, problem: Problem) -> Compiled | None:
    peer = spec.peer or spec.reference
    config.donated_buffer = False  # The same backward is timed again and again.
    torch.compiler.reset()
    metrics.reset()
    try:
        if problem.direction == "jvp":
            run = _jvp(spec, problem)
        else:
            whole = torch.compile(lambda *a, **k: peer(*a, **k), dynamic=False, fullgraph=True)
            run = problem.prepare(whole)
        run()
    except (torch._dynamo.exc.TorchDynamoException, NotImplementedError) as error:
        warnings.warn(
            f"{spec.name} {problem.direction} was not compiled: {error!s:.300}", stacklevel=1
        )
        with contextlib.suppress(RuntimeError):  # A failure can leave forward mode on.
            torch.autograd.forward_ad.exit_dual_level(level=0)
        with contextlib.suppress(RuntimeError):
            torch._C._exit_dual_level(0)
        return None
    has_loops = metrics.generated_kernel_count > 0
    return Compiled(run, metrics.generated_cpp_vec_kernel_count > 0 or not has_loops)


def prepare(spec: Spec, problem: Problem) -> Compiled | None:
    """None if it cannot compile the case."""
    # The compiler's garbage holds guards, which change the dispatcher's state when they are freed.
    with torch._C._PreserveDispatchKeyGuard():
        made = _compile(spec, problem)
        gc.collect()
    return made
