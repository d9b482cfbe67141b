"""The aclnn operators, through their C functions."""

import ctypes
import tomllib
from importlib.resources import files

import acl
import pytest
import torch
from acl import OPERATORS, AclError, Client, run
from acl_cases import CASES
from eaves.spec.accuracy import compare
from support import relaid

pytestmark = pytest.mark.portable

#: These have no reference, and tests of their own.
RANDOM = {
    "InplaceUniform": lambda y, *at: (y, 0, 1, *at),
    "NormalFloatFloat": lambda y, *at: (0, 1, *at, y),
}
STATISTICS = ("mean", "rstd", "batch_mean", "batch_rstd")
ROWS = tomllib.loads((files("eaves.qualify") / "world_model.toml").read_text())["row"]
every_operator = pytest.mark.parametrize("name", sorted(CASES))


class Maker:
    def __init__(self, dtype):
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(1)

    def __call__(self, *shape):
        return torch.randn(shape, generator=self.generator).to(self.dtype)


def exact(x):
    if isinstance(x, list):
        return [exact(item) for item in x]
    if torch.is_tensor(x):
        return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)
    return x


def calls(name, dtype, layout=None):
    """Each case's arguments by name, and what the outputs among them should become."""
    for make, reference in CASES[name]:
        inputs = make(Maker(dtype))
        results = reference(*map(exact, inputs))
        outputs = [p.name for p in OPERATORS[name] if p.is_output]
        expected = dict(
            zip(outputs, [results] if torch.is_tensor(results) else results, strict=True)
        )
        remaining, arguments = iter(inputs), {}
        for p in OPERATORS[name]:
            x = expected[p.name] if "written" in p.roles else next(remaining)
            if "written" in p.roles and x is not None:
                floating = torch.float32 if p.name in STATISTICS else dtype
                x = torch.full(x.shape, 77, dtype=floating if x.is_floating_point() else x.dtype)
            arguments[p.name] = relaid(x, layout) if layout and p.is_output else x
        yield arguments, {k: y for k, y in expected.items() if y is not None}


def assert_close(arguments, expected):
    for key, y in expected.items():
        miss = compare(arguments[key], y, None, float(y.double().nan_to_num(0, 0, 0).abs().max()))
        assert miss.error <= 1, (key, miss.detail)


def check_results(name, dtype, layout=None):
    assert CASES[name]
    for arguments, expected in calls(name, dtype, layout):
        run(name, *arguments.values())
        assert_close(arguments, expected)


def refusal(name, *arguments):
    """The error of the first phase."""
    with Client() as client, pytest.raises(AclError) as caught:
        client.prepare(name, *arguments)
    assert str(caught.value).startswith(f"aclnn{name}GetWorkspaceSize: ")
    return caught.value


def drawn(name, dtype, *at):
    y = torch.empty(200_000, dtype=dtype)
    run(name, *RANDOM[name](y, *at))
    return y.double()


def check_distribution(name, dtype):
    y = drawn(name, dtype, 7, 0)
    mean, deviation = (0.5, 12**-0.5) if name == "InplaceUniform" else (0, 1)
    assert abs(y.mean() - mean) < 0.01 and abs(y.std() - deviation) < 0.01
    assert torch.equal(y, drawn(name, dtype, 7, 0))
    for other in (drawn(name, dtype, 7, 4), drawn(name, dtype, 8, 0)):
        assert abs(torch.corrcoef(torch.stack([y, other]))[0, 1]) < 0.01


def test_every_operator_is_tested():
    assert {*CASES, *RANDOM, "TransMatmulWeight"} == set(OPERATORS)


@every_operator
def test_results(name):
    check_results(name, torch.float32)
    check_results(name, torch.float16, "reversed")


@pytest.mark.parametrize(
    ("row", "function"),
    [(r, f) for r in ROWS for f in r.get("interfaces", ()) if f.startswith("aclnn")],
    ids=lambda x: x if isinstance(x, str) else x["id"],
)
def test_workload_rows(row, function):
    name = function.removeprefix("aclnn")
    dtypes = {getattr(torch, dtype) for dtype in row.get("dtypes", ())} | {torch.bfloat16}
    for dtype in filter(lambda d: d.is_floating_point, dtypes):
        (check_distribution if name in RANDOM else check_results)(name, dtype)


@every_operator
def test_null_pointers(name):
    arguments, expected = next(calls(name, torch.float32))
    for p in OPERATORS[name]:
        if "*" in p.type and "may be null" not in p.roles:
            error = refusal(name, *{**arguments, p.name: None}.values())
            assert error.status == acl.NULL_POINTER and f": {p.name}: " in str(error)
    spare = [p.name for p in OPERATORS[name] if p.roles == "written, may be null"]
    run(name, *{**arguments, **dict.fromkeys(spare)}.values())
    assert_close(arguments, {k: y for k, y in expected.items() if k not in spare})


@every_operator
def test_outputs_that_do_not_fit(name):
    arguments, expected = next(calls(name, torch.float32))
    for key in (p.name for p in OPERATORS[name] if "written" in p.roles and p.name in expected):
        y = arguments[key]
        itself = y.new_zeros(1).expand(2, *y.shape)
        assert "its own place" in str(refusal(name, *{**arguments, key: itself}.values()))
        if name.startswith("Inplace"):  # Any shape and dtype will do.
            continue
        longer = y.new_zeros(y.numel() + 1)
        assert refusal(name, *{**arguments, key: longer}.values()).status == acl.BAD_VALUE
        if name not in ("EqTensor", "GtScalar"):
            assert refusal(name, *{**arguments, key: y.bool()}.values()).status == acl.BAD_DTYPE


