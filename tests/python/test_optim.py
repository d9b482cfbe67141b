"""The optimiser steps, and eaves.optim.AdamW."""

import copy
import io
import pickle

import eaves
import numpy as np
import pytest
import torch
from eaves.spec import SPECS

pytestmark = pytest.mark.portable


def parameters(dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(s).to(dtype).requires_grad_() for s in ((5, 70), (0,), (), (3000,))]


def train(optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        for i, p in enumerate(p for group in optimizer.param_groups for p in group["params"]):
            # One parameter misses a step, so the counts differ.
            p.grad = None if (step, i) == (1, 0) else torch.randn(p.shape).bfloat16().to(p.dtype)
        optimizer.step()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.cpu_only
def test_one_step_by_hand():
    p, m, v = np.ones(40, np.float32), *np.zeros((2, 40), np.float32)
    assert eaves.adamw_step([p], [p.copy()], [m], [v], 1, 0.1, weight_decay=0.1) is None
    assert p == pytest.approx(0.89)


@pytest.mark.cpu_only
def test_elements_pair_by_index_not_by_address():
    grad = torch.tensor([[1.0, 1], [-1, -1]]).T
    for step in (
        lambda p: eaves.optim.AdamW([p], lr=1).step(),
        lambda p: torch.optim.AdamW([p], lr=1, fused=True).step(),
    ):
        p = torch.zeros(2, 2, requires_grad=True)
        p.grad = grad
        with eaves.enabled():
            step(p)
        torch.testing.assert_close(p.detach(), -grad)


def test_256_tensors_in_one_call(threads):
    threads(3)
    ours = [torch.randn(i * 37 % 3000) for i in range(256)]
    theirs = [p.clone() for p in ours]
    for params, kind in ((ours, eaves.optim.AdamW), (theirs, torch.optim.AdamW)):
        train(kind(params), [0, 2])
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "maximize": True, "betas": (0.5, 0.6)}])
@pytest.mark.parametrize("eaves_first", [False, True])
def test_state_dicts_are_interchangeable(options, eaves_first):
    kinds = [torch.optim.AdamW, eaves.optim.AdamW][:: -1 if eaves_first else 1]
    expected, params = parameters(), parameters()
    train(torch.optim.AdamW(expected, lr=0.1, **options), range(6))
    first, second = kinds[0](params, lr=0.1, **options), kinds[1](params)
    train(first, range(3))
    second.load_state_dict(through_a_file(first.state_dict()))
    train(second, range(3, 6))
    torch.testing.assert_close(params, expected)
    assert first.state_dict()["param_groups"] == second.state_dict()["param_groups"]


@pytest.mark.filterwarnings("error::FutureWarning:eaves")
def test_master_weights_keep_small_updates_across_a_checkpoint():
    params = parameters(torch.bfloat16)
    wide = [p.detach().float() for p in params]
    train(eaves.optim.AdamW(wide, lr=1e-4), range(8))
    first = eaves.optim.AdamW(params, lr=1e-4, master_weights=True)
    train(first, range(4))
    second = eaves.optim.AdamW(params, master_weights=True)
    second.load_state_dict(through_a_file(first.state_dict()))
    train(second, range(4, 8))
    for p, expected in zip(params, wide, strict=True):
        assert torch.equal(second.state[p]["master"], expected)
        assert torch.equal(p, expected.bfloat16())

    with torch.no_grad():
        params[0].fill_(5)
    train(second, [9])
    assert (params[0] == 5).all()


def test_schedulers_closures_copies_and_scaling():
    p, q = parameters()[0], parameters()[0]
    ours, theirs = eaves.optim.AdamW([p], eps=1), torch.optim.AdamW([q], eps=1)
    for optimizer in (ours, theirs):
        torch.optim.lr_scheduler.ConstantLR(optimizer, 0.25)
    assert ours.step(lambda: p.square().sum().backward() or 7, grad_scale=0.5) == 7
    theirs.step(lambda: (q.square().sum() / 2).backward())
    torch.testing.assert_close(p, q)
    plain = eaves.optim.AdamW([p.bfloat16().detach()], master_weights=True)
    for twin in (copy.deepcopy(plain), pickle.loads(pickle.dumps(plain))):
        train(twin, [0, 2])
        assert "master" in next(iter(twin.state.values()))


def test_a_bad_list_changes_nothing():
    p, g, m, v = ([torch.ones(4), torch.ones(4)] for _ in range(4))
    for message, lists in {
        "grads: expected 2 tensors, like params, got 1": (p, g[:1], m, v),
        "grads: expected shape [4] (the parameter's), got [3]": (p, [g[0], g[1][1:]], m, v),
        "exp_avg_sqs: expected float32, got bfloat16": (p, g, m, [v[0], v[1].bfloat16()]),
        "expected memory apart from the other arguments": ([p[0], p[0]], g, m, v),
        "a partial overlap": (p, g, m, m),
    }.items():
        with pytest.raises((ValueError, TypeError)) as raised:
            eaves.adamw_step(*lists, 1)
        assert message in str(raised.value)
    with pytest.raises(ValueError, match="step: expected 1 or more"):
        eaves.adamw_step(p, g, m, v, 0)
    assert all((x == 1).all() for x in p + m + v)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Adam", {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        ("SGD", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
        ("Adagrad", {"lr_decay": 0.5, "weight_decay": 0.1}),
    ],
)
def test_fused_optimisers_are_served(kind, options):
    ours, theirs = parameters(), parameters()
    train(getattr(torch.optim, kind)(theirs, lr=0.1, **options), [0, 2, 3])
    with eaves.enabled(always=True) as log:
        train(getattr(torch.optim, kind)(ours, lr=0.1, fused=True, **options), [0, 2, 3])
    assert log.served[f"aten::_fused_{kind.lower()}_"] >= 2
    torch.testing.assert_close(ours, theirs)


