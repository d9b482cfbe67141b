"""What the losses' specs cannot show: known values, masks, bad input, and their ATen forms."""

import math
import random

import eaves
import pytest
import torch
import torch.nn.functional as F
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.samples import Sampler
from support import LAYOUTS, assert_right, relaid

pytestmark = pytest.mark.portable


def gradient(loss, x, *arguments, **options):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(loss(x, *arguments, **options).sum(), x)[0]


@pytest.mark.parametrize(
    "text",
    [
        "T[A,B], int64[A], T[B], ignore_index=2, reduction='none', label_smoothing=0.3",
        "T[2,B,A], int64[2,A], T[B], ignore_index=1",
        "T[A,B], T[A,B], T[B], label_smoothing=0.1",
        "T[2,B,A], T[2,B,A], reduction='none'",
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_cross_entropy_along_the_logits_alone(text, dtype):
    """The spec's runs also vary weights and targets, which takes them past the fused kernels."""
    chooser = random.Random(0)
    for rows, classes in ((300, 3), (33, 16), (9, 47), (5, 1025), (2, 9001)):
        case = Call(f"cross_entropy({text})").case(dtype, {"A": rows, "B": classes})
        arguments = Sampler().arguments(SPECS["cross_entropy"], case)
        moved = {k: relaid(x, chooser.choice(LAYOUTS)) for k, x in arguments.items()}
        for given in (arguments, moved):
            for direction in ("backward", "jvp"):
                assert_right(case, given, direction, varied=["x"])


@pytest.mark.parametrize("classes", [3, 70])
def test_masked_logits_and_ignored_rows(classes):
    x = torch.full((4, classes), -math.inf)
    x[:2, :2], x[3] = 1000, math.nan
    target = torch.tensor([0, 1, -100, -100])
    expected = torch.zeros(4, classes)
    expected[:2, :2] = torch.tensor([[-0.25, 0.25], [0.25, -0.25]])
    assert float(eaves.cross_entropy(x, target)) == pytest.approx(math.log(2))
    assert torch.equal(gradient(eaves.cross_entropy, x, target), expected)
    assert eaves.nll_loss(x, target, reduction="none").tolist() == [-1000, -1000, 0, 0]


@pytest.mark.parametrize("loss", [eaves.cross_entropy, eaves.nll_loss])
def test_a_mean_of_only_ignored_targets_is_nan_without_a_gradient(loss):
    x, target = torch.ones(3, 5), torch.full((3,), 2)
    assert loss(x, target, ignore_index=2).isnan()
    assert loss(x, target, ignore_index=2, reduction="sum") == 0
    assert not gradient(loss, x, target, ignore_index=2).any()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32], ids=str)
def test_targets_of_any_integer_dtype(dtype):
    """-100 is not 156, even as a byte."""
    x, target = torch.linspace(-3, 3, 600).view(3, 200), torch.tensor([156, 0, 199])
    for ours, theirs in ((eaves.cross_entropy, F.cross_entropy), (eaves.nll_loss, F.nll_loss)):
        torch.testing.assert_close(ours(x, target.to(dtype)), theirs(x, target))
        torch.testing.assert_close(gradient(ours, x, target.to(dtype)), gradient(theirs, x, target))


def test_one_row_needs_no_batch_axis():
    x, target = torch.tensor([1.0, 2, 4]), torch.tensor(1)
    torch.testing.assert_close(eaves.cross_entropy(x, target), F.cross_entropy(x, target))
    torch.testing.assert_close(
        *(gradient(f, x, target) for f in (eaves.cross_entropy, F.cross_entropy))
    )


@pytest.mark.cpu_only
def test_classes_that_float32_cannot_count():
    x, target = torch.zeros(1, 2**24 + 2, dtype=torch.bfloat16), torch.tensor([2**24 + 1])
    for loss in (eaves.cross_entropy, eaves.nll_loss):
        (found,) = eaves.vjp(loss, torch.ones((), dtype=x.dtype), ["x"], x, target)
        assert (found[0, -3:] < 0).tolist() == [False, False, True]


def test_binary_losses_at_their_limits():
    p, target = torch.tensor([0.0, 1, 0, 1]).repeat(9), torch.tensor([1.0, 0, 0, 1]).repeat(9)
    assert eaves.binary_cross_entropy(p, target, reduction="none")[:4].tolist() == [100, 100, 0, 0]
    torch.testing.assert_close(
        *(gradient(f, p, target) for f in (eaves.binary_cross_entropy, F.binary_cross_entropy))
    )
    logits, loss = (
        torch.tensor([-1e30, 0, -40, 40]).repeat(9),
        eaves.binary_cross_entropy_with_logits,
    )
    tiny = math.exp(-40)
    for found, expected in (
        (loss(logits, target, reduction="none"), [1e30, math.log(2), tiny, tiny]),
        (gradient(loss, logits, target, reduction="sum"), [-1, 0.5, tiny, -tiny]),
    ):
        assert found[:4].tolist() == pytest.approx(expected, rel=1e-6, abs=0)


