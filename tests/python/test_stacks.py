"""Qualifying another stack with --impl torch: PyTorch's own, and a plug-in with faults."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from eaves.qualify import runner
from eaves.spec import SPECS

DATA = Path(__file__).with_name("data")
FAULTY = ("--impl=torch", "--device=faulty")


def workload_of(*names, sizes='"1..2^16"', directions=("forward",)):
    rows = (
        f'[[row]]\nid = "{name}"\ncalls = ["{name}(T[E])"]\n'
        f"directions = {list(directions)}\nsymbols = {{ E = {sizes} }}"
        for name in names
    )
    return "\n".join(["format = 1", *rows])


def rows_of(report):
    return {row["id"]: row for row in report["rows"]}


def outcomes(row):
    return [(case["verdict"], case["cause"]) for case in row["cases"]]


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    """Only the process that runs the cases finds it, as torch_faulty."""
    monkeypatch.setenv("PYTHONPATH", str(DATA), prepend=":")


def test_each_fault_is_a_verdict_and_the_run_goes_on(qualify):
    names = ("sigmoid", "sqrt", "cos", "silu", "erf", "sin", "tanh", "log", "relu")
    status, report, printed = qualify(workload_of(*names, sizes="[9, 70001]"), *FAULTY)
    rows = rows_of(report)
    assert (status, report["impl"], report["platform"]) == (1, "torch", "faulty")
    assert {name: row["verdict"] for name, row in rows.items()} == {
        **dict.fromkeys(["sigmoid", "cos", "tanh", "log"], "wrong"),
        **dict.fromkeys(["erf", "sin"], "unsupported"),
        **dict.fromkeys(["sqrt", "silu"], "not run"),
        "relu": "pass",
    }
    assert outcomes(rows["sigmoid"]) == [("wrong", "crash")] * 2
    assert "(Segmentation fault): illegal address in a vector core" in printed
    assert outcomes(rows["sqrt"]) == [("not run", "memory")] * 2
    assert outcomes(rows["silu"]) == [("pass", ""), ("not run", "memory")]
    assert outcomes(rows["log"]) == [("pass", ""), ("wrong", "")]
    assert "sin will fall back to run on the CPU" in printed


def test_a_hang_is_a_verdict_and_is_not_waited_for_again_and_again(qualify):
    text = workload_of("exp", "relu", sizes="[1, 2, 3, 4]")
    rows = rows_of(qualify(text, *FAULTY, "--timeout=5")[1])
    assert outcomes(rows["exp"]) == [("wrong", "timeout")] * 2 + [("not run", "crash")] * 2
    assert rows["exp"]["cases"][0]["detail"] == "no answer in 5 s"
    assert rows["relu"]["verdict"] == "pass"


def test_a_failure_is_replayed_with_the_same_data(qualify, command, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    text = workload_of("gelu", directions=("forward", "backward", "jvp"))
    report = qualify(text, *FAULTY, f"--import={DATA / 'torch_faulty.py'}", "--effort=1")[1]
    cases = report["rows"][0]["cases"]
    assert {(c["direction"], c["verdict"], bool(c["replay"])) for c in cases} == {
        ("forward", "pass", False),
        ("backward", "wrong", True),
        ("jvp", "wrong", True),
    }
    assert [c["kind"] for c in cases if c["timing"]] == ["typical"]
    failure = cases[-2]
    assert command(*shlex.split(failure["replay"])[1:], "--json=again.json")[0] == 1
    assert json.loads(Path("again.json").read_text())["rows"][0]["cases"] == [failure]


def test_a_run_that_was_killed_resumes(qualify, tmp_path):
    text = workload_of("relu", "exp", "tanh", sizes="[9]")
    (tmp_path / "workload.toml").write_text(text)
    flags = [*FAULTY, "--memory=2", "--effort=0", "--json=report.json"]
    words = [sys.executable, "-m", "eaves", "qualify", "workload.toml", *flags]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "[1/3] relu: pass\n"
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "report.json").exists()
    _, report, printed = qualify(text, *FAULTY, "--resume", "--timeout=5")
    assert [row["verdict"] for row in report["rows"]] == ["pass", "wrong", "wrong"]
    assert "Resuming after 1 cases" in printed


def test_only_the_same_run_resumes_and_it_repeats_nothing(qualify, monkeypatch):
    run, ran = runner.Runner.run, []

    def stopping(self, task):
        if len(ran) == 2:
            ran.append("stop")
            raise KeyboardInterrupt
        ran.append(task.case.name)
        return run(self, task)

    monkeypatch.setattr(runner.Runner, "run", stopping)
    text = workload_of("relu", "exp", "tanh", sizes="[5000]")
    status, report, printed = qualify(text, "--effort=1")
    assert (status, report) == (130, None) and "--resume" in printed
    assert "after 0 cases" in qualify(text.replace("5000", "9"), "--effort=1", "--resume")[2]
    del ran[3:]
    status, report, _ = qualify(text, "--effort=1", "--resume")
    assert (status, ran) == (0, ["relu", "exp", "stop", "tanh"])
    assert all(row["cases"][0]["timing"]["seconds"] > 0 for row in report["rows"])
    assert "after 0 cases" in qualify(text, "--effort=1", "--resume")[2]


def test_pytorch_passes_where_it_may_differ_and_fails_where_it_is_wrong(qualify):
    """Its random stream and its ties are its own. Its bfloat16 embedding gradient stalls."""
    rows = rows_of(qualify(None, "--impl=torch", "--rows=O17,O30,O39,O50,O51,O52,O54,O56")[1])
    assert [name for name, row in rows.items() if row["verdict"] != "pass"] == ["O39"]
    assert {c["direction"] for c in rows["O39"]["cases"] if c["verdict"] == "wrong"} == {"backward"}


def test_the_strict_tolerance_tells_rounding_once_from_rounding_every_step(qualify):
    case = "--case=rms_norm_gated(bfloat16[99,128], bfloat16[99,128], bfloat16[128])"
    assert qualify(None, case, "--impl=torch")[0] == 0
    assert qualify(None, case, "--impl=torch", "--tolerance=strict")[0] == 1


def test_what_has_no_reference_is_not_run(qualify):
    status, report, _ = qualify(workload_of("lgamma"), "--impl=torch")
    assert (status, outcomes(report["rows"][0])) == (1, [("not run", "no reference")])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device=faulty"], "others need --impl torch"),
        (["--impl=torch", "--device=npu"], "--device npu: "),
        (["--impl=torch", "--import=torch_absent"], "--import torch_absent: No module"),
    ],
)
def test_a_stack_that_is_not_there(qualify, flags, message):
    status, report, printed = qualify(workload_of("relu"), *flags)
    assert (status, report) == (2, None) and message in printed


def test_random_values_are_held_to_their_distribution():
    x = torch.empty(100_000)
    source = torch.Generator().manual_seed(0)
    normal, uniform = x.clone().normal_(generator=source), x.clone().uniform_(generator=source)

    def passes(name, y):
        return SPECS[name].judge({"x": x, "dtype": None}, [y]).error <= 1

    assert passes("randn_like", normal) and passes("rand_like", uniform)
    assert not any(passes("randn_like", y) for y in (1.1 * normal, normal + 0.05, uniform))
    assert not any(passes("rand_like", y) for y in (uniform**1.1, uniform + 1e-3, normal))


def test_ties_may_go_either_way_but_not_to_one_place():
    x = torch.tensor([3.0, 1, 3, 3])

    def passes(*indices):
        given = {"x": x, "k": 2, "dim": 0, "largest": True, "sorted": True}
        return SPECS["topk"].judge(given, [x[[0, 0]], torch.tensor(indices)]).error <= 1

    assert passes(0, 2) and passes(3, 0)
    assert not (passes(0, 0) or passes(0, 1) or passes(0, 4))
