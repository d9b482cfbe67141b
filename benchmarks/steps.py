"""Times whole steps of the examples with and without eaves, taking turns.

PYTHONPATH=examples python benchmarks/steps.py world|memory|pretrained [--dtype bfloat16]
"""

import argparse
import contextlib
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from eaves.qualify.timing import keep_freed_memory
from world_model import MODES, Size, Trainer

#: A context to enter, which is not timed, and a step to run in it.
Contender = tuple[Callable[[], Any], Callable[[], Any]]


def race(title: str, contenders: Mapping[str, Contender], rounds: int) -> None:
    """The first is the baseline. One more round comes first, to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (context, step) in contenders.items():
            with context():
                start = time.perf_counter()
                step()
                times[name].append(time.perf_counter() - start)
    (first, base), *others = ((name, seconds[1:]) for name, seconds in times.items())
    ratios = {
        name: statistics.median(a / b for a, b in zip(base, own, strict=True))
        for name, own in others
    }
    gains = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
    print(f"{title}: {first} {statistics.median(base):.3f} s; {gains}", flush=True)


def world(dtype: torch.dtype, rounds: int, compiles: bool) -> None:
    trainers = {mode: Trainer(mode, dtype, Size()) for mode in MODES}
    if compiles:
        trainer = trainers["torch.compile"] = Trainer("stock", dtype, Size())
        trainer.loss = torch.compile(trainer.loss)
    race("world model", {name: (t.context, t.step) for name, t in trainers.items()}, rounds)


def peak_mib(mode: str, dtype: torch.dtype) -> int:
    trainer = Trainer(mode, dtype, Size())
    with trainer.context():
        for _ in range(2):
            trainer.step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def memory(dtype: torch.dtype) -> None:
    # glibc then gives freed tensors back at once. What it keeps otherwise varies from run to run.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    for mode in MODES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(f"{mode}: {pool.apply(peak_mib, (mode, dtype))} MiB resident at most")


@torch.inference_mode()
def pretrained(dtype: torch.dtype, rounds: int) -> None:
    import eaves
    import pretrained as example

    language = example.AutoModelForCausalLM.from_pretrained(example.LANGUAGE, dtype=dtype)
    vision = example.AutoModelForImageClassification.from_pretrained(example.VISION, dtype=dtype)
    text, images = torch.arange(512)[None] + 100, example.pictures(2).to(dtype)
    resnet = example.AutoModelForImageClassification.from_pretrained(example.RESNET, dtype=dtype)
    batch = example.pictures(8).to(dtype)
    tasks = {
        "language, 512 tokens at once": (language, lambda: language(text, logits_to_keep=1)),
        "language, a token at a time": (
            language,
            lambda: example.continuation(language, text[:, :4], 16),
        ),
        "vision, 2 images": (vision, lambda: vision(images)),
        "ResNet-50, 1 image": (resnet, lambda: resnet(batch[:1])),
        "ResNet-50, 8 images": (resnet, lambda: resnet(batch)),
    }
    for title, (model, step) in tasks.items():
        contexts = {
            "stock": contextlib.nullcontext,
            "enabled": eaves.enabled,
            "patched": lambda model=model: eaves.patch(model),
            "both": lambda model=model: example.on_eaves(model),
        }
        race(title, {name: (context, step) for name, context in contexts.items()}, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("world", "memory", "pretrained"))
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--compile", action="store_true", help="also torch.compile the stock model")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    if arguments.task == "memory":
        return memory(dtype)
    keep_freed_memory()
    if arguments.task == "world":
        return world(dtype, arguments.rounds, arguments.compile)
    return pretrained(dtype, arguments.rounds)


if __name__ == "__main__":
    main()
