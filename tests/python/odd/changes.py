"""Ways to make one argument of a good call odd. Each takes a random.Random first."""

import functools
import math
import os
import re

import ml_dtypes
import numpy as np
import torch
from eaves._kinds import DTYPE_NAMES
from eaves._ops import OPERATORS
from eaves.spec import SPECS
from support import LAYOUTS, relaid

IS_SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")
DTYPES = [getattr(torch, name) for name in DTYPE_NAMES]
SMALL = [0, 1, -1, 2, -2, 3, 5, 13, -13, 64, 257]
HUGE = [2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**59, 2**62, 2**63 - 1]
HUGE += [-n for n in HUGE] + [-(2**63)]
REALS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-30, 1e30, -1e30, 1e300, math.inf, -math.inf, math.nan]
NOT_ARRAYS = [None, 0, 2, -1, 1.5, math.nan, True, "x", [1]]


def strides(random, x):
    if x.ndim and x.numel() and random.random() < 0.3:
        return x.narrow(random.randrange(x.ndim), 0, 1).expand(x.shape)
    return relaid(x, random.choice(LAYOUTS[1:]))


def misaligned(random, x):
    """As a tensor in a mapped file may be. The CPUs allow it, but C++ and so UBSan do not."""
    if x.numel() == 0 or IS_SANITIZED:
        return x
    memory = bytearray(x.nbytes + 1)
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape).copy_(x)


def bytes_of(x):
    """A copy in NumPy. `contiguous` would keep the odd stride of an axis of one element."""
    dense = torch.empty(x.numel(), dtype=x.dtype)
    dense.view(x.shape).copy_(x)
    return dense.view(torch.uint8).numpy()


def backward_array(random, x):
    """The same values in NumPy, which unlike PyTorch has negative strides."""
    name = str(x.dtype).removeprefix("torch.")
    array = bytes_of(x).view(getattr(ml_dtypes, name, name)).reshape(x.shape)
    axes = tuple(i for i in range(x.ndim) if random.random() < 0.6)
    return np.flip(np.flip(array, axes).copy(), axes) if axes else array


def from_array(array):
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).view(array.shape)


def dtype(random, x):
    chosen = random.choice(DTYPES)
    return (x.real if x.is_complex() and not chosen.is_complex else x).to(chosen)


def shape(random, x):
    """Its values repeat as far as needed, so they stay within their domain."""
    sizes, at = list(x.shape), random.randrange(max(x.ndim, 1))
    match random.randrange(6 if x.ndim else 2):
        case 0:
            sizes.insert(random.randint(0, x.ndim), random.choice([0, 1, 1, 2]))
        case 1:
            sizes = [1] * (random.choice([8, 11, 12, 13]) - x.ndim) + sizes
        case 2:
            sizes = random.choice([[], sizes[:at] + sizes[at + 1 :]])
        case _:
            sizes[at] = max(random.choice([0, 1, sizes[at] - 1, sizes[at] + 1, 2 * sizes[at]]), 0)
    values, count = x.flatten() if x.numel() else torch.ones(1).to(x.dtype), math.prod(sizes)
    return values.repeat(count // len(values) + 1)[:count].clone().view(sizes)


def values(random, x):
    if x.is_floating_point() or x.is_complex():
        info = torch.finfo(x.dtype)
        choices = [0.0, -0.0, -1.0, math.inf, -math.inf, math.nan, info.max, info.min]
        choices += [info.smallest_normal / 4]
        special = torch.tensor(random.choice(choices), dtype=torch.float64)
    elif x.dtype == torch.bool:
        special = torch.tensor(random.random() < 0.5)
    else:
        special = torch.tensor(random.choice(random.choice([SMALL, SMALL, HUGE])))
    y = x.clone(memory_format=torch.contiguous_format)
    if y.numel():
        places = slice(random.randrange(y.numel()), None, random.choice([1, 3, y.numel()]))
        y.view(-1)[random.choice([places, places, slice(None)])] = special.to(x.dtype)
    return y


def other_kind(random, x):
    return random.choice(NOT_ARRAYS)


def integer(random, x):
    near = [x - 1, x + 1, 2 * x, -x] if type(x) is int else [1]
    return random.choice(random.choice([near, SMALL, HUGE]))


def real(random, x):
    return random.choice(REALS)


def items(change, random, x):
    """One item of a list changed, or all; or the list's length."""
    listed = list(x) if isinstance(x, list | tuple) else [] if x is None else [x]
    at = random.randrange(max(len(listed), 1))
    match random.randrange(6) if listed else 0:
        case 0:
            return listed + [change(random, 1)] * random.choice([1, 1, 2, 3, 12])
        case 1:
            return listed[:at]
        case 2:
            return [change(random, listed[0])] * len(listed)
    return [*listed[:at], change(random, listed[at]), *listed[at + 1 :]]


def is_extreme(x):
    if isinstance(x, list):
        return any(map(is_extreme, x))
    return isinstance(x, int | float) and not (x == 0 or 1e-3 < abs(x) < 1e3)


@functools.cache
def words_of(name):
    """The strings that an operator's doc and samples quote."""
    text = OPERATORS[name].doc + " ".join(SPECS[name].calls)
    return [*sorted(set(re.findall(r"[\"'](\w+)[\"']", text))), "", "nonsense"]


def option(random, name, parameter, x):
    if random.random() < 0.05:
        return random.choice(NOT_ARRAYS)
    match parameter.type:
        case "bool":
            return not x
        case "int":
            return integer(random, x)
        case "float":
            return real(random, x)
        case "str":
            return random.choice(words_of(name))
        case "dtype":
            return random.choice(DTYPES)
    return items(real if parameter.type == "floats" else integer, random, x)
