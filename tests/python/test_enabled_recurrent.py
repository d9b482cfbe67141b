"""PyTorch's LSTM modules under eaves.enabled()."""

import contextlib
import copy

import eaves
import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

OPTIONS = [
    {},
    {"bias": False, "batch_first": True},
    {"num_layers": 2, "bidirectional": True},
    {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.4},
]


def packed(x, batch_first=False):
    lengths = [2, 4, 1, 4, 3, 3][: x.shape[not batch_first]]
    return pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False)


def results(module, x, wrap=lambda x: x):
    """Under one seed: the outputs, the gradients, and the gradients of a penalty on those."""
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    y, state = module(wrap(x))
    state = state if isinstance(state, tuple) else [state]
    outputs, leaves = [y.data if isinstance(y, PackedSequence) else y, *state], [x]
    leaves += module.parameters()
    loss = sum(z.sin().sum() for z in outputs)
    first = torch.autograd.grad(loss, leaves, create_graph=True)
    second = torch.autograd.grad(first[0].square().sum(), leaves)
    return [*outputs, *first, *second]


def assert_served(name, module, x, wrap=lambda x: x):
    stock = results(module, x, wrap)
    with eaves.enabled(always=True) as log:
        ours = results(module, x, wrap)
    assert (log.served[name], log.passed[name]) == (1, 0)
    assert_close(ours, stock)
    assert [y.stride() for y in ours[:3]] == [y.stride() for y in stock[:3]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_layers_are_served_with_pytorchs_results(options, dtype):
    torch.manual_seed(0)
    module, x = nn.LSTM(3, 5, **options, dtype=dtype), torch.randn(4, 6, 3, dtype=dtype)
    assert_served("aten::lstm.input", module, x)
    assert_served("aten::lstm.input", module, x[0])
    assert_served("aten::lstm.data", module, x, lambda x: packed(x, module.batch_first))


@pytest.mark.parametrize("bias", [True, False])
def test_a_cell_is_served(bias):
    torch.manual_seed(0)
    cell, state = nn.LSTMCell(3, 5, bias).double(), torch.randn(2, 4, 5).double().unbind()
    cell.forward = lambda x, forward=cell.forward: forward(x, state)
    assert_served("aten::lstm_cell", cell, torch.randn(4, 3).double())


def test_bfloat16_is_no_looser_than_pytorch():
    torch.manual_seed(0)
    module, x = nn.LSTM(8, 16, 2).bfloat16(), torch.randn(30, 4, 8).bfloat16()
    exact, stock = copy.deepcopy(module).double()(x.double())[0], module(x)[0]
    with eaves.enabled(always=True):
        ours = module(x)[0]
    assert ours.dtype == torch.bfloat16 and (ours - exact).norm() <= (stock - exact).norm()


def test_a_result_may_be_changed_in_place_or_found_again():
    torch.manual_seed(0)
    module, x = nn.LSTM(3, 5).double(), torch.randn(4, 6, 3).double().requires_grad_()
    expected = torch.autograd.grad(module(x)[0].relu().sum(), x)
    with eaves.enabled(always=True):
        assert_close(torch.autograd.grad(module(x)[0].relu_().sum(), x), expected)
        y = checkpoint(lambda x: module(x)[0].relu(), x, use_reentrant=False)
        assert_close(torch.autograd.grad(y.sum(), x), expected)


@pytest.mark.parametrize(
    "program",
    [
        lambda m, x: torch.func.grad(lambda x: m(x)[0].sum())(x),
        lambda m, x: torch.func.jvp(lambda x: m(x)[0], (x,), (x,))[1],
        lambda m, x: make_fx(m)(x)(-x)[0],
        lambda m, x: nn.LSTM(3, 5, proj_size=2).double()(x)[0],
        lambda m, x: m(x[:, :0])[0],
    ],
    ids=["grad", "jvp", "trace", "projections", "empty"],
)
@pytest.mark.filterwarnings("ignore")
def test_the_rest_is_left_to_pytorch(program):
    def run():
        torch.manual_seed(0)
        return program(nn.LSTM(3, 5).double(), torch.randn(4, 6, 3).double())

    stock = run()
    with eaves.enabled(always=True) as log:
        assert_close(run(), stock)
    assert log.passed["aten::lstm.input"] > 0


def test_autocast_keeps_pytorchs_dtypes():
    cell, x = nn.LSTMCell(3, 5), torch.ones(4, 3)
    dtypes = []
    for block in (contextlib.nullcontext(), eaves.enabled(always=True)):
        with block as log, torch.autocast("cpu"):
            dtypes.append([y.dtype for y in cell(x)])
    assert dtypes[0] == dtypes[1]
    assert log.reasons["aten::lstm_cell", "autocast chooses each part's dtype"] == 1


def test_errors_are_pytorchs():
    x, state = torch.ones(4, 6, 3).double(), [torch.ones(1, 6, 5).double()] * 2
    params = list(nn.LSTM(3, 5).double().parameters())
    narrow = [p.float() for p in params]
    cases = (state[:1], params), (state, params[:3]), (state, params[::-1]), (state, narrow)
    with eaves.enabled(always=True) as log:
        for hx, weights in cases:
            with pytest.raises((RuntimeError, IndexError), match=r"^(?!lstm: )"):
                torch.lstm(x, hx, weights, True, 1, 0.0, False, False, False)
    assert log.passed["aten::lstm.input"] == 4
    assert log.reasons["aten::lstm.input", "mixed dtypes"] == 1


def test_float32_is_served_only_where_pytorch_goes_step_by_step():
    module, x = nn.LSTM(128, 128), torch.ones(16, 16, 128)
    with eaves.enabled() as log:
        module(x)
        module(pack_padded_sequence(x, [16] * 16))
        module(pack_padded_sequence(x, [16] * 8 + [8] * 8))
        module(x[:1, :1])
    assert log.served["aten::lstm.data"] == log.passed["aten::lstm.data"] == 1
    assert log.reasons["aten::lstm.input", "a small tensor"] == 1
    assert log.passed["aten::lstm.input"] == 2
