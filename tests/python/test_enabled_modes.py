"""eaves.enabled() beside PyTorch's modes, threads and processes, and what it leaves to PyTorch."""

import contextlib
import threading

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.torch import override, policy
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.RMSNorm(32), nn.LayerNorm(32)
        self.mix, self.qkv = nn.Conv1d(32, 32, 3, padding=1), nn.Linear(32, 96)

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.dropout(F.gelu(self.mix(self.second(x).mT)), 0.5).mT.softmax(-1)


def step(mode=contextlib.nullcontext, call=lambda block, x: block(x)):
    torch.manual_seed(0)
    block, x = Block(), torch.randn(4, 9, 32)
    with mode():
        y = call(block, x)
    if y.requires_grad:
        (y * x).sum().backward()
    return [y, *(p.grad for p in block.parameters() if p.grad is not None)]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"mode": torch.inference_mode}, 1e-5),
        ({"mode": lambda: torch.autocast("cpu", torch.bfloat16)}, 0.05),
        ({"call": lambda block, x: checkpoint(block, x, use_reentrant=False)}, 1e-5),
        (
            {"call": lambda block, x: checkpoint(block, x.requires_grad_(), use_reentrant=True)},
            1e-5,
        ),
        ({"call": lambda block, x: torch.compile(block, backend="aot_eager")(x)}, 1e-5),
        ({"call": lambda block, x: torch.func.vmap(block, randomness="same")(x[None])[0]}, 1e-5),
    ],
    ids=["inference", "autocast", "checkpoint", "reentrant", "compile", "vmap"],
)
def test_modes(options, tolerance):
    stock = step(**options)
    with eaves.enabled(always=True) as log:
        ours = step(**options)
    assert {"aten::native_layer_norm", "aten::convolution", "aten::gelu"} <= set(log.served)
    for got, expected in zip(ours, stock, strict=True):
        assert got.dtype == expected.dtype
        assert (got - expected).norm() <= tolerance * expected.norm()


def test_other_threads_go_on_while_it_is_switched():
    x, stop, results = torch.randn(300, 300), threading.Event(), []
    expected = F.silu(x).sum(0)

    def work():
        while not stop.is_set():
            results.append(torch.allclose(F.silu(x).sum(0), expected, atol=1e-4))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(20):
            with eaves.enabled() as log:
                while not log.served["aten::silu"] and all(t.is_alive() for t in threads):
                    stop.wait(0.001)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert log.served["aten::silu"] and all(results)


