"""The qualify command. Nothing here asserts on a time."""

import math

import eaves
import pytest
import torch
from eaves._ops import FUNCTIONS
from eaves.qualify import costs, planning, runner, workload
from eaves.spec import directions

SMALL = """
format = 1
name = "small"
[[row]]
id = "norm"
title = "归一化 [bold]"
dtypes = ["bfloat16", "float32"]
directions = ["forward", "backward", "jvp"]
calls = ["rms_norm(T[R,D], T[D])"]
symbols = { R = "1..2^20", D = [7, 72] }
"""


def test_another_device_gets_copies_and_the_transfer_rows(qualify):
    """cpu:0 counts as a device apart from the host, so it takes the path of a GPU."""
    for device, transfers in (("cpu", 0), ("cpu:0", 8)):
        status, report, _ = qualify(None, "--rows=O13,O45,O57", f"--device={device}", "--effort=1")
        timed = [case["call"] for row in report["rows"] for case in row["cases"] if case["timing"]]
        assert status == 0 and sum(".cpu()" in call for call in timed) == transfers


@pytest.mark.parametrize("device", ["cuda:99", "meta", "cpu:x", ""])
def test_a_device_that_is_not_there(qualify, device):
    status, report, printed = qualify(SMALL, f"--device={device}")
    assert (status, report) == (2, None) and "--device" in printed


def test_torch_compile_is_timed_forward_in_the_first_dtype(qualify):
    status, report, printed = qualify(SMALL, "--compile", "--effort=1")
    timed = [case for case in report["rows"][0]["cases"] if case["timing"]]
    (compiled,) = [case for case in timed if case["timing"]["compiled_speedup"]]
    assert status == 0 and "Compiled" in printed
    assert compiled["direction"] == "forward" and "bfloat16" in compiled["call"]


def test_the_built_in_workload(qualify):
    status, report, printed = qualify(None)
    verdicts = {row["id"]: row["verdict"] for row in report["rows"]}
    assert list(verdicts.values()) == ["pass"] * 49
    assert (status, report["format"], report["platform"]) == (0, 1, eaves.platform())
    assert "49 pass" in printed


def test_a_report_has_every_case_and_its_timing(qualify):
    status, report, printed = qualify(SMALL, "--effort=1")
    (row,) = report["rows"]
    assert (status, row["verdict"]) == (0, "pass")
    assert "归一化 [bold]" in printed
    assert {c["kind"] for c in row["cases"]} == {"corner", "awkward", "typical"}
    timed = [c for c in row["cases"] if c["timing"]]
    assert [c["direction"] for c in timed] == ["forward", "backward", "jvp"] * 2
    x, w = workload.Call(timed[0]["call"]).case(torch.float32, {}).tensors()
    expected = [2 * x.nbytes + w.nbytes, 3 * x.nbytes + 2 * w.nbytes, 4 * x.nbytes + w.nbytes]
    assert [c["timing"]["bytes"] for c in timed[:3]] == expected


def truncated(x, w, eps, **options):
    y = eaves.rms_norm(x.float(), w, eps)
    return (
        (y.view(torch.int32) & -65536).view(torch.float32).bfloat16().nextafter(torch.zeros_like(x))
        if x.dtype == torch.bfloat16
        else y
    )


