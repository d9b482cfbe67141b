"""Trains a tensor-parallel MLP and an expert-parallel layer on several processes:

    torchrun --standalone --nproc-per-node 2 examples/parallel_training.py

Rank 0 also trains the whole model by itself in plain PyTorch, and prints both losses.
"""

import os
from collections.abc import Callable, Iterator

import eaves
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

TOKENS, WIDTH, HIDDEN, EXPERTS, CHOICES, STEPS = 192, 32, 96, 12, 2, 20

#: Each parameter's shape, and the axis along which ranks share it out. All have the others whole.
PARAMETERS = {
    "up": ((WIDTH, HIDDEN), 1),
    "down": ((HIDDEN, WIDTH), 0),
    "router": ((WIDTH, EXPERTS), None),
    "expert_up": ((EXPERTS, WIDTH, HIDDEN), 0),
    "expert_down": ((EXPERTS, HIDDEN, WIDTH), 0),
}

Parameters = dict[str, Tensor]


def on_all_ranks(p: Parameters, x: Tensor) -> Tensor:
    """`x` is this rank's share of the tokens."""
    hidden = eaves.gelu(eaves.all_gather_matmul(x, p["up"]))
    x = x + eaves.matmul_reduce_scatter(hidden, p["down"])

    weights, ids = eaves.moe_topk(x @ p["router"], CHOICES)
    rows, offsets, row_map, counts = eaves.moe_dispatch(x, ids, EXPERTS)
    hidden = eaves.gelu(eaves.grouped_mm(rows, p["expert_up"], offsets))
    rows = eaves.grouped_mm(hidden, p["expert_down"], offsets)
    return x + eaves.moe_combine(rows, row_map, counts, weights)


def on_one_process(p: Parameters, x: Tensor) -> Tensor:
    x = x + F.gelu(x @ p["up"]) @ p["down"]
    scores = (x @ p["router"]).softmax(1)
    weights = scores * (scores >= scores.topk(CHOICES).values[:, -1:])
    return x + (weights.T[..., None] * (F.gelu(x @ p["expert_up"]) @ p["expert_down"])).sum(0)


def train(
    model: Callable[[Parameters, Tensor], Tensor], rank: int, ranks: int, device: str
) -> Iterator[float]:
    def share(whole: Tensor, axis: int | None) -> Tensor:
        return (whole if axis is None else whole.chunk(ranks, axis)[rank]).to(device, copy=True)

    generator = torch.Generator().manual_seed(0)
    tokens = torch.randn(TOKENS, WIDTH, generator=generator)
    x, target = share(tokens, 0), share(tokens.roll(1, 1).sin(), 0)
    p = {
        name: share(
            torch.randn(shape, generator=generator) / shape[-2] ** 0.5, axis
        ).requires_grad_()
        for name, (shape, axis) in PARAMETERS.items()
    }
    optimizer = torch.optim.SGD(p.values(), lr=1.0)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = (model(p, x) - target).square().sum() / (TOKENS * WIDTH)
        if ranks > 1:
            loss = eaves.all_reduce(loss)
        loss.backward()
        if ranks > 1:  # Each rank's router has seen only its own tokens.
            p["router"].grad = eaves.all_reduce(p["router"].grad)
        optimizer.step()
        yield loss.item()


def main() -> None:
    device = "cpu"
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        torch.cuda.set_device(device := f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    losses = list(train(on_all_ranks, rank, ranks, device))
    if rank == 0:
        print(f"step  {ranks} processes  1 process")
        for step, pair in enumerate(zip(losses, train(on_one_process, 0, 1, device), strict=True)):
            print(f"{step:4}  {pair[0]:11.7f}  {pair[1]:9.7f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
