"""eaves.nn and eaves.patch, beside the modules of PyTorch, transformers and diffusers."""

import copy
import importlib
import pickle

import eaves
import pytest
import torch
from torch import nn

pytestmark = [pytest.mark.xdist_group("modules"), pytest.mark.filterwarnings("ignore")]

TEXT = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}


def named(path):
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def shaken(model):
    """Fresh norms and modulations hold ones and zeros, which hide mistakes."""
    with torch.no_grad():
        for p in model.parameters():
            p.add_(torch.randn_like(p) * 0.1)
    return model.eval()


def language(name, config, **options):
    model = named(f"transformers.{name}ForCausalLM")(
        named(f"transformers.{config}Config")(**TEXT, **options)
    )
    return model, lambda m: m(torch.arange(14).view(2, 7), use_cache=False).logits


def autoencoder():
    blocks = ("ResBlock", "EfficientViTBlock")
    both = {"block_types": blocks, "block_out_channels": (8, 16), "layers_per_block": (1, 1)}
    both["qkv_multiscales"] = ((), (3,))
    options = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in both.items()}
    model = named("diffusers.AutoencoderDC")(latent_channels=4, attention_head_dim=8, **options)
    large, small = torch.randn(2, 3, 8, 8), torch.randn(2, 3, 4, 4)
    return model, lambda m: torch.cat([m(x.to(m.dtype)).sample.flatten() for x in (large, small)])


def diffusion_transformer():
    model = named("diffusers.DiTTransformer2DModel")(2, 8, num_layers=2, sample_size=8)
    x, labels = torch.randn(2, 4, 8, 8), torch.tensor([3, 7])
    return model, lambda m: m(x.to(m.dtype), labels, labels).sample


