"""What an odd call must do: give the right answer, or a clear error that changes nothing."""

import contextlib
import ctypes

import eaves
import torch
from eaves._lists import gathered
from eaves._ops import FUNCTIONS
from eaves.spec import SPECS
from eaves.spec.check import check, pose, with_derivatives
from eaves.spec.directions import DIRECTIONS, Problem, changed
from eaves.spec.samples import Sampler

from odd import changes

CLEAR = (ValueError, TypeError, IndexError, NotImplementedError, MemoryError)
LARGEST = 1 << 22
M_PERTURB = -6

#: Beside their results.
ALSO_CHANGED = {
    "batch_norm": ["running_mean", "running_var"],
    "hash_table_lookup_or_insert": ["index"],
}

#: Arguments that cannot change alone, or whose other values the reference does not model.
UNMODELLED = {
    "all": ["dim"],  # See docs/numerics.md for an empty one.
    "any": ["dim"],
    "all_gather_matmul": ["a_scale", "b_scale"],  # With an integer bias.
    "complex": ["real"],  # Its reference does not round to the promoted dtype.
    "ctc_loss": ["blank", "zero_infinity"],
    "ctc_loss_backward": ["blank", "zero_infinity"],
    "dynamic_quantize": ["asymmetric", "min_scale"],  # For an empty group.
    "interpolate": ["cubic_coefficient", "exclude_outside"],
    "linspace": ["dtype"],  # Whole numbers lie on a tie.
    "lstm": ["return_gates", "batch_first"],
    "max_pool_backward": ["index_channels"],
    "moe_permute_quant": ["zero_point"],  # For rows of padding.
    "roi_align": ["sampling_ratio", "aligned"],  # Long sums, and samples on the border.
    "roi_align_rotated": ["sampling_ratio", "aligned"],
}


class Refused(Exception):
    pass


def bits(x):
    """NaN has one form, since its payload may depend on the lane."""
    if x.is_complex():
        x = torch.view_as_real(x)
    if x.is_floating_point() and x.itemsize > 1:
        x = x.masked_fill(x.isnan(), torch.nan)
    return x.shape, x.dtype, changes.bytes_of(x).tobytes()


def has_data(x):
    return torch.is_tensor(x) and not x.is_meta


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


