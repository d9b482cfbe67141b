"""Every operator against its spec: each call, dtype and direction, at awkward sizes and strides."""

import itertools
import random
import zlib

import pytest
import torch
from eaves._lists import gathered
from eaves._ops import FUNCTIONS, OPERATORS
from eaves.spec import SPECS
from eaves.spec.calls import Call
from eaves.spec.check import differentiable
from eaves.spec.chunks import results_of
from eaves.spec.directions import DIRECTIONS, Problem, changed
from eaves.spec.samples import Sampler
from support import LAYOUTS, SIZES, assert_right, relaid
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)

pytestmark = pytest.mark.portable

FLOATING = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
CALLS = [Call(f"{name}({text})") for name, spec in SPECS.items() for text in spec.calls]
# PyTorch has no such operator, or none whose layout eaves follows.
OWN_LAYOUT = (
    "alpha_blend",
    "fused_lstm_cell",
    "max_pool_backward",
    "foreach_pow",
    "rms_norm",
    "rms_norm_with_stats",
    "rms_norm_gated",
    "l2norm",
    "ada_layer_norm",
    "rope",
)
every_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.text)


def samples(call, dtype, count, most=20_000):
    """Seeded arguments. One symbol at a time is large, as far as `most` elements allow."""
    chooser = random.Random(zlib.crc32(f"{call.text} {dtype} {most}".encode()))
    for _ in range(count if call.symbols else 1):
        sizes, room = {}, most
        for symbol in chooser.sample(call.symbols, len(call.symbols)):
            sizes[symbol] = chooser.choice([n for n in SIZES if n <= room])
            room //= sizes[symbol]
        case = call.case(dtype, sizes)
        yield case, Sampler(chooser.getrandbits(32)).arguments(SPECS[call.name], case), chooser


def test_every_operator_has_a_spec():
    assert set(SPECS) == set(OPERATORS)


@every_call
@pytest.mark.parametrize("dtype", FLOATING, ids=str)
def test_directions(call, dtype, rounds):
    for case, arguments, _ in samples(call, dtype, 3 * rounds):
        for direction in DIRECTIONS:
            assert_right(case, arguments, direction)


@pytest.mark.kernels
@every_call
def test_layouts(call, rounds):
    for dtype in (torch.bfloat16, torch.float32):
        for case, arguments, chooser in samples(call, dtype, 3 * rounds):
            moved = {k: relaid(x, chooser.choice(LAYOUTS)) for k, x in arguments.items()}
            for direction in DIRECTIONS:
                assert_right(case, moved, direction, seed_layout=chooser.choice(LAYOUTS))


@every_call
def test_each_argument_alone(call):
    for case, arguments, _ in samples(call, torch.float32, 1):
        for name, direction in itertools.product(differentiable(arguments), DIRECTIONS[1:]):
            assert_right(case, arguments, direction, varied=[name])


@pytest.mark.parametrize("call", [c for c in CALLS if SPECS[c.name].integers], ids=lambda c: c.text)
def test_integers(call):
    for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64):
        for case, arguments, _ in samples(call, dtype, 2):
            assert_right(case, arguments, "forward")


@pytest.mark.kernels
@every_call
def test_threads_do_not_change_the_bits(call, rounds, threads):
    for dtype in (torch.bfloat16, torch.float32):
        for case, arguments, _ in samples(call, dtype, rounds, most=400_000):
            for direction in DIRECTIONS:
                threads(3)
                problem, expected = assert_right(case, arguments, direction)
                for count in (1, 7) if problem and not SPECS[call.name].uses_library else ():
                    threads(count)
                    found = problem.prepare(FUNCTIONS[call.name])()
                    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@every_call
def test_empty_tensors_follow_pytorch(call):
    spec = SPECS[call.name]
    for empty in call.symbols:
        case = call.case(torch.float32, {s: 0 if s == empty else 3 for s in call.symbols})
        arguments = Sampler().arguments(spec, case)
        problem = Problem(call.name, "forward", arguments)
        try:
            problem.prepare(spec.peer or spec.reference)()
            problem.prepare(spec.reference)()
        except (IndexError, RuntimeError, ValueError):
            # Where PyTorch refuses, eaves does too, or has nothing to compute.
            try:
                assert not any(y.numel() for y in problem.prepare(FUNCTIONS[call.name])())
            except (IndexError, ValueError) as error:
                assert f"{call.name}: " in str(error)
        else:
            assert_right(case, arguments, "forward")
            assert_right(case, arguments, "backward")


@pytest.mark.parametrize("call", [c for c in CALLS if not changed(c.name)], ids=lambda c: c.text)
def test_out_meta_and_layout(call):
    spec, function = SPECS[call.name], FUNCTIONS[call.name]
    for _, arguments, chooser in samples(call, torch.bfloat16, 3):
        problem = Problem(call.name, "forward", arguments)
        results = problem.call(function)
        layouts = [(y.shape, y.stride(), y.dtype) for y in results]
        assert [(y.shape, y.stride(), y.dtype) for y in results_of(spec, arguments)] == layouts

        outs = [relaid(torch.zeros_like(y), chooser.choice(LAYOUTS)) for y in results]
        function(**gathered(arguments), out=outs)
        torch.testing.assert_close(outs, results)

        first = next(k for k, x in arguments.items() if torch.is_tensor(x))
        x = arguments[first]
        if len(results) == 1 and (x.shape, x.dtype) == (results[0].shape, results[0].dtype):
            alias = x.clone()
            function(**gathered({**arguments, first: alias}), out=alias)
            assert torch.equal(alias, results[0])

        if min(x.shape, default=1) > 1 and call.name not in OWN_LAYOUT:
            turned = {first: relaid(x, "reversed")}
            ours = problem.call(function, turned)[0]
            theirs = problem.call(spec.peer or spec.reference, turned)[0]
            assert ours.is_contiguous() == theirs.is_contiguous()


@pytest.mark.cpu_only
@every_call
def test_what_is_timed_beside_eaves_stays_on_its_device(call):
    """On tensors that only say that they are on a GPU."""
    spec, case = SPECS[call.name], call.case(torch.float32, dict.fromkeys(call.symbols, 3))
    real = Sampler().arguments(spec, case)
    with FakeTensorMode(allow_non_fake_inputs=True):
        arguments = {
            k: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
            if torch.is_tensor(x)
            else x
            for k, x in real.items()
        }
        try:
            results = Problem(call.name, "forward", arguments).call(spec.peer or spec.reference)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return
    assert all(y.is_cuda for y in results)
