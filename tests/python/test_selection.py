"""Selection by value: known results, hazards, and sizes that depend on data."""

import math
import tomllib
from pathlib import Path

import eaves
import pytest
import torch
from eaves._derivatives import bind
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler
from eaves.spec.sizing import needs_data

pytestmark = pytest.mark.portable

INF, NAN = math.inf, math.nan
FLOATING = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
T = torch.tensor


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_nan_zeros_and_subnormals(dtype):
    tiny = torch.finfo(dtype).tiny / 4
    x = T([0, -0.0, NAN, NAN, INF, INF, -INF, tiny, 0], dtype=dtype).repeat(300)
    assert torch.equal(eaves.nonzero(x), x.double().nonzero())
    runs = eaves.unique_consecutive(x, True, True)
    assert runs.counts[:8].tolist() == [2, 1, 1, 2, 1, 1, 3, 1]
    assert torch.equal(runs.inverse, x.double().unique_consecutive(return_inverse=True)[1])


@pytest.mark.parametrize("share", [0, 0.001, 0.999, 1])
def test_masks_that_are_nearly_all_alike(share):
    x = torch.arange(70_001.0, requires_grad=True)
    mask = torch.rand(len(x), generator=seeded()) < share
    y = eaves.masked_select(x, mask)
    assert torch.equal(y, x[mask])
    assert torch.equal(torch.autograd.grad(y, x, y)[0], x * mask)


def test_coalesce_is_that_of_a_sparse_tensor():
    indices = torch.randint(4, (2, 500), generator=seeded()) * T([[2**28], [2**29]])
    values, size = torch.arange(1000.0).view(500, 2), [2**30, 2**31, 2]
    sparse = torch.sparse_coo_tensor(indices, values, size, check_invariants=True).coalesce()
    ours = eaves.coalesce(indices, values, size)
    assert torch.equal(ours.indices, sparse.indices()) and torch.equal(ours.values, sparse.values())
    assert eaves.coalesce(indices[:0], values, []).values.tolist() == [values.sum(0).tolist()]
    ones = torch.ones(1000, dtype=torch.bfloat16)
    assert eaves.coalesce(ones.long()[None], ones, [2]).values.tolist() == [1000]


def test_known_values():
    parts = eaves.dynamic_partition(T([10, 20, 30, 40]), T([2, 0, 2, 0]), 3)
    assert [part.tolist() for part in parts] == [[20, 40], [], [10, 30]]
    spread = eaves.expand_into_jagged_permute(T([2, 1, 0]), T([0, 2, 2, 5]))
    assert spread.tolist() == [2, 3, 4, 0, 1]
    table = T([[1, 2], [2, 1], [1, 2]])
    assert eaves.map_index(T([[2, 1], [1, 2], [1, 1]]), table).tolist() == [1, 0, -1]
    points = T([[0.0, 0, 0], [1, 0, 0], [0, 0.5, 0], [5, 5, 5], [0, 0, 0]])
    counts = {"point_counts": T([3, 0, 2]), "centre_counts": T([1, 1, 1])}
    found = eaves.ball_query(points, torch.zeros(3, 3), 1.0, 3, **counts)
    assert found.tolist() == [[0, 2, 0], [-1, -1, -1], [1, 1, 1]]
    carried = eaves.sort(T([[3.0, 1, 3]]), -1, True, index=T([7, 8, 9], dtype=torch.int32))
    assert carried.indices.tolist() == [[7, 9, 8]] and carried.indices.dtype == torch.int32


def test_histograms_count_exactly_and_keep_their_edges():
    assert eaves.histc(torch.ones(70_000, dtype=torch.bfloat16), 3).tolist() == [0, 70_144, 0]
    x = T([0, 0.7, 1, NAN, INF, -INF, 1.0001])
    assert eaves.histc(x, 10, 0, 1).tolist() == [1, 0, 0, 0, 0, 0, 0, 1, 0, 1]
    assert eaves.histc(T([1e30, 1e30]), 3).tolist() == [0, 2, 0]
    weights = T([2.0**24, 1, 1])
    assert eaves.bincount(T([1, 1, 1]), weights).tolist() == [0, 2**24 + 2]


