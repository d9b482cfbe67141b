"""Whole models give what they give without eaves."""

import gc
import itertools

import pytest
import torch
from eaves.torch.policy import _is_tuned
from world_model import Size, Trainer


def losses(mode, dtype):
    trainer = Trainer(mode, dtype, Size(batch=4, side=32, width=128, depth=2))
    with trainer.context() as log:
        return torch.tensor([trainer.step() for _ in range(8)]), log


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)], ids=str
)
def test_the_world_models_loss_follows_pytorchs(dtype, tolerance):
    stock, _ = losses("stock", torch.float32)
    assert stock[-1] < 0.9 * stock[0]
    for mode in ("enabled", "fused"):
        ours, log = losses(mode, dtype)
        torch.testing.assert_close(ours, stock, rtol=tolerance, atol=0)
        assert log.served


@pytest.mark.parametrize("mode", ["enabled", "fused"])
def test_a_step_leaves_no_tensor_to_the_garbage_collector(mode):
    trainer = Trainer(mode, torch.float32, Size(batch=2, side=16, width=64, depth=1))
    with trainer.context():
        trainer.step()
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            trainer.step()
            gc.collect()
            assert not sum(type(x) is torch.Tensor for x in gc.garbage)
        finally:
            gc.set_debug(0)
            gc.garbage.clear()


@pytest.mark.parametrize("norm_topk_prob", [False, True])
def test_the_paged_mixture_of_experts_follows_transformers(norm_topk_prob):
    import moe_decoder

    model, steps = moe_decoder.small_model(norm_topk_prob), 7
    for name, weight in model.named_parameters():
        if "norm" in name:  # They all start as ones, which would hide a swap.
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    prompts = [torch.randint(256, (length,)).tolist() for length in (11, 1, 4, 6)]
    stock = torch.stack([moe_decoder.stock_logits(model, prompt, steps) for prompt in prompts], 1)
    generated = moe_decoder.generate(model, prompts, pool=13)
    ours = torch.stack([*itertools.islice(generated, steps)])
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=1e-4)
    assert torch.equal(ours.argmax(-1), stock.argmax(-1))
    with pytest.raises(MemoryError, match="0 are free"):
        next(generated)


@pytest.mark.long
@pytest.mark.parametrize("always", [False, True])
@torch.inference_mode()
def test_a_pretrained_language_model(always):
    import pretrained

    model = pretrained.AutoModelForCausalLM.from_pretrained(
        pretrained.LANGUAGE, dtype=torch.float32
    )
    tokenizer = pretrained.AutoTokenizer.from_pretrained(pretrained.LANGUAGE)
    prompt = tokenizer(pretrained.PROMPT, return_tensors="pt").input_ids
    tokens = pretrained.continuation(model, prompt)
    logits = model(tokens[None]).logits
    with pretrained.on_eaves(model, always) as (patch, log):
        assert torch.equal(pretrained.continuation(model, prompt), tokens)
        torch.testing.assert_close(model(tokens[None]).logits, logits, rtol=1e-4, atol=1e-3)
    assert set(patch.swapped.values()) == {"rms_norm", "swiglu", "rope"} and not patch.skipped
    assert bool(log.served["aten::mm"]) == (always or not _is_tuned(torch.float32, on_blas=True))


def classify(name, count, dtype, always):
    """A pretrained model's logits on eaves and without it, and the log."""
    import pretrained

    model = pretrained.AutoModelForImageClassification.from_pretrained(
        getattr(pretrained, name), dtype=torch.float32
    )
    logits = model(pretrained.pictures(count)).logits
    with pretrained.on_eaves(model.to(dtype), always) as (_, log):
        return model(pretrained.pictures(count).to(dtype)).logits.float(), logits, log


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.2)], ids=str
)
@torch.inference_mode()
def test_a_pretrained_vision_transformer(dtype, tolerance):
    ours, logits, log = classify("VISION", 1, dtype, always=True)
    torch.testing.assert_close(ours, logits, rtol=0, atol=tolerance)
    assert {"aten::convolution", "aten::addmm", "aten::gelu", "aten::native_layer_norm"} <= set(
        log.served
    )


@pytest.mark.long
@pytest.mark.parametrize("always", [False, True])
@torch.inference_mode()
def test_a_pretrained_resnet(always):
    ours, logits, log = classify("RESNET", 4, torch.float32, always)
    assert torch.equal(ours.topk(5).indices, logits.topk(5).indices)
    torch.testing.assert_close(ours, logits, rtol=0, atol=1e-3)
    assert log.served["aten::max_pool2d"] and bool(log.passed["aten::convolution"]) != always
