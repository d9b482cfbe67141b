"""group_norm and batch_norm: where their kernels change method, hazards, and running statistics."""

import eaves
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.samples import Sampler
from support import assert_right
from torch.testing import assert_close

LAST = ".permute(0,3,1,2)"
FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.mark.kernels
@pytest.mark.parametrize(
    "text",
    [
        # Planes: cut into segments that threads share, and far apart.
        "group_norm_silu(T[1,2,33001], 1, T[2], T[2])",
        "batch_norm_training(T[3,5,1031], T[5], T[5])",
        # Columns: joined rows with some left over, several chunks, and several strips.
        f"group_norm_silu(T[1,213,211,3]{LAST}, 1, T[3], T[3])",
        f"group_norm(T[3,9,8,1030]{LAST}, 10, T[1030], T[1030])",
        "batch_norm_training(T[300,13,9,9], T[13], T[13])",
        # Patches.
        "batch_norm_training(T[300,37,7,7], T[37], T[37])",
    ],
)
def test_seams(text, threads):
    for dtype in (torch.bfloat16, torch.float32):
        case = Call(text).case(dtype, {})
        arguments = Sampler().arguments(SPECS[case.name], case)
        for direction in ("forward", "backward"):
            threads(1)
            problem, expected = assert_right(case, arguments, direction)
            threads(2)
            assert_close(problem.prepare(FUNCTIONS[case.name])(), expected, rtol=0, atol=0)


@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize(("channels", "side"), [(5, 3), (5, 24), (5, 33), (17, 7)])
def test_the_gradients_in_evaluation_mode(channels, side, layout):
    torch.manual_seed(0)
    x, g = (torch.randn(3, channels, side, side).contiguous(memory_format=layout) for _ in range(2))
    x[1, 2, 0, 0] = torch.inf  # It reaches only its weight's gradient.
    mean, w, b = torch.randn(3, channels)
    var = torch.rand(channels) + 0.5
    found = eaves.vjp(eaves.batch_norm, g, ["x", "weight", "bias"], x, mean, var, w, b)
    x, w, b = (t.double().requires_grad_() for t in (x, w, b))
    y = (x.movedim(1, -1) - mean) / (var.double() + 1e-5).sqrt() * w + b
    dx, dw, db = torch.autograd.grad(y, (x, w, b), g.movedim(1, -1))
    assert not found[1][2].isfinite()
    found[1][2] = dw[2] = 0
    assert_close(found, (dx, dw, db), rtol=1e-5, atol=2e-5, check_dtype=False)


def both_norms(x, library=eaves):
    return library.group_norm(x, 2), library.batch_norm(x, None, None, training=True)


@pytest.mark.portable
@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 40, 40), (40, 16, 11, 11)])
def test_a_large_mean_or_an_outlier_does_not_cancel(shape, layout):
    torch.manual_seed(0)
    far, odd = torch.randn(2, *shape)
    far += 1e6
    odd[:, :, 0, 0] = 1e4
    for x in (far, odd):
        exact = both_norms(x.double() - x.double().mean(), F)
        found = both_norms(x.contiguous(memory_format=layout))
        assert_close(found, exact, rtol=2e-6, atol=2e-6, check_dtype=False)
    flat = torch.full((3, 4, 9, 9), 1e10 / 3).contiguous(memory_format=layout)
    assert not any(y.any() for y in both_norms(flat))


@pytest.mark.portable
@pytest.mark.parametrize("layout", FORMATS, ids=str)
@pytest.mark.parametrize("channels", [4, 16])
def test_nan_stays_in_its_group(channels, layout):
    x = torch.randn(2, channels, 5, 7).contiguous(memory_format=layout)
    x[1, 2, 0, 0] = torch.nan
    for ours, theirs in zip(both_norms(x), both_norms(x.contiguous(), F), strict=True):
        assert torch.equal(ours.isnan(), theirs.isnan())


@pytest.mark.parametrize("layout", FORMATS, ids=str)
def test_statistics_have_gradients(layout):
    x = torch.randn(3, 4, 2, 3).contiguous(memory_format=layout)
    for f in (eaves.batch_norm_training, lambda x: eaves.group_norm_silu_with_stats(x, 2)):
        assert torch.autograd.gradcheck(f, x.double().requires_grad_(), fast_mode=True)
        single, double = (
            torch.autograd.grad(sum(y.square().sum() for y in f(v)[1:]), v)
            for v in (x.clone().requires_grad_(), x.double().requires_grad_())
        )
        assert_close(single, double, check_dtype=False)