def test_filters_of_logits():
    x = T([0.125, 0.5, 0.125, 0.25], dtype=torch.float64).log()

    def kept(*filters, logits=x, **options):
        return (eaves.top_k_top_p(logits, *filters, **options) != -INF).int().tolist()

    assert kept(2) == kept(None, 0.7) == kept(min_p=0.3) == [0, 1, 0, 1]
    assert kept(3) == kept(0) == kept(9, 1.0) == [1, 1, 1, 1]
    assert kept(None, 0.0) == [0, 1, 0, 0]
    assert kept(None, 0.8) == [1, 1, 0, 1]
    assert kept(2, logits=torch.zeros(5000)) == [1] * 5000
    assert kept(None, 0.9, logits=T([INF, 0, INF])) == [1, 0, 1]
    noise = T([1, 1, 1e-3, 1])
    assert [int(eaves.top_k_top_p_sample(x, noise, k)) for k in (3, 4)] == [1, 2]
    assert int(eaves.top_k_top_p_sample(T([0, NAN, 1, NAN]), noise, 3, 0.5)) == 1


@pytest.mark.cpu_only
def test_another_stack_may_break_ties_its_own_way():
    def passes(name, got, *arguments):
        return SPECS[name].judge(bind(name, arguments, {}), [T(got)]).error <= 1

    x, noise = T([1.0, 2, 1, 0]), T([0.01, 1, 0.01, 1e-6])
    verdicts = [passes("top_k_top_p_sample", i, x, noise, 2) for i in range(4)]
    assert verdicts[0] and verdicts[2] and not verdicts[3]
    assert not passes("top_k_top_p_sample", 0, x, T([1, 0.1, 1, 1]), 2)
    assert passes("top_k_top_p", [1, 2, 1, -INF], x, 2)
    assert not passes("top_k_top_p", [1, 2, -INF, -INF], x, 2)
    assert not passes("top_k_top_p", x.tolist(), x, 2)


def test_draws_follow_the_filtered_probabilities():
    x = T([0.1, 0.5, 0.15, 0.25]).log().expand(4000, 4)
    noise = torch.empty(x.shape).exponential_(generator=seeded())
    shares = eaves.top_k_top_p_sample(x, noise, 3).bincount() / len(x)
    torch.testing.assert_close(shares, T([0, 0.5, 0.15, 0.25]) / 0.9, rtol=0, atol=0.03)


@pytest.mark.parametrize("descending", [False, True])
def test_long_lines_whose_keys_differ_only_far_down(descending):
    low = torch.randint(50, (70_000,), generator=seeded())
    for x in (low + (low % 3 - 1) * (2**63 - 51), 1 + low.double() * 2**-52 * (-1e9) ** (low % 3)):
        expected = x.sort(descending=descending, stable=True)
        torch.testing.assert_close(tuple(eaves.sort(x, 0, descending)), tuple(expected))
        assert torch.equal(eaves.topk(x, 900, 0, descending).indices, expected.indices[:900])


def test_the_top_of_lines_that_rise_or_are_level():
    x = torch.arange(5000.0).div(2).floor()
    assert eaves.topk(x, 3).indices.tolist() == [4998, 4999, 4996]
    for end in (-(2**31), 2**31 - 1):
        same = torch.full((500,), end, dtype=torch.int32)
        assert eaves.topk(same, 3).indices.tolist() == [0, 1, 2]


SIZED = [Call(f"{k}({text})") for k, spec in SPECS.items() if spec.sized_by for text in spec.calls]