class Sums(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        torch.set_num_threads(2)
        return torch.full((1 << 20,), float(i)).sum(), override._logs[0].served[
            "aten::fill_.Scalar"
        ]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_forked_workers():
    with eaves.enabled() as log:
        assert torch.ones(1 << 20).sum() == 1 << 20
        before = log.served["aten::fill_.Scalar"]
        loader = DataLoader(Sums(), 4, num_workers=2, multiprocessing_context="fork", timeout=60)
        ((sums, served),) = list(loader)
    assert sums.tolist() == [i << 20 for i in range(4)]
    assert served.tolist() == [before + i + 1 for i in range(4)]


def test_reasons():
    small, large, counts = torch.ones(4), torch.ones(256, 256), torch.ones(1 << 16).long()
    wide = large.double()
    with eaves.enabled() as log:
        small.exp(), large.exp(), wide @ wide, counts + counts
    assert log.served == {"aten::exp": 1}
    assert log.reasons == {
        ("aten::exp", "a small tensor"): 1,
        ("aten::mm", "PyTorch's library is as fast"): 1,
        ("aten::add.Tensor", "not a floating dtype"): 1,
    }
    assert log.passed == {name: count for (name, _), count in log.reasons.items()}


@pytest.mark.parametrize("native", [False, True])
def test_products_are_served_unless_pytorchs_are_tuned(native, monkeypatch):
    monkeypatch.setattr(policy, "_is_tuned", lambda *_: native)
    x = torch.ones(64, 64, dtype=torch.bfloat16)
    with eaves.enabled() as log:
        assert (x @ x)[0, 0] == 64
    assert (log.passed if native else log.served)["aten::mm"] == 1


def test_out_and_in_place_forms():
    x, out = torch.randn(3, 40), torch.zeros(40, 3).T
    with eaves.enabled(always=True) as log:
        assert torch.add(x, x, out=out) is out and torch.equal(out, 2 * x)
        assert torch.exp(x, out=torch.empty(0)).shape == x.shape
        values, indices = torch.sort(x, out=(out, torch.empty(3, 40, dtype=torch.int64)))
        assert torch.equal(values, x.gather(1, indices))
        out.pow_(2)
    assert (out._version, out.stride()) == (3, (1, 3))
    assert {"aten::add.out", "aten::sort.values_stable", "aten::pow_.Scalar"} <= set(log.served)
    assert log.reasons["aten::exp.out", "out has to be resized"] == 1


def test_attention_has_a_jvp():
    q, k, v = torch.randn(3, 2, 2, 70, 8, requires_grad=True)

    def attend(q):
        return F.scaled_dot_product_attention(q, k, v)

    def derivatives():
        y, dy = torch.func.jvp(attend, (q,), (v,))
        nested = torch.func.grad(lambda q: torch.func.jvp(attend, (q,), (v,))[1].square().sum())(q)
        return y, dy, nested, torch.autograd.grad((y * dy).sum(), (q, k, v))

    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = derivatives()
    with eaves.enabled():
        torch.testing.assert_close(derivatives(), expected)


def test_nested_tangents_of_layer_norm():
    x, along = torch.tensor([[1, 2, 4.0], [1, 0, 0]], dtype=torch.float64)

    def slope(x):
        return torch.func.jvp(lambda z: F.layer_norm(z, [3]), (x,), (along,))[1]

    with eaves.enabled():
        found = torch.func.jvp(slope, (x,), (along,))[1]
    assert found.tolist() == pytest.approx([0.196, -0.180, -0.016], abs=1e-3)


def test_a_jvp_skips_weights_and_has_a_gradient():
    torch.manual_seed(0)
    block, (x, v) = Block().double(), torch.randn(2, 4, 9, 32, dtype=torch.float64)

    def f(z):
        torch.manual_seed(0)
        return F.silu(block(z) @ v[0].T)

    slope = (f(x + 1e-6 * v) - f(x - 1e-6 * v)) / 2e-6
    with eaves.enabled() as log:
        torch.testing.assert_close(torch.func.jvp(f, (x,), (v,)), (f(x), slope))
        weights = [
            block.first.weight,
            block.qkv.weight,
            block.mix.weight,
        ]  # It moves them in place.
        assert gradcheck(lambda *_: torch.func.jvp(f, (x,), (v,))[1], weights, fast_mode=True)
    names = ("linear", "mm", "convolution", "layer_norm", "gelu", "silu", "_softmax")
    assert {f"aten::{name}" for name in names} <= set(log.served)


def test_a_backward_among_dual_tensors_keeps_their_tangents():
    def f(x):
        h = F.gelu(F.layer_norm(x, [4]))
        return F.scaled_dot_product_attention(h, h, h)

    x = torch.randn(1, 2, 3, 4, dtype=torch.float64, requires_grad=True)
    with eaves.enabled():
        assert gradgradcheck(
            f, x, check_fwd_over_rev=True, check_rev_over_rev=False, check_undefined_grad=False
        )


@pytest.mark.skipif(torch.version.cuda is None, reason="this PyTorch has no CUDA kernels")
def test_cuda_kernels_are_replaced_and_restored(monkeypatch):
    monkeypatch.setattr(override, "_device_keys", lambda: ["CPU", "CUDA"])
    monkeypatch.setattr(override, "_kernels", override._kernels.__wrapped__)
    monkeypatch.setattr(override, "_retired", [])
    before = torch._C._dispatch_dump("aten::exp")
    with eaves.enabled():
        assert "CUDA (inactive)" in torch._C._dispatch_dump("aten::exp")
    assert torch._C._dispatch_dump("aten::exp") == before


def test_export_keeps_a_batch_of_any_size():
    class Composites(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.cell = nn.LSTM(3, 5, batch_first=True), nn.LSTMCell(5, 5)

        def forward(self, x):
            y = F.rms_norm(self.cell(self.layer(x)[0][:, -1])[0], [5])
            return F.l1_loss(y, -y) + F.cross_entropy(y, y.argmax(1))

    model, x = Composites(), torch.randn(9, 2, 3)
    with eaves.enabled():
        sizes = [{0: torch.export.Dim("batch")}]
        program = torch.export.export(model, (x[:4].clone(),), dynamic_shapes=sizes)
        program = program.run_decompositions()
    torch.testing.assert_close(program.module()(x), model(x))
