"""LSTMs, beside PyTorch's module."""

import eaves
import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

pytestmark = pytest.mark.portable


def sample():
    torch.manual_seed(0)
    module = torch.nn.LSTM(3, 5, 2, bidirectional=True).double()
    return (
        module,
        torch.randn(6, 4, 3, dtype=torch.float64),
        {"num_layers": 2, "bidirectional": True},
    )


def test_lengths_are_pytorchs_packed_sequences():
    (module, x, options), lengths = sample(), [2, 6, 1, 6]
    params = list(module.parameters())
    packed, (h, c) = module(pack_padded_sequence(x, lengths, enforce_sorted=False))
    x[3:, 0] = torch.nan  # Padding is never read.
    both = (
        eaves.lstm(x, [], params, lengths=lengths, **options),
        (pad_packed_sequence(packed)[0], h, c),
    )
    assert_close(*both)
    assert_close(*(torch.autograd.grad(sum(y.square().sum() for y in ys), params) for ys in both))


def test_an_empty_sequence_keeps_its_state():
    module, x, options = sample()
    state = list(torch.randn(2, 4, 4, 5, dtype=torch.float64))
    y, h, c = eaves.lstm(x, state, list(module.parameters()), lengths=[0, 3, 0, 0], **options)
    assert (
        not y[:, 0].any()
        and torch.equal(h[:, 0], state[0][:, 0])
        and torch.equal(c[:, 2], state[1][:, 2])
    )


def test_the_gates_give_the_same_gradients():
    module, x, options = sample()
    given = x, [], [p.detach() for p in module.parameters()]
    y, _, _, gates = eaves.lstm(*given, return_gates=True, **options)
    found = (
        eaves.vjp(eaves.lstm, (y, None, None), ["x", "params"], *given, gates=known, **options)
        for known in (gates, None)
    )
    assert_close(*found, rtol=0, atol=0)


def test_saturated_gates_have_finite_gradients():
    gates, c = torch.tensor([[200.0, -200, 200, 200]]).repeat_interleave(17, 1), torch.ones(1, 17)
    assert_close(eaves.fused_lstm_cell(gates, c), (c.tanh(), c))
    assert not any(
        y.any() for y in eaves.vjp(eaves.fused_lstm_cell, (c, c), ["gates", "c"], gates, c)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_layers": 1}, "params: expected 4 for each direction of each layer, got 16"),
        ({"lengths": [1, 2, 7, 1]}, "lengths: expected 0 to 6, got 7"),
        ({"batch_sizes": [4, 4]}, "x: expected two axes"),
        ({"dropout": 0.5, "train": True}, "dropout: expected 0 in training"),
        ({"gates": torch.ones(4, 24, 4, dtype=torch.float64)}, "gates: expected"),
    ],
)
def test_bad_arguments(changes, message):
    module, x, options = sample()
    with pytest.raises(ValueError, match=f"lstm: {message}"):
        eaves.lstm(x, [], list(module.parameters()), **options | changes)


@pytest.mark.parametrize("options", [{"lengths": [2, 0, 1, 5]}, {"batch_sizes": [4, 3, 3, 1]}])
def test_second_derivatives_of_every_result(options):
    module, x, layers = sample()
    x = x.flatten(0, 1)[:11] if "batch_sizes" in options else x
    h, c = torch.randn(2, 4, 4, 5, dtype=torch.float64)
    inputs = [y.detach().requires_grad_() for y in (x, h, c, *module.parameters())]
    moves = list(map(torch.randn_like, inputs))

    def gradients(step):
        x, h, c, *params = moved = [y + step * m for y, m in zip(inputs, moves, strict=True)]
        found = eaves.lstm(x, [h, c], params, return_gates=True, **layers, **options)
        return torch.autograd.grad(sum(y.sin().sum() for y in found), moved, create_graph=True)

    slopes = [(a - b) / 2e-6 for a, b in zip(gradients(1e-6), gradients(-1e-6), strict=True)]
    assert_close(torch.autograd.grad(gradients(0), inputs, moves), slopes, atol=1e-6, rtol=1e-6)