def trained(batch_norm, x):
    x, w = x.clone().requires_grad_(), torch.linspace(1, 2, 4, requires_grad=True)
    mean, var = torch.zeros(4), torch.ones(4)
    y = batch_norm(batch_norm(x, mean, var, w, None, True, 0.3).exp(), mean, var, w, None, True)
    return y, mean, var, torch.autograd.grad(y.sin().sum(), (x, w))


def test_training_moves_the_running_statistics_once():
    torch.manual_seed(0)
    x = torch.randn(5, 4, 3)
    expected = trained(F.batch_norm, x)
    compiled = torch.compile(
        lambda *a: eaves.batch_norm(*a), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for f in (eaves.batch_norm, compiled):
        assert_close(trained(f, x), expected, rtol=1e-4, atol=1e-5)
    with eaves.enabled(always=True) as log:
        assert_close(trained(F.batch_norm, x), expected, rtol=1e-4, atol=1e-5)
    assert log.served["aten::native_batch_norm"] == 2
    assert log.served["aten::native_batch_norm_backward"] == 2


def test_running_statistics_by_hand():
    mean, var = np.zeros(1, np.float32), np.ones(1, np.float32)
    x = np.array([[1], [2], [3]], np.float32)
    eaves.batch_norm(x, mean, var, training=True, momentum=0.5)
    assert (mean[0], var[0]) == (1, pytest.approx(1))
    eaves.vjp(eaves.batch_norm, x, ["x"], x, mean, var, training=True)
    eaves.batch_norm(x[:0], mean, var, training=True)
    assert (mean[0], var[0]) == (1, pytest.approx(1))


@pytest.mark.parametrize("layout", FORMATS, ids=str)
def test_enabled_serves_group_norm(layout):
    x = torch.randn(2, 6, 5, 5).contiguous(memory_format=layout).requires_grad_()
    b = torch.randn(6, requires_grad=True)

    def gradients():
        return torch.autograd.grad(F.group_norm(x, 3, b.exp(), b).sin().sum(), (x, b))

    with eaves.enabled(always=True) as log:
        found = gradients()
    assert {"aten::native_group_norm", "aten::native_group_norm_backward"} <= set(log.served)
    assert_close(found, gradients(), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_quantized_batch_norm_is_pytorchs():
    torch.manual_seed(0)
    x = torch.quantize_per_tensor(torch.randn(2, 3, 6, 6), 0.05, 120, torch.quint8)
    rest = (*torch.randn(3, 3), torch.rand(3) + 0.5, 1e-5, 0.03, 100)
    ours = eaves.quantized_batch_norm(x.int_repr(), *rest, input_scale=0.05, input_zero_point=120)
    assert torch.equal(ours, torch.quantized_batch_norm(x, *rest).int_repr())


def test_bad_running_statistics_lose_nothing():
    x, mean = torch.randn(4, 3), torch.zeros(3)
    for var, message in [
        (torch.ones(2), r"running_var: expected shape \[3\]"),
        (None, "running_var: expected"),
        (torch.ones(1).expand(3), "running_var: expected"),
        (mean, "memory apart"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            eaves.batch_norm(x, mean, var, training=True)
    with pytest.raises(ValueError, match="out: cannot be given"):
        eaves.batch_norm(x, mean, torch.ones(3), training=True, out=x)
    with pytest.raises(ValueError, match="count: expected 2 or more"):
        eaves.batch_norm_update(mean, torch.ones(3), x[0], x[1], 1)
    assert not mean.any()


@pytest.mark.kernels
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(3, 17, 37), (3, 2, 17), (2, 3, 1100)])
def test_batch_norm_into_any_output(shape, training):
    x = torch.randn(shape).bfloat16()
    stats = (None, None) if training else (torch.randn(shape[1]), torch.rand(shape[1]) + 1)
    expected = F.batch_norm(x.float(), *stats, training=training)
    for out in (torch.empty(shape), x.new_empty(shape[::-1]).permute(2, 1, 0), x):
        eaves.batch_norm(x, *stats, training=training, out=out)
        assert_close(out, expected.to(out.dtype))


@pytest.mark.portable
def test_a_variance_of_zero_gives_infinities():
    x = torch.tensor([-1.0, 1.0]).repeat(1, 1, 20)
    assert torch.equal(eaves.batch_norm(x, torch.zeros(1), torch.zeros(1), eps=0), x * torch.inf)
