"""The list driver: long and uneven lists, work in place, and bad lists."""

import eaves
import numpy as np
import pytest
import torch

pytestmark = pytest.mark.portable


def uneven(seed):
    """Some share a launch, and some run alone."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [(), (0,), (1,), (70_001,), *((n,) for n in range(5, 300)), (2, 3, 4, 5), (6, 8)]
    dtypes = (torch.float32, torch.bfloat16, torch.float32, torch.float16, torch.float64)
    items = [torch.randn(s, generator=generator).to(dtypes[i % 5]) for i, s in enumerate(shapes)]
    items[-2] = items[-2].contiguous(memory_format=torch.channels_last)
    items[-1] = items[-1][:, ::2]
    return [*items, torch.arange(7.0)]


@pytest.mark.kernels
def test_each_item_has_the_bits_of_its_own_call(threads):
    threads(3)
    x, y = uneven(0), uneven(1)
    exponents = [2, 3, 1.5, 2][: len(x)] * (len(x) // 4) + [2] * (len(x) % 4)
    for ours, expected in [
        (eaves.foreach_exp(x), map(eaves.exp, x)),
        (eaves.foreach_floor(x), map(eaves.floor, x)),
        (eaves.foreach_mul(x, y), map(eaves.mul, x, y)),
        (eaves.foreach_pow(x, exponents), map(eaves.pow, x, exponents)),
        (eaves.foreach_div(x, torch.tensor(3.0)), (eaves.div(a, torch.tensor(3.0)) for a in x)),
    ]:
        torch.testing.assert_close(
            ours, [*expected], rtol=0, atol=0, equal_nan=True, check_stride=True
        )


def test_in_place():
    x, y = uneven(0), uneven(1)
    expected = eaves.foreach_addcmul(x, x, y, 0.5)
    eaves.foreach_addcmul(x, x, y, 0.5, out=x)
    torch.testing.assert_close(x, expected, rtol=0, atol=0)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_dense_lists_into_outputs(dtype, threads):
    threads(3)
    x = [torch.rand(n).to(dtype) for n in (*range(1, 70), 3000, 40_000, 1025, 33_000, 5)]
    exponents = [(2, 2, 1.5, 3)[i % 4] for i in range(len(x))]  # Kernels change on the way.
    expected = list(map(eaves.pow, x, exponents))
    for out in ([torch.empty_like(item) for item in x], x):
        results = eaves.foreach_pow(x, exponents, out=out)
        assert all(y is given for y, given in zip(results, out, strict=True))
        torch.testing.assert_close(out, expected, rtol=0, atol=0)


@pytest.mark.cpu_only
def test_lists_respect_what_pytorch_knows_of_a_tensor():
    x = [torch.ones(3), torch.ones(4)]
    eaves.foreach_neg(x, out=x)
    eaves.foreach_zero(x[1:])
    assert [item._version for item in x] == [1, 2]
    assert eaves.foreach_add(x, [x[0], torch.ones(4)._neg_view()])[1].eq(-1).all()
    assert eaves.foreach_neg([x[0], torch.ones(2, requires_grad=True)])[1].grad_fn
    with torch.inference_mode():
        frozen = torch.ones(4)
    for last, message in ((frozen, "inference"), (torch.nn.Parameter(x[1]), "derivative")):
        with pytest.raises(ValueError, match=message):
            eaves.foreach_neg([x[0], last], out=[x[0], last])
        with pytest.raises(ValueError, match=message):
            eaves.foreach_zero([x[0], last])
    assert x[0].eq(-1).all()


def test_a_bad_list_changes_nothing():
    x = [torch.ones(3), torch.ones(4)]
    for others, out, message in [
        ([1, 2, 3], x, "foreach_add: others: expected 2 items, or one"),
        ([1, torch.ones(3)], x, "foreach_add: item 1: add: other"),
        ([x[1][:3], 1], x, "out: expected memory apart"),
        (1, x[:1], "out: expected 2 tensors"),
        (1, x[::-1], "out: expected"),
        (1, [x[1][:3], x[1]], "out: expected"),
    ]:
        with pytest.raises(ValueError, match=message):
            eaves.foreach_add(x, others, out=out)
    with pytest.raises(ValueError, match="foreach_copy: sources"):
        eaves.foreach_copy(x, [torch.zeros(3), torch.zeros(5)])
    assert all(item.eq(1).all() for item in x)


@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan, 1.0])
@pytest.mark.parametrize("place", [0, 2, 3, 100, -1])
def test_one_value_that_is_not_finite_is_found(bad, place):
    x, found = uneven(0), torch.zeros(1)
    x[place].view(-1)[-1] = bad
    expected = eaves.foreach_mul(x, 0.25)
    eaves.foreach_non_finite_check_and_unscale(x, found)
    assert found.item() == (bad != 1)
    eaves.foreach_non_finite_check_and_unscale(x, found.zero_(), torch.tensor([0.25]))
    assert found.item() == (bad != 1)
    torch.testing.assert_close(x, expected, rtol=0, atol=0, equal_nan=True)


def test_copy_and_zero_take_integers():
    targets = [torch.ones(3, dtype=torch.int64), torch.ones(2, dtype=torch.bool), torch.ones(2)]
    eaves.foreach_zero(targets)
    assert not any(y.any() for y in targets)
    eaves.foreach_copy(targets, [torch.full((3,), 2**60 + 1), torch.arange(2), torch.arange(2)])
    assert [y.tolist() for y in targets] == [[2**60 + 1] * 3, [False, True], [0, 1]]


@pytest.mark.cpu_only
def test_numpy_arrays():
    assert [y.tolist() for y in eaves.foreach_neg([np.ones(2), np.ones(1)])] == [[-1, -1], [-1]]
    assert isinstance(eaves.foreach_neg([np.ones(2)]), tuple)
    x = [np.ones(2), np.ones(3)]
    x[1].flags.writeable = False
    with pytest.raises(TypeError, match="out: expected a writable array"):
        eaves.foreach_neg(x, out=x)
    assert x[0].tolist() == [1, 1]


@pytest.mark.cpu_only
@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.RMSprop, torch.optim.SGD])
def test_pytorchs_optimisers_run_on_it(optimiser):
    def train():
        params = [torch.linspace(-1, 1, n, requires_grad=True) for n in (5, 70, 300)]
        stepper = optimiser(params, lr=0.1, foreach=True)
        for _ in range(3):
            for p in params:
                p.grad = p.detach().cos()
            stepper.step()
        return params, [p._version for p in params]

    with eaves.enabled(always=True) as log:
        ours = train()
    assert any("_foreach" in name for name in log.served)
    torch.testing.assert_close(ours, train())