DELTA = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
DELTA |= {"linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
MODELS = {
    "Llama": (lambda: language("Llama", "Llama"), "rms_norm swiglu rope"),
    "Qwen3": (lambda: language("Qwen3", "Qwen3"), "rms_norm swiglu rope"),
    "Qwen3.5": (
        lambda: language("Qwen3_5", "Qwen3_5Text", **DELTA),
        "rms_norm rms_norm_gated swiglu rope",
    ),
    "DC-AE": (autoencoder, "rms_norm linear_attention"),
    "DiT": (diffusion_transformer, "ada_layer_norm gelu"),
}


def build(name):
    torch.manual_seed(0)
    model, run = MODELS[name][0]()
    return shaken(model), run


def results(model, run):
    y = run(model)
    gradients = torch.autograd.grad(
        y.square().sum(), list(model.parameters()), materialize_grads=True
    )
    return y, torch.cat([g.flatten() for g in gradients])


def assert_near(ours, theirs, tolerance):
    for got, expected in zip(ours, theirs, strict=True):
        assert (
            got.dtype == expected.dtype and (got - expected).norm() <= tolerance * expected.norm()
        )


@pytest.mark.parametrize("name", MODELS)
def test_patch(name):
    model, run = build(name)
    stock, state, seed = (
        results(model, run),
        copy.deepcopy(model.state_dict()),
        torch.get_rng_state(),
    )
    with eaves.patch(model) as patch:
        assert set(patch.swapped.values()) == set(MODELS[name][1].split()) and not patch.skipped
        assert torch.equal(torch.get_rng_state(), seed)
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        ours = results(model, run)
        assert_near(ours, stock, 1e-4)
        assert not torch.equal(ours[0], stock[0])
    torch.testing.assert_close(results(model, run), stock, rtol=0, atol=0)

    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        stock = run(model)
        with eaves.patch(model):
            assert_near([run(model)], [stock], 0.05)
    with torch.no_grad():
        stock = run(model.bfloat16())
        assert not eaves.patch(model).skipped
        assert_near([run(model)], [stock], 0.05)


def test_a_patched_model_is_copied_saved_and_compiled():
    model, run = build("Llama")
    patch = eaves.patch(model)
    assert str(patch).splitlines() == ["2 x rope", "2 x swiglu", "5 x rms_norm"]
    expected = run(model)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(run(compiled), expected)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    shaken(model)
    assert all(torch.equal(run(twin), expected) for twin in twins)
    assert "forward has been replaced" in str(eaves.patch(model))


def test_what_disagrees_is_left_alone():
    model, run = build("Llama")
    model.model.layers[0].mlp.act_fn = nn.ReLU()
    stock = run(model)
    patch = eaves.patch(model)
    assert patch.skipped == {"model.layers.0.mlp": "the results differ"}
    torch.testing.assert_close(run(model), stock)
    assert "no weights" in str(eaves.patch(build("Qwen3")[0].to("meta")))
    assert str(eaves.patch(nn.Linear(2, 2))) == "no known modules"
    with pytest.raises(TypeError, match="patch: model: expected"):
        eaves.patch(run)


def test_weights_that_start_as_zeros_do_not_hide_a_wrong_formula():
    module = named("diffusers.models.normalization.AdaLayerNormContinuous")(
        8, 8, elementwise_affine=True
    )
    assert eaves.patch(module).skipped == {"": "the results differ"}
    assert module.norm.weight.eq(1).all() and module.training


def llama(name):
    return named(f"transformers.models.llama.modeling_llama.Llama{name}")(
        named("transformers.LlamaConfig")(**TEXT)
    )


def gelu_block():
    config = named("transformers.CLIPTextConfig")(**TEXT, hidden_act="gelu_pytorch_tanh")
    return named("transformers.models.clip.modeling_clip.CLIPMLP")(config)


@pytest.mark.parametrize(
    ("ours", "theirs", "count"),
    [
        (lambda: eaves.nn.RMSNorm(32), lambda: nn.RMSNorm(32), 1),
        (lambda: eaves.nn.RMSNorm([5, 32], 0.1), lambda: nn.RMSNorm([5, 32], 0.1), 1),
        (
            lambda: eaves.nn.GatedRMSNorm(32),
            lambda: named("transformers.models.qwen3_5.modeling_qwen3_5.Qwen3_5RMSNormGated")(32),
            2,
        ),
        (lambda: eaves.nn.SwiGLUFeedForward(32, 48), lambda: llama("MLP"), 1),
        (lambda: eaves.nn.SwiGLUFeedForward(32, 48, recompute=True), lambda: llama("MLP"), 1),
        (lambda: eaves.nn.GELUFeedForward(32, 48), gelu_block, 1),
        (lambda: eaves.nn.GELUFeedForward(32, 48, recompute=True), gelu_block, 1),
    ],
)
def test_modules_load_the_usual_state(ours, theirs, count):
    ours, theirs, inputs = ours(), shaken(theirs()), torch.randn(count, 2, 5, 32)
    ours.load_state_dict(theirs.state_dict())
    assert_near(*(results(m, lambda m: m(*inputs)) for m in (ours, theirs)), 1e-5)


def test_ada_layer_norm():
    theirs = shaken(named("diffusers.models.normalization.AdaLayerNormZero")(32))
    ours, x, condition = (
        eaves.nn.AdaLayerNorm(32, parts=6),
        torch.randn(2, 5, 32),
        torch.randn(2, 32),
    )
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x, condition), theirs(x, emb=condition))
    assert eaves.nn.AdaLayerNorm(32, 7)(x, torch.randn(2, 5, 7)).shape == x.shape


def test_rotary_embedding():
    x, positions = torch.randn(2, 4, 5, 16), torch.arange(10).view(2, 5) * 3
    rotate = named("transformers.models.llama.modeling_llama.apply_rotary_pos_emb")
    expected = rotate(x, x, *llama("RotaryEmbedding")(x, positions))[0]
    torch.testing.assert_close(eaves.nn.RotaryEmbedding(16)(x, positions[:, None]), expected)

    angles = torch.arange(5)[:, None] * 100.0 ** (-torch.arange(4) / 4)
    pairs = torch.view_as_complex(x[..., :8].unflatten(-1, (4, 2))) * torch.exp(1j * angles)
    expected = torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., 8:]], -1)
    torch.testing.assert_close(eaves.nn.RotaryEmbedding(8, 100, True)(x), expected)