def test_kinks_and_zeros():
    x, zeros = torch.tensor([-2.0, -0.25, 0, 0.5]), torch.zeros(4)
    assert gradient(eaves.smooth_l1_loss, x, zeros, reduction="sum", beta=0).tolist() == [
        -1,
        -1,
        0,
        1,
    ]
    assert eaves.smooth_l1_loss(x, zeros, reduction="none", beta=0.5).tolist() == [
        1.75,
        2**-4,
        0,
        0.25,
    ]
    assert eaves.kl_div(x, zeros) == 0


def ctc_sample(frames, labels, spread):
    torch.manual_seed(0)
    x = (spread * torch.randn(frames, 2, 6)).log_softmax(-1)
    lengths = torch.tensor([frames, frames - 3]), torch.tensor([labels, labels // 2])
    return x, torch.randint(1, 6, (2, labels)), *lengths


def test_ctc_keeps_float32_precision_on_long_and_confident_inputs():
    """The paths that count are here far less likely than some that come to nothing."""
    x, *rest = ctc_sample(400, 150, 30)
    expected = F.ctc_loss(x.double(), *rest, reduction="none")
    assert expected.min() > 745
    found = eaves.ctc_loss(x, *rest, reduction="none")
    torch.testing.assert_close(found.double(), expected, rtol=1e-7, atol=0)
    found = eaves.ctc_loss_backward(torch.ones(2), x, *rest)
    expected = gradient(F.ctc_loss, x.double(), *rest, reduction="sum")
    torch.testing.assert_close(found.double(), expected, rtol=1e-7, atol=1e-9)


def test_ctc_forms_agree_and_train_as_pytorch_does():
    x, targets, frames, lengths = ctc_sample(12, 4, 1)
    targets[1, 2:] = -1
    joined = torch.cat([targets[0], targets[1, :2]])

    def of_logits(loss, *arguments):
        return gradient(lambda z: loss(z.log_softmax(-1), *arguments), x)

    expected = of_logits(F.ctc_loss, joined, frames, lengths)
    for given in (targets, joined):
        torch.testing.assert_close(of_logits(eaves.ctc_loss, given, frames, lengths), expected)
    alone = eaves.ctc_loss(x[:, 1], targets[1], frames[1], lengths[1], reduction="none")
    assert alone == eaves.ctc_loss(x, joined, frames, lengths, reduction="none")[1]
    wide = x[:5].double().requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda z: eaves.ctc_loss(z, joined[3:], frames // 3 + 1, lengths // 2), wide, fast_mode=True
    )


def test_ctc_without_an_alignment():
    x = torch.full((2, 3, 2), 0.5).log()
    rest = torch.ones(3, 2).long(), torch.tensor([2, 2, 0]), torch.tensor([1, 2, 0])
    found = eaves.ctc_loss(x, *rest, reduction="none")
    assert found.tolist() == pytest.approx([-math.log(0.75), math.inf, 0])
    assert gradient(eaves.ctc_loss, x, *rest).isnan().all(2).all(0).tolist() == [False, True, False]
    found = gradient(eaves.ctc_loss, x, *rest, reduction="sum", zero_infinity=True)
    torch.testing.assert_close(found[0], torch.tensor([[-1 / 3, -2 / 3], [0, 0], [0, 0]]))
    x[0, 0, 1] = -math.inf
    assert gradient(eaves.ctc_loss, x, *rest, reduction="sum")[:, 0].tolist() == [[-1, 0], [0, -1]]
    x[0, 0, 1] = math.nan
    assert eaves.ctc_loss(x, *rest, zero_infinity=True).isnan()


@pytest.mark.cpu_only
def test_chamfer_across_blocks_with_ties():
    torch.manual_seed(0)
    x, y = (torch.randint(0, 30, (2, n, 2)).float() for n in (1100, 1000))
    torch.testing.assert_close(
        tuple(eaves.chamfer_distance(x, y)), SPECS["chamfer_distance"].reference(x, y)
    )


X, FRAMES, ONE = torch.zeros(3, 4), torch.zeros(5, 1, 4), torch.ones(1).long()
LABELS = torch.tensor([0, 1, 2])
BAD = {
    "target: expected values from 0 to 3, or ignore_index, got 4": lambda out: eaves.cross_entropy(
        X, LABELS + 2, out=out
    ),
    "nll_loss: target: expected values from 0 to 3, or ignore_index, got -1": lambda out: (
        eaves.nll_loss(X, LABELS - 1, ignore_index=1, out=out)
    ),
    "got 4294967296": lambda out: eaves.cross_entropy(X, LABELS % 2 << 32, out=out),
    "target: expected values from 0 to 3, got -100": lambda _: eaves.cross_entropy_with_grad(
        X, LABELS % 2 * -100
    ),
    "weight: expected shape [4]": lambda out: eaves.cross_entropy(X, LABELS, X[:, 0], out=out),
    "target: expected shape [3]": lambda out: eaves.nll_loss(X, ONE, out=out),
    "label_smoothing": lambda out: eaves.cross_entropy(X, X, label_smoothing=2.0, out=out),
    "ignore_index": lambda out: eaves.cross_entropy(X, X, ignore_index=0, out=out),
    "reduction: expected batchmean": lambda out: eaves.kl_div(X, X, reduction="max", out=out),
    "beta: expected zero or more": lambda out: eaves.smooth_l1_loss(X, X, beta=-1.0, out=out),
    "x: expected values from 0 to 1": lambda out: eaves.binary_cross_entropy(X / 0, X, out=out),
    "target: expected values from 0 to 1": lambda out: eaves.binary_cross_entropy(
        X, X + 2, out=out
    ),
    "pos_weight": lambda out: eaves.binary_cross_entropy_with_logits(
        X, X, pos_weight=X[:, 0], out=out
    ),
    "input_lengths: expected values from 0 to 5, got 6": lambda out: eaves.ctc_loss(
        FRAMES, ONE, ONE * 6, ONE, out=out
    ),
    "target_lengths: expected values from 0 to 1, got 2": lambda out: eaves.ctc_loss(
        FRAMES, ONE, ONE, ONE * 2, out=out
    ),
    "targets: expected values from 0 to 3, got 4": lambda out: eaves.ctc_loss(
        FRAMES, ONE * 4, ONE, ONE, out=out
    ),
    "targets: expected the 1 of target_lengths": lambda out: eaves.ctc_loss(
        FRAMES, LABELS, ONE, ONE, out=out
    ),
    "blank": lambda out: eaves.ctc_loss(FRAMES, ONE, ONE, ONE, 4, out=out),
    "y: expected shape": lambda _: eaves.chamfer_distance(FRAMES, FRAMES[..., :2]),
    "y_indices: expected values from 0 to 0": lambda _: eaves.chamfer_distance_backward(
        *[FRAMES[..., 0]] * 2, FRAMES, FRAMES, FRAMES[..., 0].long(), ONE.expand(5, 1)
    ),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named_and_nothing_is_written(message):
    out = torch.tensor(7.0)
    with pytest.raises((ValueError, IndexError)) as raised:
        BAD[message](out)
    assert message in str(raised.value) and out == 7


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("names", "loss"),
    [
        ("mse_loss mse_loss_backward", lambda x, y: F.mse_loss(x, y)),
        ("smooth_l1_loss smooth_l1_loss_backward", lambda x, y: F.smooth_l1_loss(x, y)),
        ("binary_cross_entropy binary_cross_entropy_backward", F.binary_cross_entropy),
        ("binary_cross_entropy_with_logits", F.binary_cross_entropy_with_logits),
        ("nll_loss_forward nll_loss_backward", lambda x, _: F.nll_loss(x.flatten(1), LABELS)),
        ("nll_loss2d_forward nll_loss2d_backward", lambda x, y: F.nll_loss(x, y.argmax(1))),
        ("cross_entropy_loss", lambda x, y: x * F.cross_entropy(x.detach(), y)),
        ("l1_loss kl_div", lambda x, y: x * F.l1_loss(y, -y) * F.kl_div(y, y, reduction="sum")),
        (
            "_ctc_loss _ctc_loss_backward",
            lambda x, _: F.ctc_loss(x, torch.ones(4, 2).long(), [3, 2, 3, 1], [2, 1, 0, 1]),
        ),
    ],
)
def test_served(names, loss):
    torch.manual_seed(0)
    x, y = torch.rand(2, 3, 4, 5)
    expected = loss(x, y), gradient(loss, x, y)
    with eaves.enabled(always=True) as log:
        found = loss(x, y), gradient(loss, x, y)
    assert {f"aten::{name}" for name in names.split()} <= set(log.served)
    torch.testing.assert_close(found, expected)
