"""Catalogue names, in `eaves ops`, in workloads and in sheets. test_specs.py checks their calls."""

import builtins
import collections

import eaves
import pytest
import torch
from eaves import catalogue
from eaves._lists import gathered
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import Problem
from eaves.spec.samples import Sampler
from test_sheet_rows import operators, read
from torch.utils._pytree import tree_leaves


def test_each_name_stands_once():
    names = collections.Counter(name for v in catalogue.variants() for name in v.names)
    assert [name for name, count in names.items() if count > 1] == []


def sample(text):
    call = Call(text if "(" in text else f"{text}({SPECS[text].calls[0]})")
    case = call.case(torch.float32, dict.fromkeys(call.symbols, 3))
    return call, Sampler().arguments(SPECS[call.name], case)


@pytest.mark.parametrize("variant", catalogue.variants(), ids=lambda v: v.names[0])
def test_the_call_that_is_shown_runs(variant):
    call, arguments = sample(variant.calls[0])
    assert all(f"{name}=" in " ".join(variant.in_python()) for name in variant.fixed)
    torch.manual_seed(0)
    expected = Problem(call.name, "forward", arguments).prepare(FUNCTIONS[call.name])()
    names = {"eaves": eaves, "inf": torch.inf, **gathered(arguments)}
    names |= {"grad": (*(torch.ones_like(y) for y in expected[:1]), *[None] * (len(expected) - 1))}
    names |= {k: getattr(torch, k) for k in eaves._kinds.DTYPE_NAMES} | gathered(arguments)
    torch.manual_seed(0)
    found = eval(variant.in_python()[0], names)
    if variant.backward:
        wanted = [gathered(arguments)[k] for k in variant.backward]
        assert [y.shape for y in tree_leaves(found)] == [x.shape for x in tree_leaves(wanted)]
    elif found is not None:
        torch.testing.assert_close(
            torch.as_tensor(found[0] if isinstance(found, tuple) else found),
            expected[0],
            equal_nan=True,
        )


def test_ops_shows_the_variant(command):
    assert (
        "floor_div is eaves.div(x, other, rounding_mode='floor')" in command("ops", "floor_div")[1]
    )
    assert "eaves.vjp(eaves.mish, grad, ['x'], x)" in command("ops", "mish_grad")[1]
    assert "eaves.add(x, other, out=x)" in command("ops", "assign_add")[1]
    assert "the project's own reading" in command("ops", "axpy")[1]


def test_a_workload_takes_catalogue_names(qualify):
    status, report, printed = qualify("""
        format = 2
        [[row]]
        id = "A"
        calls = ["floor_div(T[9], T[9])", "fast_gelu_grad(T[9])",
                 "fast_gelu(T[9], approximate='tanh')"]
    """)
    assert status == 0, printed
    assert {(case["call"], case["direction"]) for case in report["rows"][0]["cases"]} == {
        ("div(float32[9], float32[9], rounding_mode='floor')", "forward"),
        ("gelu(float32[9], approximate='sigmoid')", "backward"),
        ("gelu(float32[9], approximate='tanh')", "forward"),
    }


def test_a_sheet_keeps_what_a_name_fixes():
    for name, variant in catalogue.by_name().items():
        row = read(name)
        assert operators(row), name
        if name in OPERATORS or Call(row["calls"][0]).name != variant.operator:
            continue  # An operator has the name itself.
        assert ("backward" in row["directions"]) >= bool(variant.backward), name
        call = Call(row["calls"][0])
        case = call.case(torch.float32, dict.fromkeys(call.symbols, 4))
        given = eaves._derivatives.bind(case.name, case.args, case.kwargs)
        wanted = sample(variant.calls[0])[1]
        assert [given[k] for k in variant.fixed] == [wanted[k] for k in variant.fixed], name


def test_a_star_import_hides_no_more_builtins_than_it_did_at_first():
    names = {}
    exec("from eaves import *", names)
    assert names.keys() & vars(builtins).keys() == {"abs", "max", "min", "pow", "sum"}
    assert {"rms_norm", "Ranked", "enabled", "vjp"} <= names.keys()