def one_bad_element(x, w, eps, **options):
    y = eaves.rms_norm(x, w, eps).clone()
    if x.numel() > 400_000:
        y[len(y) // 3, -1] += 0.25
    return y


def raises(x, w, eps, **options):
    raise RuntimeError("out of order")


FAULTS = {
    "rounds toward zero, twice": truncated,
    "one element of a large tensor": one_bad_element,
    "eps in the wrong place": lambda x, w, eps, **_: eaves.rms_norm(x, w, eps**0.5 / 30),
    "a NaN": lambda x, w, eps, **_: eaves.rms_norm(x, w, eps).index_fill(
        1, torch.tensor(6), math.nan
    ),
    "the wrong dtype": lambda x, w, eps, **_: eaves.rms_norm(x.double(), w, eps),
    "the wrong shape": lambda x, w, eps, **_: eaves.rms_norm(x, w, eps).squeeze(0),
    "no weight gradient": lambda x, w, eps, **_: eaves.rms_norm(x, w.detach() + 0 * w, eps),
    "an exception": raises,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_kernel_is_caught(qualify, monkeypatch, fault):
    prepare = directions.Problem.prepare
    monkeypatch.setattr(
        directions.Problem,
        "prepare",
        lambda self, f: prepare(self, FAULTS[fault] if f is FUNCTIONS["rms_norm"] else f),
    )
    status, report, printed = qualify(SMALL.replace(', "jvp"', ""))
    assert (status, report["rows"][0]["verdict"]) == (1, "wrong")
    assert "wrong: rms_norm(" in printed
    passed = any(case["verdict"] == "pass" for case in report["rows"][0]["cases"])
    assert passed or fault in ("a NaN", "the wrong dtype", "an exception")


def test_a_wrong_tangent_is_caught(qualify, monkeypatch):
    jvp = eaves.jvp
    monkeypatch.setattr(eaves, "jvp", lambda f, t, **a: jvp(f, {"x": t["x"]}, **a))
    wrong = {
        c["direction"] for c in qualify(SMALL)[1]["rows"][0]["cases"] if c["verdict"] == "wrong"
    }
    assert wrong == {"jvp"}


def test_cases_stay_within_the_ranges_and_the_budget():
    limits = planning.Limits(64 << 20)
    for row in workload.load(workload.BUILT_IN).rows:
        for task in planning.plan(row, limits):
            assert task.kind != "typical" or costs.cost_of(task.case).size <= 64 << 20
    text = SMALL.replace('R = "1..2^20", D = [7, 72]', 'N = "3..900", "R,D" = [[2, 5], [4, 9]]')
    (row,) = workload.parse(text.replace("T[R,D]", "T[N,R,D]")).rows
    found = {next(task.case.tensors()).shape for task in planning.plan(row, limits)}
    assert {shape[1:] for shape in found} == {(2, 5), (4, 9)}
    assert (min(found)[0], max(found)[0]) == (3, 900)


def test_what_did_not_run_says_so(qualify):
    status, report, printed = qualify(SMALL.replace("[7, 72]", "[4000000]"))
    assert (status, report["rows"][0]["verdict"]) == (1, "not run")
    assert "over the budget" in printed
    status, report, printed = qualify(SMALL, "--dry-run")
    assert (status, report["rows"][0]["verdict"]) == (0, "not run")
    assert "rms_norm(bfloat16[1,7], bfloat16[7])" in printed


def test_a_full_run_reaches_the_limits_or_says_why_not(qualify, monkeypatch):
    monkeypatch.setattr(runner, "available_memory", lambda: 1400 << 20)
    status, report, printed = qualify(SMALL, "--full")
    limits = [c for c in report["rows"][0]["cases"] if c["kind"] == "limit"]
    assert status == 0 and {c["verdict"] for c in limits} == {"pass", "not run"}
    assert {c["call"] for c in limits if c["verdict"] == "not run"} == {
        f"rms_norm({t}[1048576,72], {t}[72])" for t in ("bfloat16", "float32")
    }
    assert "GiB of memory; 1.2 GiB is free" in printed


@pytest.mark.parametrize("rows", [slice(-1, None), slice(5, 6), slice(None)], ids=str)
def test_a_full_run_misses_no_row(qualify, monkeypatch, rows):
    def faulty(x):
        y = eaves.relu(x)
        y[rows] += x.numel() > 5_000_000
        return y

    prepare = directions.Problem.prepare
    monkeypatch.setattr(
        directions.Problem,
        "prepare",
        lambda self, f: prepare(self, faulty if f is FUNCTIONS["relu"] else f),
    )
    text = 'format = 1\n[[row]]\nid = "r"\ncalls = ["relu(T[R,7])"]\nsymbols = { R = "1..2^20" }'
    cases = qualify(text, "--full")[1]["rows"][0]["cases"]
    assert [c["kind"] for c in cases if c["verdict"] == "wrong"] == ["limit"]


def test_an_unknown_operator_is_unsupported(qualify):
    status, report, printed = qualify(SMALL.replace("rms_norm(", "rms_nrom("))
    assert (status, report["rows"][0]["verdict"]) == (1, "unsupported")
    assert "no operator rms_nrom; the nearest is rms_norm" in printed


def test_an_option_that_eaves_lacks_is_unsupported(qualify):
    status, report, printed = qualify(
        SMALL.replace("rms_norm(T[R,D], T[D])", "normalize(T[R,D], 3.0)")
    )
    assert (status, report["rows"][0]["verdict"]) == (1, "unsupported")
    assert "p: expected 1 or 2" in printed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows(qualify, encoding):
    assert qualify(SMALL.replace("\n", "\r\n").encode(encoding), "--dry-run")[0] == 0


BAD_EDITS = [
    ("format = 1", "", "format: expected a line `format = 2`, got nothing"),
    ("format = 1", "format = 3", "format 3 needs a newer eaves"),
    ("[[row]]", "[[row]", "line 4"),
    ("[[row]]", "[row]", "row: expected [[row]] tables"),
    ("dtypes", "dtype", "row norm: key: expected one of"),
    ('"float32"', '"fp32"', "row norm: dtypes: expected some of"),
    ('"jvp"', '"up"', "directions: expected some of forward, backward, jvp, got 'up'"),
    ('"1..2^20"', '"9..1"', "symbols.R: expected a size"),
    ("[7, 72]", "[7, -1]", "symbols.D: expected a size"),
    ("D = [", '"D,R" = [', "symbols.D,R: expected a list of lists of 2 sizes"),
    ("T[D])", "T[Q])", "expected the symbols R, D, got 'Q'"),
    ("T[D])", "T[D+1])", "w: expected shape [7] (x's last axis), got [8]"),
    ("T[D])", "T[D//0])", "by zero"),
    ("T[D])", "T[D], epsilon=1)", "unexpected keyword argument 'epsilon'"),
    ("T[D])", "T[D]", "cannot read"),
    ("T[D])", "T[D].permute(3))", "rms_norm("),
    ("T[D])", "T[D**D**D])", "expected a tensor, a literal or a known symbol"),
    ("T[D])", "T[D].data.mul_(2))", "expected a tensor, a literal or a known symbol"),
    ("T[D])", "T[D*999999999999*999999999999])", "row norm"),
    ('name = "small"', SMALL.partition('"small"')[2], "id: expected one that no other row has"),
    ("[7, 72]", f"[{'9' * 5000}]", "line 10: expected a number of at most 1,000 digits"),
    ("format = 1", f"format = 0x{'f' * 5000}", "line 2: expected a number of at most"),
    ("[7, 72]", f"[{2**63}]", "symbols.D: expected a size"),
    ("[7, 72]", "[" * 5000 + "]" * 5000, "nested too deeply"),
    ("title", "'a' . b." * 20_000 + "title", "line 6: expected a key of at most 16 parts"),
    ("title", f"seconds = {10**400}\ntitle", "seconds: expected 0, or 1e-12 to 1e12, got 1000"),
    ("title", "seconds = 1e308\ntitle", "seconds: expected 0, or 1e-12 to 1e12, got 1e+308"),
    ("title", f'counted."relu(bool[1])".jvp = {10**400}\ntitle', "expected counts such as"),
    ("T[D])", f"{'-' * 9000}1)", "cannot read 'rms_norm("),
    ("T[D])", f"T[0x{'f' * 5000}])", "too large to print"),
    ("T[D])", f"T[{'1099511627776,' * 400}])", "row norm: rms_norm(bfloat16[1,7], bfloat16[1099"),
    ("T[D])", f"[{'*[T[1]]*4096,' * 1000}])", "expected at most 65,536 values"),
    (
        "D = [",
        "".join(f"S{i} = 1, " for i in range(300)) + "D = [",
        "expected at most 256, got 302",
    ),
    ("[7, 72]", str([*range(1, 100_001)]), "row norm: expected at most 200,000 cases"),
]


@pytest.mark.parametrize(("old", "new", "message"), BAD_EDITS, ids=lambda text: text[:24])
def test_a_bad_workload_is_explained(qualify, old, new, message):
    status, report, printed = qualify(SMALL.replace(old, new))
    assert (status, report) == (2, None)
    assert message in printed and len(printed) < 1100


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_strings_and_comments_may_hold_what_keys_and_numbers_may_not(quote):
    text = "a." * 99 + "9" * 2000
    given = SMALL.replace('"small"', f"{quote}{text}{quote} # it's {text}")
    assert workload.parse(given).name == text


@pytest.mark.parametrize(
    ("call", "expected", "message"),
    [
        ("nsa_compress(T[8,2,4], T[3,2], 0, offsets=int32[4])", 2, "by zero"),
        ("expand_into_jagged_permute('x', int32[4])", 2, "jagged_permute('x', int32[4]): "),
        ("deform_conv2d(T[1,4,4,4], T[1,2,4,4], T[0,4,1,1])", 0, "r typical deform_conv2d("),
    ],
)
def test_arguments_that_a_specs_formulas_do_not_expect(qualify, call, expected, message):
    status, _, printed = qualify(f'format = 2\n[[row]]\nid = "r"\ncalls = ["{call}"]', "--dry-run")
    assert status == expected and message in printed


@pytest.mark.parametrize("call", ["unbind(T[E])", "split(T[E], 1)", "chunk(T[E], E)"])
def test_a_call_with_millions_of_results_is_cut_down_or_left_out(monkeypatch, call):
    monkeypatch.setattr(costs, "MOST_PARTS", 50)

    def planned(sizes):
        text = f'format = 2\n[[row]]\nid = "r"\ncalls = ["{call}"]\nsymbols.E = {sizes}'
        tasks = planning.plan(workload.parse(text).rows[0], planning.Limits(1 << 30))
        return {(next(task.case.tensors()).shape[0], task.verdict) for task in tasks}

    assert planned([50, 51, 2**24]) == {(50, ""), (51, "not run"), (2**24, "not run")}
    found = planned('"1..2^24"')
    assert max(found) == (50, "") and not any(verdict for _, verdict in found)


def test_bad_paths_and_rows(qualify, tmp_path):
    source = tmp_path / "workload.toml"
    for text, flag, message in [
        (SMALL, "--rows=norm,O99", "no row 'O99'"),
        (SMALL, f"--json={tmp_path}/absent/report.json", "cannot write"),
        (b"\xff\x00\xff", "--dry-run", "expected a TOML file in UTF-8"),
        (None, f"{tmp_path}/absent.toml", "No such file"),
        (SMALL, f"--json={source}", "that is the workload itself"),
    ]:
        status, _, printed = qualify(text, flag)
        assert (status, message in printed) == (2, True)
    assert source.read_text() == SMALL
