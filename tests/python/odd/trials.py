"""Odd calls. A trial is decided by its operator's name and its number."""

import contextlib
import dataclasses
import zlib
from random import Random

import torch
from eaves._lists import gathered, list_name, spread
from eaves._ops import OPERATORS
from eaves.spec import SPECS
from eaves.spec.calls import Call, TensorArgument
from eaves.spec.samples import Sampler, shapes_of
from support import SIZES

from odd import changes

FLOATING = [torch.float32, torch.bfloat16, torch.float32, torch.float16, torch.float64]
OF_TENSORS = [changes.strides, changes.dtype, changes.shape, changes.values] * 3
OF_TENSORS += [changes.misaligned]


def shown(x):
    if isinstance(x, list | tuple):
        return f"[{', '.join(map(shown, x))}]"
    if not torch.is_tensor(x):
        return repr(x)
    return repr(TensorArgument(x.dtype, x.shape, strides=None if x.is_contiguous() else x.stride()))


@dataclasses.dataclass
class Trial:
    name: str
    arguments: dict
    """With each item of a list under its own name."""
    changed: dict
    """How each odd argument was made so."""
    random: Random

    def __str__(self):
        defaults = {p.name: p.default for p in OPERATORS[self.name].parameters if not p.required}
        given = {k: shown(x) for k, x in gathered(self.arguments).items()}
        listed = (f"{k}={x}" for k, x in given.items() if x != shown(defaults.get(k, ...)))
        return f"{self.name}({', '.join(listed)}), changed: {self.changed}"


def cases_of(name, random, sizes, most):
    """Two of its samples, with the same dtype and sizes."""
    calls = [Call(f"{name}({text})") for text in random.choices(SPECS[name].calls, k=2)]
    symbols, chosen = sorted({*calls[0].symbols, *calls[1].symbols}), {}
    for symbol in random.sample(symbols, len(symbols)):
        chosen[symbol] = random.choice([n for n in sizes if n <= most])
        most //= chosen[symbol]
    dtype = random.choice(FLOATING)
    return [call.case(dtype, chosen) for call in calls]


def crossed(first, second, random):
    """The first case, with some of the options that only the second has."""
    names = [p.name for p in OPERATORS[first.name].parameters]
    own, other = (dict(zip(names, x.args, strict=False)) | x.kwargs for x in (first, second))
    added = {k: x for k, x in other.items() if k not in own and random.random() < 0.6}
    return dataclasses.replace(first, kwargs=first.kwargs | added), list(added)


def change_one(trial):
    random, arguments, op = trial.random, trial.arguments, OPERATORS[trial.name]
    key = random.choice(list(arguments))
    if torch.is_tensor(arguments[key]) and arguments[key].is_meta:
        return
    parameter, x = next(p for p in op.parameters if p.name == list_name(key)), arguments[key]
    tensors = [k for k, y in arguments.items() if torch.is_tensor(y)]
    if not parameter.type.startswith("tensor"):
        arguments[key] = changes.option(random, op.name, parameter, x)
        if key in ("iterations", "spatial_scale") and changes.is_extreme(arguments[key]):
            arguments[key] = -1  # It would rightly take very long.
        how = "extreme" if changes.is_extreme(arguments[key]) else "option"
    elif key != parameter.name and random.random() < 0.1:
        whole = gathered(arguments)
        whole[parameter.name] = random.choice([[], whole[parameter.name] + [x]])
        how, trial.arguments = "length", spread(op, whole)
    elif tensors and random.random() < (0.1 if key in tensors else 0.6):
        other = random.choice(tensors)
        how, arguments[key] = f"is {other}", arguments[other]
    else:
        change = random.choice([*OF_TENSORS * (key in tensors), changes.other_kind])
        how, arguments[key] = change.__name__, change(random, x)
    trial.changed.setdefault(key, []).append(how)


def trial_of(name, number):
    """Every eighth has no data, and sizes whose products may overflow."""
    random = Random(zlib.crc32(f"{name} {number}".encode()))
    if number % 8 == 7 and (arguments := without_data(name, random)):
        trial, count = Trial(name, arguments, {}, random), random.randrange(2)
    else:
        trial = with_data(name, number, random)
        count = random.choice([0, 0, 1] if trial.changed else [1, 1, 1, 2, 3])
    for _ in range(count):
        change_one(trial)
    return trial


def with_data(name, number, random):
    case, other = cases_of(name, random, SIZES, random.choice([50, 50, 600, 3000]))
    if any(x.nbytes > 1 << 22 for x in (*case.tensors(), *other.tensors())):
        case, other = cases_of(name, random, SIZES, 50)
    if number % 2:
        mixed, added = crossed(case, other, random)
        with contextlib.suppress(Exception):  # The spec may have no samples for such a call.
            arguments = Sampler(number).arguments(SPECS[name], mixed)
            return Trial(name, arguments, {k: ["option"] for k in added}, random)
    return Trial(name, Sampler(number).arguments(SPECS[name], case), {}, random)


def without_data(name, random):
    for _ in range(20):
        sizes = [1, 2, 2**20 + 1, 2**31, 2**40, 2**52, 2**57]
        try:
            arguments = shapes_of(cases_of(name, random, sizes, 2**58)[0])
        except (RuntimeError, TypeError, ValueError):  # PyTorch cannot describe it.
            continue
        tensors = filter(torch.is_tensor, arguments.values())
        counts = [max(x.numel(), x.untyped_storage().nbytes()) for x in tensors]
        if 2**30 < max(counts, default=0) < 2**59:
            return arguments
    return None
