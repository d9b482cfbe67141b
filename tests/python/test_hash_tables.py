"""Hash tables, against a dict."""

from concurrent.futures import ThreadPoolExecutor

import eaves
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

pytestmark = pytest.mark.portable


def numbered(capacity):
    """Each row starts as its own number."""
    return eaves.hash_table_init(torch.arange(float(capacity))[:, None].expand(-1, 3), capacity)


def keys_of(count, distinct, seed=0):
    return (
        torch.randint(distinct, (count,), generator=torch.manual_seed(seed)) * (2**40 + 1) - 2**50
    )


def test_keys_get_rows_as_they_come_until_every_row_is_used(threads):
    threads(3)
    table, oracle = numbered(3003), {}
    for keys in (
        tensor([0, -(2**63), 2**63 - 1]),
        *(keys_of(20_000, 1000 * min(n, 3), n) for n in range(1, 6)),
    ):
        expected = [oracle.setdefault(k, len(oracle)) for k in keys.tolist()]
        assert eaves.hash_table_lookup_or_insert(*table, keys)[:, 2].tolist() == expected
    assert len(oracle) == 3003
    assert eaves.hash_table_export(*table).keys.tolist() == list(oracle)
    assert eaves.hash_table_find(table.index, tensor([7, 0])).tolist() == [-1, 0]


def test_a_full_table_loses_nothing():
    table = numbered(4)
    eaves.hash_table_insert(table.index, tensor([5, 6, 7]))
    before, keys = [x.clone() for x in table], tensor([5, 8, 8, 9])
    for call in (
        lambda: eaves.hash_table_insert(table.index, keys),
        lambda: eaves.hash_table_lookup_or_insert(*table, keys),
        lambda: eaves.hash_table_import(*table, keys, torch.ones(4, 3)),
    ):
        with pytest.raises(
            ValueError, match="keys: expected at most 1 new ones, which fill the table, got 2"
        ):
            call()
    with pytest.raises(ValueError, match="values: expected 4 rows"):
        eaves.hash_table_lookup_or_insert(
            torch.ones(2, 3, requires_grad=True), table.index, keys[:2]
        )
    assert_close(list(table), before, rtol=0, atol=0)
    assert eaves.hash_table_lookup_or_insert(*table, keys[:3])[:, 0].tolist() == [0, 3, 3]


def test_an_export_imports_as_the_same_table():
    table, copy, larger = numbered(500), numbered(500), numbered(900)
    for seed in (0, 1):
        eaves.hash_table_import(*table, keys_of(400, 500, seed), torch.randn(400, 3))
    rows, keys = eaves.hash_table_export(*table)
    for other in (copy, larger):
        eaves.hash_table_import(*other, keys, rows)
        assert_close(eaves.hash_table_export(*other), (rows, keys), rtol=0, atol=0)
    assert_close(copy, table, rtol=0, atol=0)


@pytest.mark.cpu_only
def test_threads_share_a_table():
    table = numbered(40_000)

    def work(seed):
        keys = torch.randint(
            40_000, (3000 if seed % 2 else 5,), generator=torch.Generator().manual_seed(seed)
        )
        return keys, eaves.hash_table_lookup_or_insert(*table, keys)[:, 0].long()

    with ThreadPoolExecutor(6) as pool:
        keys, rows = map(torch.cat, zip(*pool.map(work, range(120)), strict=True))
    held = eaves.hash_table_export(*table).keys
    assert torch.equal(held.sort().values, keys.unique()) and torch.equal(held[rows], keys)


def test_a_damaged_index_is_safe():
    for value in (1, 3, -1, 2**62):
        index = torch.full((13,), value)
        assert eaves.hash_table_find(index, tensor([77])).tolist() == [-1]
    with pytest.raises(ValueError, match="index: expected one from hash_table_init, got a damaged"):
        eaves.hash_table_insert(index, tensor([77]))


def test_adamw_is_pytorchs_on_the_rows_that_it_is_given():
    table, keys = numbered(5), tensor([30, 10, 30])
    eaves.hash_table_insert(table.index, tensor([10, 20, 30]))
    state, rows = [torch.zeros(5, 3), torch.zeros(5, 3)], table.values[[0, 2]].requires_grad_()
    optimizer = torch.optim.AdamW([rows], 0.1)
    for step in (1, 2, 3):
        grads = torch.randn(3, 3, generator=torch.manual_seed(step))
        eaves.hash_table_adamw(*table, keys, grads, *state, step, 0.1)
        rows.grad = torch.stack([grads[1], grads[0] + grads[2]])
        optimizer.step()
    with pytest.raises(IndexError, match="keys: expected ones that are in the table, got 40"):
        eaves.hash_table_adamw(*table, tensor([10, 40, 30]), grads, *state, 4)
    assert_close(table.values[[0, 2]], rows.detach())
    assert table.values[[1, 3, 4], 0].tolist() == [1, 3, 4] and not state[0][1].any()


@pytest.mark.cpu_only
@pytest.mark.parametrize("compiles", [False, True])
def test_lookups_that_insert_share_one_backward(compiles):
    values, index = numbered(4)

    def loss(values, index):
        first, second = (
            eaves.hash_table_lookup_or_insert(values, index, tensor(k)) for k in ([9, 9], [4, 9])
        )
        return first.sum() + 2 * second.sum()

    f = torch.compile(loss, backend="aot_eager", fullgraph=True) if compiles else loss
    f(values.requires_grad_(), index).backward()
    assert values.grad[:, 0].tolist() == [4, 2, 0, 0]
    assert eaves.hash_table_find(index, tensor([4, 9])).tolist() == [1, 0]