def sized_problem(call):
    case = call.case(torch.float32, dict.fromkeys(call.symbols, 6))
    arguments = Sampler().arguments(SPECS[call.name], case)
    if call.name == "dynamic_partition":  # Its one size is that of every part.
        parts = arguments["partitions"]
        parts.copy_(torch.arange(parts.numel()).view(parts.shape) % 2)
        arguments["num_partitions"] = 2
    return Problem(call.name, "forward", arguments)


@pytest.mark.cpu_only
@pytest.mark.parametrize("call", SIZED, ids=lambda call: call.text)
def test_a_size_is_found_or_given(call):
    problem, function = sized_problem(call), getattr(eaves, call.name)
    if not needs_data(SPECS[call.name], problem.arguments):
        return
    results = problem.call(function)
    bare = {k: x.to("meta") for k, x in problem.arguments.items() if torch.is_tensor(x)}
    with pytest.raises(ValueError, match=r"output_size: expected a size, as \w+ has no data"):
        problem.call(function, bare)
    fits = []
    for size in {*results[0].shape, 7777}:
        given = {"output_size": size}
        if [y.shape for y in problem.call(function, bare | given)] == [y.shape for y in results]:
            torch.testing.assert_close(problem.call(function, given), results, rtol=0, atol=0)
            fits.append(size)
        else:
            with pytest.raises(ValueError, match="output_size: expected"):
                problem.call(function, given)
    assert len(fits) == 1


