"""Trains a small world model with MeanFlow, on made-up video of drifting waves.

    python examples/world_model.py --mode stock|enabled|fused [--dtype bfloat16]

A frozen autoencoder with linear attention turns frames into tokens, and a transformer with AdaLN
learns their average velocity from noise. The loss holds a JVP of the whole transformer. `enabled`
runs the stock code under `eaves.enabled()`; `fused` also calls eaves' operators by name.
"""

import argparse
import contextlib
import dataclasses
import math
from typing import Any

import eaves
import torch
import torch.nn.functional as F
from torch import Tensor, nn

MODES = ("stock", "enabled", "fused")


class Stock:
    """The fused operators, as models write them in PyTorch."""

    gelu = staticmethod(F.gelu)

    @staticmethod
    def rms_norm(x: Tensor, w: Tensor) -> Tensor:
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * w

    @staticmethod
    def ada_layer_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]

    @staticmethod
    def gated_residual(x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
        return x + gate[:, None] * y

    @staticmethod
    def swiglu(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    @staticmethod
    def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return (x * cos + torch.cat([-second, first], -1) * sin).to(x.dtype)

    @staticmethod
    def scaled_dot_product_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Written out, because PyTorch's fused attention has no JVP."""
        return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v

    @staticmethod
    def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        u = F.pad(v.float(), (0, 0, 0, 1), value=1) @ k.float().mT @ q.float()
        return (u[..., :-1, :] / (u[..., -1:, :] + 1e-15)).to(q.dtype)

    @staticmethod
    def masked_mse_loss(pred: Tensor, target: Tensor, mask: Tensor, per_sample: bool) -> Tensor:
        squares = torch.where(mask, pred.float() - target, 0).square()
        return squares.sum((1, 2)) / mask.expand_as(pred).sum((1, 2)).clamp(min=1)


@dataclasses.dataclass(frozen=True)
class Size:
    batch: int = 8
    side: int = 64
    """Of a frame. A sample has four, each of `(side / 8)^2` tokens."""
    width: int = 256
    depth: int = 4


class Encoder(nn.Module):
    def __init__(self, ops: Any) -> None:
        super().__init__()
        self.ops = ops
        self.downs = nn.ModuleList(
            nn.Conv2d(4 * a, b, 3, padding=1) for a, b in ((3, 32), (32, 64), (64, 64))
        )
        self.norms = nn.ParameterList(torch.ones(n) for n in (32, 64, 64))
        self.qkv, self.out = nn.Conv2d(64, 192, 1), nn.Conv2d(64, 32, 1)
        self.mix = nn.Conv2d(192, 192, 5, padding=2, groups=192)

    def forward(self, x: Tensor) -> Tensor:
        for down, w in zip(self.downs, self.norms, strict=True):
            x = down(F.pixel_unshuffle(x, 2))
            x = F.silu(self.ops.rms_norm(x.movedim(1, -1), w).movedim(-1, 1))
        q, k, v = self.mix(self.qkv(x)).reshape(len(x), 2, 96, -1).chunk(3, 2)
        return self.out(x + self.ops.linear_attention(F.relu(q), F.relu(k), v).reshape(x.shape))


class Block(nn.Module):
    def __init__(self, ops: Any, width: int) -> None:
        super().__init__()
        self.ops = ops
        self.modulation = nn.Linear(width, 6 * width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.q_norm, self.k_norm = (nn.Parameter(torch.ones(64)) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x: Tensor, condition: Tensor, cos: Tensor, sin: Tensor) -> Any:
        ops, m = self.ops, self.modulation(condition).chunk(6, -1)
        h = ops.ada_layer_norm(x, m[0], m[1])
        q, k, v = (f(h).unflatten(-1, (-1, 64)).transpose(1, 2) for f in (self.q, self.k, self.v))
        q = ops.rope(ops.rms_norm(q, self.q_norm), cos, sin)
        k = ops.rope(ops.rms_norm(k, self.k_norm), cos, sin)
        h = ops.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = ops.gated_residual(x, self.out(h), m[2])
        h = ops.ada_layer_norm(x, m[3], m[4])
        return ops.gated_residual(x, self.down(ops.swiglu(self.gate(h), self.up(h))), m[5])


class Transformer(nn.Module):
    def __init__(self, ops: Any, size: Size) -> None:
        super().__init__()
        self.ops = ops
        self.embed, self.head = nn.Linear(32, size.width), nn.Linear(size.width, 32)
        self.times, self.condition = nn.Linear(128, size.width), nn.Linear(size.width, size.width)
        self.blocks = nn.ModuleList(Block(ops, size.width) for _ in range(size.depth))

    def forward(self, z: Tensor, r: Tensor, t: Tensor) -> Any:
        rates = torch.exp(-math.log(10000) * torch.arange(32) / 32)
        angles = torch.cat([t[:, None] * rates, (t - r)[:, None] * rates], -1)
        times = self.times(torch.cat([angles.cos(), angles.sin()], -1).to(z.dtype))
        condition = F.silu(self.condition(self.ops.gelu(times, approximate="tanh")))
        places = (torch.arange(z.shape[1])[:, None] * rates).repeat(1, 2)
        x = self.embed(z)
        for block in self.blocks:
            x = block(x, condition, places.cos(), places.sin())
        return self.head(x)


class Trainer:
    """Every mode starts from the same weights and sees the same data."""

    def __init__(self, mode: str, dtype: torch.dtype, size: Size) -> None:
        torch.manual_seed(0)
        self.mode, self.dtype, self.size = mode, dtype, size
        self.ops: Any = eaves if mode == "fused" else Stock
        self.encoder = Encoder(self.ops).to(dtype).requires_grad_(False)
        self.net = Transformer(self.ops, size).to(dtype)
        self.generator = torch.Generator().manual_seed(1)
        if mode == "fused":
            self.optimizer: Any = eaves.optim.AdamW(self.net.parameters(), 1e-3)
        else:
            self.optimizer = torch.optim.AdamW(self.net.parameters(), 1e-3, fused=True)

    def context(self) -> Any:
        return contextlib.nullcontext() if self.mode == "stock" else eaves.enabled()

    def batch(self) -> tuple[Tensor, ...]:
        """Frames, noise, times, and which tokens count."""
        count, side, source = self.size.batch, self.size.side, {"generator": self.generator}
        across, down, speed = 20 * torch.rand(3, count, 1, 3, 1, 1, **source)
        grid, clock = torch.linspace(0, 1, side), torch.arange(4).view(4, 1, 1, 1) / 16
        frames = torch.sin(across * grid + down * grid[:, None] + speed * clock)
        tokens = 4 * (side // 8) ** 2
        r, t = torch.rand(2, count, **source).sort(0).values
        mask = torch.rand(count, tokens, 1, **source) < 0.9
        return frames.to(self.dtype), torch.randn(count, tokens, 32, **source), r, t, mask

    def loss(self, frames: Tensor, noise: Tensor, r: Tensor, t: Tensor, mask: Tensor) -> Any:
        x = self.encoder(frames.flatten(0, 1)).movedim(1, -1).reshape(noise.shape)
        v = noise - x
        z = x + t[:, None, None] * v
        along = (v.to(self.dtype), torch.zeros_like(r), torch.ones_like(t))
        u, du = torch.func.jvp(self.net, (z.to(self.dtype), r.clone(), t.clone()), along)[:2]
        target = (v - (t - r)[:, None, None] * du).detach()
        return self.ops.masked_mse_loss(u, target, mask, True)

    def step(self) -> float:
        """The mean squared error before the update."""
        errors = self.loss(*self.batch())
        (errors / (errors.detach() + 1e-3)).mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(errors.detach().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=MODES, default="fused")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    trainer = Trainer(arguments.mode, getattr(torch, arguments.dtype), Size())
    with trainer.context():
        for step in range(arguments.steps):
            print(f"step {step}: {trainer.step():.4f}", flush=True)


if __name__ == "__main__":
    main()