def test_beta_powers_stand_for_the_step():
    first, second = ([[torch.linspace(1, 2, 40)] for _ in range(4)] for _ in range(2))
    eaves.adamw_step(*first, 5, 0.1, 0.5, 0.75)
    eaves.adamw_step(*second, 1, 0.1, 0.5, 0.75, beta1_power=0.5**5, beta2_power=0.75**5)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_amsgrad_and_an_average_together():
    p, g, m, v, peak, ema = ([torch.full((40,), x)] for x in (1.0, 1.0, 0.0, 0.0, 4.0, 3.0))
    options = {"bias_correction": "none", "max_exp_avg_sqs": peak, "emas": ema, "ema_decay": 0.75}
    eaves.adam_step(p, g, m, v, 1, 1.0, 0.5, 0.5, 0.0, **options)
    assert [x[0].unique().item() for x in (p, m, v, peak, ema)] == [0.75, 0.5, 0.5, 4, 2.4375]


@pytest.mark.parametrize("lr_power", [-0.5, -0.75, 0.0])
def test_ftrl_with_empty_and_with_large_accumulators(lr_power):
    """A difference of float32 powers would lose the last rise altogether."""
    given = torch.tensor([[0, 1, -1e4], [0, 2, 1e-2], [0, 0, 1e4], [0, 0, 0]]).repeat(1, 9)
    ours, exact = given.clone(), given.double()
    eaves.ftrl_step(*([x] for x in ours), 0.5, lr_power=lr_power)
    SPECS["ftrl_step"].reference(*([x] for x in exact), 0.5, 0, 0, lr_power, grad_scale=1)
    torch.testing.assert_close(ours.double(), exact, rtol=1e-5, atol=0)


def quantised_state():
    codes = [[torch.zeros(5, dtype=torch.uint8)] for _ in range(2)]
    scales = [[torch.zeros(3)] for _ in range(2)]
    return [*codes, *scales, torch.arange(-128, 128) / 128, torch.arange(256) / 255]


def test_quantised_moments_by_hand():
    p, state = torch.zeros(5), quantised_state()
    grad = torch.tensor([-4, 2, 0, 0, torch.nan])
    eaves.adamw_quant_step([p], [grad], *state, 1, 0.1, 0.5, 0.75, block_size=2)
    assert p[:4].tolist() == pytest.approx([0.1, -0.1, 0, 0])
    assert [x[0][:4].tolist() for x in state[:2]] == [[0, 192, 128, 128], [255, 64, 0, 0]]
    expected = [[torch.tensor([top, 0, torch.nan])] for top in (2, 4)]
    torch.testing.assert_close(state[2:4], expected, equal_nan=True)


@pytest.mark.cpu_only
def test_bad_steps_change_nothing():
    p, g, m, v = ([torch.ones(5)] for _ in range(4))
    state = quantised_state()
    counts = [torch.tensor([3, 8]) for _ in range(5)]
    for message, step in {
        "momentum_buffers: expected 1 tensors": lambda: eaves.sgd_step(p, g, momentum=0.9),
        "dampening: expected zero": lambda: eaves.sgd_step(p, g, m, 0.1, 0.9, 0.1, nesterov=True),
        "state_sums: expected float32": lambda: eaves.adagrad_step(p, g, [m[0].half()]),
        "lr_power: expected zero or less": lambda: eaves.ftrl_step(p, g, m, v, lr_power=0.5),
        "bias_correction": lambda: eaves.adam_step(p, g, m, v, 1, bias_correction="both"),
        "beta2_power": lambda: eaves.adamw_step(p, g, m, v, 1, beta2_power=1.0),
        "exp_avg_scales: expected shape [1]": lambda: eaves.adamw_quant_step(p, g, *state, 1),
        "exp_avg_sq_table: expected values in rising order": lambda: eaves.adamw_quant_step(
            p, g, *state[:5], -state[5], 1, block_size=2
        ),
        "seq_lens: expected values from 0 to 7": lambda: eaves.advance_step(
            *counts, torch.zeros(2, 2).int(), 4
        ),
    }.items():
        with pytest.raises((ValueError, TypeError, IndexError)) as raised:
            step()
        assert message in str(raised.value)
    assert all((x == 1).all() for x in p + m + v) and not any(x[0].any() for x in state[:4])
    assert all(x.tolist() == [3, 8] for x in counts)