@every_operator
def test_an_output_may_lie_over_an_input(name):
    for shift in (0, 1):
        arguments, expected = next(calls(name, torch.float32))
        floating = [k for k, x in arguments.items() if getattr(x, "dtype", 0) == torch.float32]
        outs, ins = ([k for k in floating if (k in expected) == side] for side in (True, False))
        if not (outs and ins):
            continue
        x, y = arguments[ins[0]], arguments[outs[0]]
        memory = torch.zeros(x.numel() + y.numel() + 1)
        arguments[outs[0]] = memory[shift : shift + y.numel()].view(y.shape).copy_(y)
        arguments[ins[0]] = memory[: x.numel()].view(x.shape).copy_(x)
        if not name.startswith(("Inplace", "Apply")) and name != "BatchNorm":
            run(name, *arguments.values())
            assert_close(arguments, expected)
        else:  # The output is an input too, and has just been changed.
            apart = {k: v.clone() if torch.is_tensor(v) else v for k, v in arguments.items()}
            outcomes = [attempt(name, given) for given in (arguments, apart)]
            assert outcomes[0] == outcomes[1]
            torch.testing.assert_close(arguments[outs[0]], apart[outs[0]], equal_nan=True)


def attempt(name, arguments):
    try:
        return run(name, *arguments.values())
    except AclError as error:
        return str(error)


@every_operator
def test_the_first_phase_writes_nothing(name):
    arguments, expected = next(calls(name, torch.float32))
    before = {key: arguments[key].clone() for key in expected}
    with Client() as client:
        acl.check(acl.library.aclDestroyAclOpExecutor(client.prepare(name, *arguments.values())))
        client.download()
    torch.testing.assert_close({key: arguments[key] for key in expected}, before, rtol=0, atol=0)


def test_the_first_phase_reads_nothing():
    """Earlier work on the stream may not have made the counts yet."""
    counts, y = torch.tensor([-5, -5]), torch.zeros(3)
    with Client() as client:
        executor = client.prepare("RepeatInterleave", torch.tensor([1.0, 2.0]), counts, 3, y)
        client.launch("InplaceCopy", client.prepare("InplaceCopy", counts, torch.tensor([1, 2])))
        client.launch("RepeatInterleave", executor)
        client.download()
    assert y.tolist() == [1, 2, 2]


@pytest.mark.cpu_only
def test_a_bad_index_fails_the_launch_and_loses_nothing():
    x = torch.arange(6.0).view(3, 2)
    with pytest.raises(AclError, match=r"^aclnnInplaceIndexCopy: .*got 3") as caught:
        run("InplaceIndexCopy", x, 0, torch.tensor([0, 3]), torch.zeros(2, 2))
    assert caught.value.status == acl.BAD_INDEX and x.flatten().tolist() == list(range(6))


def test_floating_scalars_leave_integers_exact():
    x = torch.tensor([2**40 + 1])
    run("InplaceAdds", x, 2.0, 1.0)
    assert x.item() == 2**40 + 3
    assert refusal("InplaceAdds", x, 2.5, 1.0).status == acl.BAD_DTYPE


@pytest.mark.parametrize("name", ["Mul", "Mm", "Softmax"])
def test_a_wider_output_is_not_rounded_on_the_way(name):
    x, y = Maker(torch.bfloat16)(8, 8), torch.empty(8, 8)
    rest = {"Mul": (x, y), "Mm": (x, y, 0), "Softmax": (1, y)}[name]
    run(name, x, *rest)
    x = x.double()
    assert_close({"y": y}, {"y": {"Mul": x * x, "Mm": x @ x, "Softmax": x.softmax(1)}[name]})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_random_ranges(dtype):
    y = torch.empty(100_000, dtype=dtype)
    for low, high in ((-3.3, -1.0), (1000.0, 1024.0), (-0.5, 0.0)):
        run("InplaceUniform", y, low, high, 1, 0)
        assert low <= y.double().min() < low + (high - low) / 50
        assert high > y.double().max() > high - (high - low) / 5
    assert refusal("InplaceUniform", y, 1 + 1e-9, 1 + 2e-9, 1, 0).status == acl.BAD_VALUE
    run("NormalFloatFloat", 3, 0.5, 1, 0, y)
    assert abs(y.double().mean() - 3) < 0.01 and abs(y.double().std() - 0.5) < 0.01


def test_a_weight_keeps_its_bytes_in_the_nz_format():
    w, size = Maker(torch.float16)(5, 7), ctypes.c_size_t()
    before = w.clone()
    run("TransMatmulWeight", w)
    with Client() as client:
        shape = client.convert(acl.SIGNATURES["aclnnCalculateMatmulWeightSizeV2"][0], [5, 7])
        dtype = acl.DTYPES.index(w.dtype)
        acl.check(acl.library.aclnnCalculateMatmulWeightSizeV2(shape, dtype, ctypes.byref(size)))
    assert torch.equal(w, before) and size.value == w.nbytes


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("RotaryPositionEmbedding", {"pairing": 2}),
        ("FusedInferAttentionScoreV2", {"mask": torch.zeros(3, 9, dtype=torch.bool)}),
        ("FusedInferAttentionScoreV2", {"kv_lengths": [4, 4]}),
        ("FusedInferAttentionScoreV2", {"look_ahead": 0}),
        ("FusedInferAttentionScoreV2", {"mask_mode": 3}),
        ("WeightQuantBatchMatmulV2", {"y_scale": torch.ones(1)}),
        ("MaxPool", {"pad": [1, 0, 1, 0]}),
    ],
)
def test_options_of_unknown_meaning_are_refused(name, changes):
    arguments, _ = next(calls(name, torch.float32))
    error = refusal(name, *{**arguments, **changes}.values())
    assert error.status == acl.UNSUPPORTED and next(iter(changes)) in str(error)
