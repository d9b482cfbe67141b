"""Serves a mixture-of-experts language model from a paged cache, with eaves' operators alone.

    pip install transformers && python examples/moe_decoder.py

The weights are those of a small, randomly initialised Qwen3-MoE. Prompts of different lengths are
packed end to end and read in one pass. Then each sequence gains a token a step, and takes a page
from a shared pool whenever its last one is full.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import eaves
import torch
from torch import Tensor
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

PAGE = 4  # Tokens. Servers use 16 or more.


class Pages:
    """Which rows of the caches hold each sequence's tokens. Every layer has the same plan."""

    def __init__(self, sequences: int, count: int) -> None:
        self.free = list(range(count))
        self.table = torch.zeros(sequences, count, dtype=torch.int64)
        self.lengths = torch.zeros(sequences, dtype=torch.int64)

    def extend(self, counts: list[int]) -> tuple[Tensor, Tensor]:
        """Makes room for that many more tokens of each sequence: their positions, and rows."""
        places = [
            (sequence, position)
            for sequence, start in enumerate(self.lengths.tolist())
            for position in range(start, start + counts[sequence])
        ]
        firsts = [place for place in places if place[1] % PAGE == 0]
        if len(firsts) > len(self.free):
            raise MemoryError(f"{len(firsts)} more pages are needed, and {len(self.free)} are free")
        for sequence, position in firsts:
            self.table[sequence, position // PAGE] = self.free.pop()
        self.lengths += torch.tensor(counts)
        sequences, positions = torch.tensor(places).T
        return positions, self.table[sequences, positions // PAGE] * PAGE + positions % PAGE


class Layer:
    """The weights of one of transformers' layers, and its cache."""

    def __init__(self, source: Any, config: Any, pages: int) -> None:
        self.source, self.config = source, config
        attention = source.self_attn
        self.qkv = torch.cat([getattr(attention, f"{part}_proj").weight for part in "qkv"])
        shape = (pages, PAGE, config.num_key_value_heads, attention.head_dim)
        self.keys, self.values = self.qkv.new_zeros(shape), self.qkv.new_zeros(shape)

    def attend(
        self,
        x: Tensor,
        cos: Tensor,
        sin: Tensor,
        slots: Tensor,
        pages: Pages,
        starts: Tensor | None,
    ) -> Tensor:
        """`starts` are the bounds of packed prompts. Without them, each sequence has one token."""
        weights, eps = self.source.self_attn, self.config.rms_norm_eps
        h = eaves.rms_norm(x, self.source.input_layernorm.weight, eps)
        q = h.new_empty(len(h), self.config.num_attention_heads, weights.head_dim)
        arguments = q, self.keys, self.values, eaves.linear(h, self.qkv), cos, sin, slots
        norms = {"query_norm": weights.q_norm.weight, "key_norm": weights.k_norm.weight, "eps": eps}
        if starts is None:
            eaves.rope_and_cache(*arguments, **norms)
            y, _ = eaves.cached_attention(
                q[:, None], self.keys, self.values, pages.lengths, pages.table
            )
        else:
            k, v = h.new_empty(2, len(h), *self.keys.shape[2:])
            eaves.rope_and_cache(*arguments, **norms, key=k, value=v)
            y, _ = eaves.flash_attention(
                q, k, v, is_causal=True, query_offsets=starts, key_offsets=starts
            )
        return eaves.fused_matmul(y.flatten(1), weights.o_proj.weight.T, addend=x)

    def mix(self, x: Tensor) -> Tensor:
        """Sorts the tokens by the experts they choose, so that each expert has one product."""
        config, mlp = self.config, self.source.mlp
        h = eaves.rms_norm(x, self.source.post_attention_layernorm.weight, config.rms_norm_eps)
        logits = eaves.linear(h, mlp.gate.weight)
        weights, ids = eaves.moe_topk(
            logits, config.num_experts_per_tok, renormalize=config.norm_topk_prob
        )
        rows, row_map, *_, ends = eaves.moe_permute(h, ids, len(mlp.gate.weight))
        rows = eaves.swiglu(eaves.grouped_mm(rows, mlp.experts.gate_up_proj.mT, ends))
        rows = eaves.grouped_mm(rows, mlp.experts.down_proj.mT, ends)
        return eaves.moe_unpermute(rows, row_map, weights, residual=x)


@torch.inference_mode()
def generate(model: Any, prompts: list[list[int]], pool: int = 32) -> Iterator[Tensor]:
    """Each step's `[sequences, vocabulary]` logits, greedily, until `pool` pages are full."""
    if not prompts or not all(prompts):
        raise ValueError("there must be a prompt, and each needs a token")
    body, config = model.model, model.config
    layers = [Layer(layer, config, pool) for layer in body.layers]
    pages = Pages(len(prompts), pool)

    def read(tokens: Tensor, counts: list[int], starts: Tensor | None) -> Tensor:
        positions, slots = pages.extend(counts)
        angles = positions[:, None, None] * body.rotary_emb.inv_freq.repeat(2)
        cos, sin = eaves.cos(angles), eaves.sin(angles)
        x = eaves.embedding(tokens, body.embed_tokens.weight)
        for layer in layers:
            x = layer.mix(layer.attend(x, cos, sin, slots, pages, starts))
        last = x if starts is None else x[starts[1:] - 1]
        last = eaves.rms_norm(last, body.norm.weight, config.rms_norm_eps)
        return eaves.linear(last, model.lm_head.weight)

    counts = [len(prompt) for prompt in prompts]
    packed = torch.tensor([token for prompt in prompts for token in prompt])
    logits = read(packed, counts, torch.tensor([0, *itertools.accumulate(counts)]))
    while True:
        yield logits
        logits = read(eaves.argmax(logits, -1), [1] * len(prompts), None)


def small_model(norm_topk_prob: bool = True) -> Any:
    config = Qwen3MoeConfig(
        vocab_size=256,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=48,
        norm_topk_prob=norm_topk_prob,
        initializer_range=0.15,  # Large enough for attention and routing to matter.
    )
    torch.manual_seed(0)
    return Qwen3MoeForCausalLM(config).eval()


@torch.inference_mode()
def stock_logits(model: Any, prompt: list[int], steps: int) -> Tensor:
    """What transformers gives at each greedy step of one prompt."""
    results = {"output_logits": True, "return_dict_in_generate": True}
    found = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=steps, **results)
    return torch.cat(found.logits)


def main() -> None:
    model, steps = small_model(), 10
    prompts = [torch.randint(256, (length,)).tolist() for length in (11, 1, 6)]
    logits = torch.stack([*itertools.islice(generate(model, prompts), steps)], 1)
    for prompt, ours in zip(prompts, logits, strict=True):
        stock = stock_logits(model, prompt, steps)
        print(f"A prompt of {len(prompt)}: the logits differ by {(ours - stock).abs().max():.1e}")
        print("  transformers:", stock.argmax(-1).tolist())
        print("  eaves:       ", ours.argmax(-1).tolist())


if __name__ == "__main__":
    main()
