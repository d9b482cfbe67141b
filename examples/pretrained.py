"""Runs a language model and two image classifiers from Hugging Face, with and without eaves.

pip install transformers && python examples/pretrained.py
"""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

import eaves
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageClassification, AutoTokenizer

LANGUAGE = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION = "google/vit-base-patch16-224"
RESNET = "microsoft/resnet-50"
PROMPT = "The eaves of a house are"


@contextlib.contextmanager
def on_eaves(model: Any, always: bool = False) -> Iterator[tuple[eaves.Patch, eaves.Log]]:
    with eaves.patch(model) as patch, eaves.enabled(always=always) as log:
        yield patch, log


@torch.inference_mode()
def continuation(model: Any, prompt: torch.Tensor, tokens: int = 20) -> Any:
    """Greedy, a token at a time."""
    mask = torch.ones_like(prompt)
    counts = {"max_new_tokens": tokens, "min_new_tokens": tokens}
    return model.generate(prompt, attention_mask=mask, do_sample=False, **counts)[0]


def pictures(count: int) -> torch.Tensor:
    """Coloured stripes."""
    rates = 60 * torch.rand(2, count, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    grid = torch.linspace(0, 1, 224)
    return torch.sin(rates[0] * grid + rates[1] * grid[:, None])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--language", default=LANGUAGE, help="a name on the hub, or a folder")
    parser.add_argument("--vision", nargs="+", default=[VISION, RESNET])
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.language)
    model = AutoModelForCausalLM.from_pretrained(arguments.language, dtype=torch.float32)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    print("PyTorch:", repr(tokenizer.decode(continuation(model, prompt))))
    with on_eaves(model) as (patch, _):
        print("eaves:  ", repr(tokenizer.decode(continuation(model, prompt))))
    print(patch)

    for name in arguments.vision:
        model = AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32)
        stock = model(pictures(2)).logits
        with on_eaves(model) as (_, log):
            ours = model(pictures(2)).logits
        print(
            f"{name}: logits differ by {(ours - stock).abs().max():.1e}; served: {dict(log.served)}"
        )


if __name__ == "__main__":
    main()
