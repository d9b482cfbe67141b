"""What the CUDA module asks of its runtime, and whether the emulation would notice a fault."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import eaves
import pytest
import torch
from eaves import cli
from eaves._derivatives import bind
from eaves._kinds import Kind
from eaves._ops import OPERATORS
from eaves.qualify.workload import BUILT_IN, load
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.directions import DIRECTIONS
from eaves.spec.samples import Sampler, shapes_of
from eaves.spec.sizing import needs_data
from support import LAYOUTS, assert_right, relaid

pytestmark = pytest.mark.emulated

ROOT = Path(__file__).resolve().parents[2]
CALLS = [Call(f"{name}({text})") for name, spec in SPECS.items() for text in spec.calls]


def depends_on_data(call):
    spec, case = SPECS[call.name], call.case(torch.bfloat16, dict.fromkeys(call.symbols, 5))
    return spec.waits(shapes_of(case)) or needs_data(spec, shapes_of(case))


@pytest.mark.parametrize("call", [c for c in CALLS if not depends_on_data(c)], ids=lambda c: c.text)
def test_no_call_waits_or_takes_from_the_pool(call, emulator):
    case = call.case(torch.bfloat16, dict.fromkeys(call.symbols, 5))
    arguments = Sampler().arguments(SPECS[call.name], case)
    before = emulator.counts.waits, emulator.counts.allocations
    for direction in DIRECTIONS:
        assert_right(case, arguments, direction)
    assert (emulator.counts.waits, emulator.counts.allocations) == before


def test_the_last_duplicate_wins_from_either_end():
    dst, values = torch.zeros(4, 9), torch.arange(36.0).view(4, 9)
    eaves.index_put_tile(dst, torch.tensor([1, -3, -1, 1], dtype=torch.int8), values, 0)
    assert torch.equal(dst, torch.stack([dst[0] * 0, values[3], dst[0] * 0, values[2]]))


def test_repeats_wait_only_if_the_size_is_not_given(emulator):
    x, before = torch.arange(3.0), emulator.counts.waits
    for repeats in (torch.tensor([2, 0, 4]), torch.tensor([2])):
        got = eaves.repeat_interleave(x, repeats, 0, output_size=6)
        assert torch.equal(got, x.repeat_interleave(repeats))
    assert emulator.counts.waits == before
    assert len(eaves.repeat_interleave(x, torch.tensor([1, 5, 1]), 0)) == 7
    assert emulator.counts.waits == before + 1


def test_a_graph_reads_its_inputs_again(emulator):
    def step(x, index):
        wide = eaves.interpolate(eaves.rms_norm(eaves.mul(x, 0.1)), [30_000], mode="linear")
        picked = eaves.index_add(x, 1, index, eaves.sort(x, -1).values)
        return wide, picked, eaves.linear(eaves.cat([x, picked], 0), x[0]), eaves.sum(wide)

    x, index = torch.zeros(1, 3, 300), torch.tensor([0, 0, 2])
    with emulator.capture():
        results = step(x, index)
    x.normal_(generator=torch.manual_seed(0))
    emulator.replay()
    torch.testing.assert_close(results, step(x, index), rtol=0, atol=0)


def test_a_list_is_one_launch(emulator):
    lists = [[torch.ones(1 + i) for i in range(256)] for _ in range(4)]
    before = emulator.counts.launches
    eaves.adamw_step(*lists, 1)
    eaves.cat(lists[0][:40])
    assert emulator.counts.launches == before + 2


@pytest.mark.parametrize("host_layout", LAYOUTS)
@pytest.mark.parametrize("host_dtype", [torch.float32, torch.float64], ids=str)
def test_copies_to_and_from_the_host(host_layout, host_dtype, emulator):
    values = torch.randn(5, 100, generator=torch.manual_seed(0))
    for layout in LAYOUTS:
        host = relaid(values.to(host_dtype, copy=True), host_layout)
        there = relaid(torch.zeros_like(values), layout)
        with emulator.on_host(host):
            before = emulator.counts.waits
            eaves.copy(there, host)
            host.zero_()
            eaves.copy(host, there)
            assert emulator.counts.waits == before + 2
        assert torch.equal(there, values) and torch.equal(host.float(), values)


def test_without_an_allocator_memory_is_from_the_pool_and_calls_wait(emulator):
    class Foreign(Kind):
        stream = emulator.STREAM

        def adopt(self, dlpack):
            return dlpack

    x, host = torch.arange(300.0).flip(0), torch.empty(300, dtype=torch.int64)
    allocations, waits = emulator.counts.allocations, emulator.counts.waits
    (order,) = OPERATORS["argsort"].call(Foreign(), tuple(bind("argsort", [x], {}).values()))
    assert emulator.counts.allocations > allocations + 1 and emulator.counts.waits == waits + 1
    assert order.__dlpack_device__() == (2, emulator.DEVICE)
    with emulator.on_host(host):
        OPERATORS["copy"].call(Foreign(), (host, order))
    assert torch.equal(host, x.argsort())


def test_one_value_may_stay_on_the_host(emulator):
    x, value, row = torch.ones(4), torch.tensor(3.0), torch.arange(4.0)
    with emulator.on_host(value):
        assert eaves.mul(x, value).tolist() == [3] * 4
    with emulator.on_host(row):
        assert eaves.copy(torch.empty(2, 4), row).tolist() == [[0, 1, 2, 3]] * 2
        with pytest.raises(ValueError, match="expected a tensor on cuda:1, got cpu"):
            eaves.mul(x, row)


@pytest.mark.parametrize("row", load(BUILT_IN).rows, ids=lambda row: row.id)
def test_the_workload(row, request):
    if not request.config.getoption("--workload"):
        pytest.skip("it takes minutes, so it needs --workload")
    assert cli.main(["qualify", "--rows", row.id, "--memory=1", "--effort=0"]) == 0


def python(code, **environment):
    """In a process of its own, since a failed device stays failed."""
    start = "import devices, eaves, torch; devices.install('emulated')\n"
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/python")} | environment
    return subprocess.run(
        [sys.executable, "-c", start + code], env=environment, capture_output=True, text=True
    )


BAD_VALUES = {
    "embedding: indices: expected values from 0 to 2, got 3": "embedding(bad, x)",
    "index_add: index: expected values from 0 to 2, got 3": "index_add(x, 0, bad, x[:2])",
    "masked_scatter: mask count: expected values from 0 to 2, got 12": (
        "masked_scatter(x, x > 0, x[0, :2])"
    ),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_a_bad_value_is_reported_at_the_next_wait(message):
    run = python(f"x, bad = torch.ones(3, 4), torch.tensor([1, 3]); eaves.{BAD_VALUES[message]}")
    assert message in run.stdout
    assert "device-side assert" in run.stderr and "Sanitizer" not in run.stderr


def module_with(fault, folder):
    """The emulated module, with one piece of copy.cu's text replaced."""
    build, source = Path(os.environ["EAVES_BUILD_DIR"]), ROOT / "src/platform/cuda/copy.cu"
    assert source.read_text().count(fault[0]) == 1
    (folder / "copy.cu").write_text(source.read_text().replace(*fault))
    commands = json.loads((build / "compile_commands.json").read_text())
    words = shlex.split(
        next(
            c["command"]
            for c in commands
            if c["file"] == str(source) and "emulated" in c["command"]
        )
    )
    good = words[words.index("-o") + 1]
    ninja = ["ninja", "-C", build, "-t", "commands", "-s", "libeaves_emulated.so"]
    link = subprocess.check_output(ninja, text=True).replace(good, str(folder / "copy.o"))
    compiler = [*words[: words.index("-o")], "-o", folder / "copy.o", "-c", folder / "copy.cu"]
    plain = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
    subprocess.run(compiler, cwd=build, env=plain, check=True)
    link = link.replace("-o libeaves_emulated.so", f"-o {folder}/module.so")
    subprocess.run(link, shell=True, cwd=build, env=plain, check=True)
    return str(folder / "module.so")


FAULTS = {
    "heap-buffer-overflow": ("line < columns ?", "true ?"),
    "AssertionError": ("__syncthreads();", ""),
}


@pytest.mark.parametrize("symptom", FAULTS, ids=["no bounds check", "no barrier"])
def test_a_planted_fault_is_caught(symptom, tmp_path):
    test = "import test_cuda; test_cuda.test_a_transpose_with_ragged_tiles()"
    run = python(test, EAVES_CUDA_MODULE=module_with(FAULTS[symptom], tmp_path))
    assert run.returncode != 0 and symptom in run.stderr, run.stderr