class Judge:
    """`outside` is a context for PyTorch's own work, where a crash is not eaves' fault."""

    def __init__(self, trial, outside=contextlib.nullcontext):
        self.trial, self.outside = trial, outside
        self.name, self.random, self.arguments = trial.name, trial.random, trial.arguments
        self.spec, self.function = SPECS[trial.name], FUNCTIONS[trial.name]
        self.problem = Problem(self.name, "forward", self.arguments)
        self.inputs = [x for x in self.arguments.values() if has_data(x)]

    def attempt(self, call, targets=()):
        """Inputs never change, and after an error neither do `targets`."""
        watched = [*self.inputs, *targets]
        before = [bits(x) for x in watched]
        try:
            results = call()
        except (*CLEAR, RuntimeError) as error:
            # PyTorch's allocator raises its own error.
            is_clear = isinstance(error, CLEAR) and str(error).startswith(self.name)
            assert is_clear or "can't allocate memory" in str(error), f"unclear: {error!r}"
            assert list(map(bits, watched)) == before, f"{error!r} came after a write"
            raise Refused from error
        written = {y.untyped_storage().data_ptr() for y in targets}
        for x, old in zip(self.inputs, before, strict=False):
            assert x.untyped_storage().data_ptr() in written or bits(x) == old, "an input changed"
        return results

    def forward(self, filling):
        """New memory holds `filling`, so that a result which reads it differs between calls."""
        targets = self.problem.targets()
        targets += ALSO_CHANGED.get(self.name, ())
        with self.outside():
            copies = {k: x.clone() for k in targets if torch.is_tensor(x := self.arguments[k])}
        arguments = gathered(self.arguments | copies)
        ctypes.CDLL(None).mallopt(M_PERTURB, filling)
        torch.manual_seed(0)
        found = self.attempt(
            lambda: self.function(**arguments), [*filter(has_data, copies.values())]
        )
        return list(copies.values()) if changed(self.name) else listed(found)

    def compare(self, problem, got):
        """Whether the reference takes these arguments too."""
        try:
            with self.outside():
                miss = check(self.spec, problem, got)
        except Exception:
            return False
        assert miss.error <= 1, f"{problem.direction}: {miss}"
        return True

    def has_reference(self):
        """Tolerances are for a spec's own dtypes and domains. Other tests cover special values."""
        ways = {how for hows in self.trial.changed.values() for how in hows}
        is_modelled = self.trial.changed.keys().isdisjoint(UNMODELLED.get(self.name, ()))
        return is_modelled and ways <= {"strides", "misaligned", "shape", "length", "option"}

    def compare_derivatives(self):
        for direction in DIRECTIONS[1:]:
            with contextlib.suppress(Refused):
                if problem := pose(self.spec, self.arguments, direction, Sampler(1)):
                    got = self.attempt(lambda p=problem: p.prepare(self.function)())
                    self.compare(problem, got)

    def compare_with_negative_strides(self):
        arrays = {
            k: changes.backward_array(self.random, x) if torch.is_tensor(x) else x
            for k, x in self.arguments.items()
        }
        found = listed(self.function(**gathered(arrays)))
        found = [arrays[k] for k in self.problem.targets()] if changed(self.name) else found
        self.compare(self.problem, list(map(changes.from_array, found)))

    def derivatives(self, results):
        varied = with_derivatives(self.spec, self.arguments)
        varied = self.random.sample(varied, self.random.randint(min(len(varied), 1), len(varied)))
        given, sampler = gathered(self.arguments), Sampler(1)

        def seed(x):
            y = sampler.tensor(x.shape, x.dtype)
            if self.random.random() < 0.9:
                return y
            return self.random.choice([changes.shape, changes.dtype, changes.strides])(
                self.random, y
            )

        grads = [seed(y) if y.is_floating_point() else None for y in results]
        tangents = {k: seed(self.arguments[k]) for k in varied}
        for call in (
            lambda: eaves.vjp(self.function, grads, varied, **given),
            lambda: eaves.jvp(self.function, tangents, **given),
        ):
            with contextlib.suppress(Refused):
                if varied:
                    self.attempt(call)

    def into(self, results):
        """Outputs with other strides, or one that is wrong, or is an input."""
        outs = [changes.strides(self.random, torch.zeros_like(y)) for y in results]
        at = self.random.randrange(len(outs))
        alike = [x for x in self.inputs if (x.shape, x.dtype) == (outs[at].shape, outs[at].dtype)]
        if alike and self.random.random() < 0.7:
            outs[at] = self.random.choice(alike)
        elif self.random.random() < 0.3:
            outs[at] = self.random.choice([changes.shape, changes.dtype])(self.random, outs[at])
        torch.manual_seed(0)
        self.attempt(lambda: self.function(**gathered(self.arguments), out=outs), outs)
        for out, y in zip(outs, results, strict=True):
            assert out.shape == y.shape, "a wrong out was taken"
            if out.dtype == y.dtype and bits(out) != bits(y):
                # Another layout may add in another order.
                finite = y.double().nan_to_num(0, 0, 0).abs().max() if y.is_floating_point() else 0
                slack = {"rtol": 0.02, "atol": 1e-4 * float(finite)} if finite else {}
                torch.testing.assert_close(out, y, equal_nan=True, **slack)

    def run(self):
        """Gives what became of the call."""
        try:
            results = self.forward(0x55)
        except Refused:
            return "refused"
        if not all(has_data(y) and y.numel() <= LARGEST for y in results):
            return "sized"
        assert list(map(bits, self.forward(0xA3))) == list(map(bits, results)), "two calls differ"
        is_compared = self.has_reference() and self.compare(self.problem, results)
        if is_compared:
            self.compare_with_negative_strides()
        if is_compared and all(y.numel() and y.double().isfinite().all() for y in results):
            self.compare_derivatives()
        if results and not changed(self.name) and self.name not in ALSO_CHANGED:
            self.derivatives(results)
            with contextlib.suppress(Refused):
                self.into(results)
        return "right" if is_compared else "repeatable"
