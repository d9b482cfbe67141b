"""`eaves trace`, and qualifying what it records."""

import textwrap
import tomllib
from pathlib import Path

import pytest

WORLD_MODEL = Path(__file__).resolve().parents[2] / "examples/world_model.py"
PRELUDE = "import sys, torch, eaves\nfrom torch.nn import functional as F\n"


def rows_of(path):
    return {row["id"]: row for row in tomllib.loads(Path(path).read_text())["row"]}


@pytest.fixture
def trace(command):
    """Gives the status, the rows by operator, and all output."""

    def run(program, *words):
        Path("train.py").write_text(PRELUDE + textwrap.dedent(program))
        status, printed = command("trace", "train.py", "-o", "w.toml", *words)
        return status, Path("w.toml").exists() and rows_of("w.toml"), printed

    return run


def test_shapes_strides_dtypes_counts_and_directions(trace):
    status, rows, _ = trace("""
        x = torch.ones(6, 8, dtype=torch.bfloat16, requires_grad=True)
        for _ in range(3):
            y = F.gelu(x.T, approximate="tanh")
        y.backward(y)
        torch.func.jvp(lambda x: x.softmax(-1), (x.float(),), (x.float(),))
        with torch.autograd.forward_ad.dual_level():
            F.silu(torch.autograd.forward_ad.make_dual(x[0], x[1]))
    """)
    assert status == 0
    assert rows["gelu"]["counted"] == {
        "gelu(bfloat16[8,6].strides(1,8), approximate='tanh')": {"forward": 3, "backward": 1}
    }
    assert rows["softmax"]["counted"] == {"softmax(float32[6,8], -1)": {"jvp": 1}}
    assert rows["silu"]["counted"] == {"silu(bfloat16[8])": {"jvp": 1}}
    assert not any("lacking" in row for row in rows.values())


@pytest.mark.parametrize(
    "call",
    [
        "y = torch.nn.RMSNorm(8, 1e-6)(x)",
        "y = eaves.rms_norm(x, torch.ones(8))",
        "with eaves.enabled(): y = F.rms_norm(x, [8], torch.ones(8), 1e-6)",
        "y = torch.compile(torch.nn.RMSNorm(8, 1e-6))(x)",
    ],
)
def test_a_composite_is_one_call_whoever_runs_it(trace, call):
    rows = trace(f"x = torch.ones(6, 8, requires_grad=True)\n{call}\ny.backward(y)")[1]
    assert rows.keys() <= {"rms_norm", "fill", "copy"}
    assert rows["rms_norm"]["counted"] == {
        "rms_norm(float32[6,8], float32[8])": {"forward": 1, "backward": 1}
    }


def test_a_call_that_eaves_spells_otherwise(trace):
    rows = trace("torch.nn.MaxPool2d(3, 2, (1, 0))(torch.ones(1, 2, 8, 8))")[1]
    assert list(rows["max_pool"]["counted"]) == [
        "max_pool(float32[1,2,8,8], ksize=[3,3], strides=[2,2], pads=[1,1,0,0])"
    ]


def test_autocast_is_recorded_as_it_runs(trace):
    rows = trace('with torch.autocast("cpu"): torch.ones(4, 5) @ torch.ones(5, 6)')[1]
    assert list(rows["matmul"]["counted"]) == ["matmul(bfloat16[4,5], bfloat16[5,6])"]


def test_the_program_computes_what_it_would_alone(trace, capsys):
    program = """
        torch.manual_seed(0)
        net = torch.nn.TransformerEncoderLayer(16, 2, 32)
        optimizer = torch.optim.AdamW(net.parameters())
        for _ in range(2):
            loss = F.cross_entropy(net(torch.randn(5, 3, 16))[0], torch.arange(3))
            loss.backward()
            optimizer.step()
        print(loss.item().hex())
    """
    exec(PRELUDE + textwrap.dedent(program), {})
    alone = capsys.readouterr().out
    assert trace(program)[2].startswith(alone)


def test_rows_are_weighted_by_time_and_what_is_lacking_is_named(trace, qualify):
    _, rows, printed = trace("""
        x = torch.ones(300, 300)
        for _ in range(7):
            x.relu(), x.lgamma()
        x.tanh()
    """)
    assert "eaves lacks aten::lgamma." in printed
    assert rows["aten::lgamma"]["lacking"] == [
        "no operator for aten::lgamma(float32[300,300]) and 6 more calls"
    ]
    status, report, printed = qualify(Path("w.toml").read_text(), "--effort=1")
    found = {row["id"]: row for row in report["rows"]}
    assert (status, found["aten::lgamma"]["verdict"]) == (1, "unsupported")
    assert "eaves lacks aten::lgamma (" in printed
    assert sum(row["weight"] for row in found.values()) == pytest.approx(1)
    relu, tanh = (found[name]["cases"][0]["timing"]["torch_seconds"] for name in ("relu", "tanh"))
    assert found["relu"]["weight"] / found["tanh"]["weight"] == pytest.approx(7 * relu / tanh)


def test_a_training_program_is_recorded_and_passes(command, qualify):
    assert command("trace", WORLD_MODEL, "-o", "w.toml", "--", "--mode=stock", "--steps=1")[0] == 0
    rows = rows_of("w.toml")
    assert {way for ways in rows["linear"]["counted"].values() for way in ways} >= {
        "jvp",
        "backward",
    }
    assert {"arange", "linspace"} <= rows.keys()
    assert not any("lacking" in row for row in rows.values())
    report = qualify(Path("w.toml").read_text(), "--memory=64")[1]
    cases = [case for row in report["rows"] for case in row["cases"] if case["call"]]
    assert len(cases) > 100 and {case["verdict"] for case in cases} == {"pass"}


def test_the_program_gets_its_arguments_and_its_folder(trace):
    Path("helper.py").write_text("SIZE = 2")
    program = """
        import helper, os
        os.chdir("/")
        torch.ones(helper.SIZE, int(sys.argv[2])).relu()
    """
    here = Path.cwd()
    trace(program, "--", "-o", "5")
    assert list(rows_of(here / "w.toml")["relu"]["counted"]) == ["relu(float32[2,5])"]


@pytest.mark.parametrize("end", ["1 / 0", "sys.exit(3)", "raise KeyboardInterrupt"])
def test_a_program_that_stops_is_recorded_so_far(trace, end):
    status, rows, printed = trace(f"torch.ones(3).relu()\n{end}")
    assert status == 1 and "relu" in rows and "recorded in part" in printed


def test_bad_input(trace, command):
    assert trace("pass")[:2] == (2, False)
    assert "no such file" in command("trace", "absent.py", "-o", "w.toml")[1]
    assert "that is the script itself" in command("trace", "train.py", "-o", "train.py")[1]
