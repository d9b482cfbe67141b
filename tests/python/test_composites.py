"""The fused operators, where their specs' samples do not reach."""

import math

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler
from support import assert_right

pytestmark = [pytest.mark.kernels, pytest.mark.portable]


@pytest.mark.parametrize(
    "text",
    [
        "swiglu_ffn(T[1100,24], T[2100,24], T[2100,24], T[40,2100])",
        "gelu_ffn(T[1100,24], T[2100,24], T[2100], T[40,2100], T[40])",
        "linear(T[1030,530], T[520,530], T[520])",
        "linear(T[7,4200], T[530,4200])",
        "linear(T[5,600], T[600,1100].permute(1,0))",
        "linear_attention(T[2,32,6144], T[2,32,6144], T[2,32,6144])",
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_several_blocks(text, dtype):
    case = Call(text).case(dtype, {})
    arguments = Sampler().arguments(SPECS[case.name], case)
    for direction in DIRECTIONS:
        assert_right(case, arguments, direction)


@pytest.mark.parametrize("tokens", [6, 32, 33, 200])
def test_a_query_of_zeros_gives_zero(tokens):
    q, k, v = torch.rand(3, 2, 32, tokens, dtype=torch.bfloat16)
    q[..., 1] = 0
    for attention in (eaves.linear_attention, eaves.quadratic_attention):
        y = attention(q, k, v)
        assert y.isfinite().all() and not y[..., 1].any() and y[..., 0].all()


def test_one_heads_nan_stays_in_it():
    for tokens in (5, 21, 150):
        q, k, v = torch.rand(3, 2, 32, tokens)
        q[0], k[0], v[0] = math.nan, math.nan, math.nan
        results = eaves.vjp(eaves.linear_attention, v, ["q", "k", "v"], q, k, v)
        assert all(y[1].isfinite().all() for y in (eaves.linear_attention(q, k, v), *results))


def test_masked_mse_hides_nan_and_counts_after_broadcasting():
    pred = torch.tensor([[1.0, 3], [math.nan, math.inf]], requires_grad=True)
    target, mask = torch.zeros(2, 2), torch.tensor([[True], [False]])
    loss = eaves.masked_mse_loss(pred, target, mask)
    assert loss == 5
    assert torch.autograd.grad(loss, pred)[0].tolist() == [[1, 3], [0, 0]]
    assert eaves.masked_mse_loss(pred, target, mask.float(), True).tolist() == [5, 0]
    assert eaves.masked_mse_loss(pred, target, mask & False) == 0
    assert eaves.masked_mse_loss(pred.bfloat16(), target, mask).dtype == torch.float32


def test_a_meanflow_step_through_a_transformer_block():
    torch.manual_seed(0)
    z, v = torch.randn(2, 3, 10, 32, dtype=torch.float64)
    t, mask = torch.rand(3, 1, dtype=torch.float64), torch.rand(3, 10, 1) > 0.3
    angles = torch.rand(10, 8, dtype=torch.float64).repeat(1, 2)
    shapes = [(96, 1), (48, 32), (48, 32), (32, 48)]
    weights = [(torch.randn(s, dtype=torch.float64) / 6).requires_grad_() for s in shapes]

    def gradients(f):
        def net(z, t):
            shift, scale, gate = F.linear(t, weights[0]).chunk(3, 1)
            h = f("ada_layer_norm")(z, scale, shift, 1e-6, weight=None, bias=None)
            h = f("rope")(h, angles.cos(), angles.sin(), False)
            h = f("linear_attention")(h.mT.exp(), h.mT.sigmoid(), h.mT, 1e-15).mT
            return f("gated_residual")(z, f("swiglu_ffn")(h, *weights[1:]), gate)

        u, du = torch.func.jvp(net, (z, t), (v, torch.ones_like(t)))
        error = f("masked_mse_loss")(u, (v - t[..., None] * du).detach(), mask, True)
        return du, *torch.autograd.grad((error / (error + 1e-3).detach()).mean(), weights)

    torch.testing.assert_close(
        gradients(lambda name: getattr(eaves, name)), gradients(lambda name: SPECS[name].reference)
    )