@pytest.mark.emulated
def test_a_given_size_spares_the_wait(emulator):
    x, waits = T([3, 3, 0, 1]), emulator.counts.waits
    assert eaves.nonzero(x, output_size=3).tolist() == [[0], [1], [3]]
    assert eaves.masked_select(x, x > 1, output_size=2).tolist() == [3, 3]
    assert eaves.unique_consecutive(x, True, True, output_size=3).counts.tolist() == [2, 1, 1]
    assert eaves.bincount(x, output_size=4).tolist() == [1, 1, 0, 2]
    assert eaves.coalesce(x[None], x, [4], output_size=3).values.tolist() == [0, 1, 6]
    assert eaves.dynamic_partition(x, x // 2, 2, output_size=2)[0].tolist() == [0, 1]
    assert emulator.counts.waits == waits
    eaves.nonzero(x)
    assert emulator.counts.waits == waits + 1


@pytest.mark.cpu_only
@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled_code_goes_on_from_a_size_that_depends_on_data(fullgraph):
    def f(x, counts):
        picked = eaves.exp(eaves.masked_select(x, x > 0))
        return picked.sum() + eaves.repeat_interleave(x, counts).sum()

    torch.compiler.reset()
    compiled = torch.compile(f, backend="aot_eager", fullgraph=fullgraph)
    for values in ([1.0, -1, 2], [-1.0, -1, -1], [3.0, 2, 1]):
        x, counts = T(values, requires_grad=True), T(values).abs().long()
        pairs = [(y, torch.autograd.grad(y, x)) for y in (compiled(x, counts), f(x, counts))]
        torch.testing.assert_close(*pairs)


@pytest.mark.cpu_only
def test_qualify_plans_and_runs_sizes_that_depend_on_data(qualify):
    calls = ["nonzero(T[E,3])", "masked_select(T[E], bool[E])", "bincount(int32[E], T[E])"]
    calls += ["repeat_interleave(T[E], int64[E])", "exponent_encode(T[E])"]
    workload = f"""format = 2
        [[row]]
        id = "sized"
        calls = {calls}
        dtypes = ["float32"]
        symbols = {{ E = "1..1000000000" }}"""
    status, report, printed = qualify(workload)
    assert status == 0 and report["rows"][0]["verdict"] == "pass", printed


@pytest.mark.cpu_only
def test_a_trace_records_calls_without_their_sizes(command):
    program = """import torch, eaves
x = torch.arange(6.0)
x.nonzero(), eaves.masked_select(x, x > 1, output_size=4)"""
    Path("train.py").write_text(program)
    assert command("trace", "train.py", "-o", "w.toml")[0] == 0
    rows = {row["id"]: row for row in tomllib.loads(Path("w.toml").read_text())["row"]}
    assert rows["nonzero"]["counted"] == {"nonzero(float32[6])": {"forward": 1}}
    assert list(rows["masked_select"]["counted"]) == ["masked_select(float32[6], bool[6])"]


X, WHOLE, POINTS = torch.ones(2, 3), T([0, 1, 5]), torch.zeros(3, 3)
ERRORS = {
    "masked_select: mask: expected bool": (X, X),
    "masked_select: mask: expected a shape that broadcasts": (X, T([True, False])),
    "unique_consecutive: dim": (X, False, False, 2),
    "dynamic_partition: partitions: expected the leading axes": (X, WHOLE, 6),
    "dynamic_partition: partitions: expected values from 0 to 4, got 5": (X.T, WHOLE, 5),
    "dynamic_partition: num_partitions": (X.T, WHOLE, 0),
    "coalesce: indices: expected values from 0 to 4 on axis 0, got 5": (WHOLE[None], X[0], [5]),
    "coalesce: values: expected 3 entries": (WHOLE[None], X, [6]),
    "coalesce: size: expected fewer than": (WHOLE.expand(2, 3), X[0], [2**32, 2**32]),
    "expand_into_jagged_permute: permute: expected values from 0 to 1, got 5": (WHOLE, WHOLE),
    "expand_into_jagged_permute: offsets: expected steps from 0": (WHOLE[:1], WHOLE.flip(0)),
    "bincount: x: expected values from 0 to 4, got -1": (WHOLE - 1,),
    "bincount: x: expected values of zero or more, got -9": (WHOLE - 9,),
    "bincount: weights": (WHOLE, X),
    "histc: bins": (X, 0),
    "histc: max": (X, 3, 2.0, 1.0),
    "histc: x: expected a finite range": (T([1, NAN]),),
    "top_k_top_p: p: expected 0 to 1, got 1.5": (X, None, 1.5),
    "top_k_top_p: k": (X, WHOLE),
    "top_k_top_p_sample: noise": (X, X[0]),
    "ball_query: points: expected rows of three": (X.T, X, 1.0, 2),
    "ball_query: radius": (X, X, NAN, 2),
    "map_index: table: expected rows like": (WHOLE, WHOLE[None]),
}
OPTION_ERRORS = {
    "top_k_top_p: order: expected values from 0 to 2, got 5": ((X[0],), {"order": WHOLE}),
    "ball_query: point_counts: expected a sum of 3, got 2": (
        (POINTS, POINTS, 1.0, 2),
        {"point_counts": T([1, 1]), "centre_counts": T([1, 2])},
    ),
    "sort: index": ((X,), {"index": T([1, 2])}),
    "nonzero: output_size: expected zero or more": ((X,), {"output_size": -1}),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("message", [*ERRORS, *OPTION_ERRORS])
def test_errors(message):
    args, kwargs = OPTION_ERRORS.get(message) or (ERRORS[message], {})
    with pytest.raises((ValueError, TypeError, IndexError)) as caught:
        getattr(eaves, message.partition(":")[0])(*args, **kwargs)
    assert str(caught.value).startswith(message)


@pytest.mark.cpu_only
def test_an_error_leaves_out_as_it_was():
    out = torch.full((5,), 7)
    with pytest.raises(IndexError):
        eaves.bincount(T([4, 0, -1]), out=out)
    assert out.tolist() == [7] * 5


@pytest.mark.parametrize("name", ["unique_consecutive", "histc", "top_k_top_p"])
def test_a_missing_derivative_is_an_error(name):
    with pytest.raises(NotImplementedError, match=f"{name}: no derivative"):
        eaves.jvp(getattr(eaves, name), {"x": X}, X)


def test_topk_finds_a_value_just_past_many_ties():
    x = torch.full([4096], 5, dtype=torch.int32)
    x[-1] = 6
    assert [y.tolist() for y in eaves.topk(x, 2)] == [[6, 5], [4095, 0]]
