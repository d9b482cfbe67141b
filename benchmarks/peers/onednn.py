"""oneDNN's own primitives as peers, through its C API. They need version 3.9 or later.

A primitive is made and its results are allocated once, so only the library's kernel is timed.
"""

import ctypes
import functools
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_int64, c_void_p
from typing import Any

import torch
from eaves.spec.directions import Problem, Run
from torch import Tensor

# The values of the library's enums.
TRAINING, INFERENCE, BACKWARD = 64, 96, 128
SRC, OTHER, DST, MEAN, VARIANCE, SCALE, SHIFT = 1, 2, 17, 49, 50, 51, 52
DIFF_SRC, DIFF_DST, DIFF_SCALE, DIFF_SHIFT, LISTED = 129, 145, 255, 256, 1024
_DTYPES = {torch.bfloat16: 2, torch.float32: 3}
_GLOBAL_STATS, _USE_SCALE, _USE_SHIFT, _RMS = 1, 2, 4, 32
_SOFTMAX, _CLIP, _IMPLEMENTATION = 0x30000, 0x2F, 8
#: The algorithm, its alpha, and any algorithm whose backward reads the result instead.
_ELEMENTWISE = {
    "relu": (0x20, 0, 0x100),
    "tanh": (0x21, 0, 0x101),
    "square": (0x23, 0, None),
    "sqrt": (0x25, 0, 0x103),
    "softplus": (0x27, 1, None),
    "sigmoid": (0x29, 0, 0x104),
    "exp": (0x2A, 0, 0x105),
    "gelu": (0x2B, 0, None),
    "silu": (0x2C, 1, None),
}
_BINARY = {"add": 0x1FFF0, "mul": 0x1FFF1, "maximum": 0x1FFF2, "div": 0x1FFF4, "sub": 0x1FFF5}
_RESAMPLING = {"nearest": 0x2FFF0, "bilinear": 0x2FFF1}
_REDUCTION = {"sum": 0x2FFF4, "mean": 0x2FFF6}


class NoPrimitiveError(Exception):
    """The library has none, or only its reference code."""


@functools.cache
def _library() -> Any:
    return ctypes.CDLL("libdnnl.so.3")


def version() -> str | None:
    """None if no recent oneDNN is on the library path."""
    try:
        get = _library().dnnl_version
    except OSError:
        return None
    get.restype = ctypes.POINTER(ctypes.c_int * 3)
    found = list(get().contents)
    return ".".join(map(str, found)) if found >= [3, 9] else None


def _create(what: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    if getattr(_library(), f"dnnl_{what}")(byref(made), *arguments) != 0:
        raise NoPrimitiveError(what)
    return made


@functools.cache
def _engine() -> c_void_p:
    return _create("engine_create", 1, ctypes.c_size_t(0))


@functools.cache
def _stream() -> c_void_p:
    return _create("stream_create", _engine(), 1)


def _layout(x: Tensor) -> c_void_p:
    if x.dtype not in _DTYPES or x.ndim == 0:
        raise NoPrimitiveError
    shape, strides = ((c_int64 * 12)(*sizes) for sizes in (x.shape, x.stride()))
    return _create("memory_desc_create_with_strides", x.ndim, shape, _DTYPES[x.dtype], strides)


def _describe(kind: str, *arguments: Any, engine: bool = True) -> c_void_p:
    given = [
        _layout(x) if isinstance(x, Tensor) else c_float(x) if isinstance(x, float) else x
        for x in arguments
    ]
    return _create(f"{kind}_primitive_desc_create", *[_engine()] * engine, *given, None)


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", c_void_p))


def _runner(how: c_void_p, operands: Mapping[int, Tensor], result: int = DST) -> Run:
    name = ctypes.c_char_p()
    _library().dnnl_primitive_desc_query(how, _IMPLEMENTATION, 0, byref(name))
    if (name.value or b"").startswith(b"ref"):
        raise NoPrimitiveError
    primitive = _create("primitive_create", how)
    memories = [
        (role, _create("memory_create", _layout(x), _engine(), c_void_p(x.data_ptr())))
        for role, x in operands.items()
    ]
    arguments = (_Argument * len(memories))(*memories)
    execute, stream = _library().dnnl_primitive_execute, _stream()

    def run() -> list[Tensor]:
        if execute(primitive, stream, len(arguments), arguments) != 0:
            raise RuntimeError("oneDNN failed to run its primitive")
        return [operands[result]]

    return run


def _elementwise(p: Problem, x: Tensor, y: Tensor) -> Run:
    if p.name in ("clamp", "relu6"):
        algorithm, from_result = _CLIP, None
        shape = float(p.arguments.get("min", 0)), float(p.arguments.get("max", 6))
    else:
        algorithm, alpha, from_result = _ELEMENTWISE[p.name]
        shape = float(alpha), 0.0
    if p.direction == "forward":
        how = _describe("eltwise_forward", INFERENCE, algorithm, x, y, *shape)
        return _runner(how, {SRC: x, DST: y})
    algorithm, dx = from_result or algorithm, torch.empty_like(x)
    forward = _describe("eltwise_forward", TRAINING, algorithm, x, y, *shape)
    _runner(forward, {SRC: x, DST: y})()
    how = _describe("eltwise_backward", algorithm, dx, y, x, *shape, forward)
    return _runner(how, {SRC: x, DST: y, DIFF_DST: p.seeds[0], DIFF_SRC: dx}, DIFF_SRC)


def _softmax(p: Problem, x: Tensor, y: Tensor) -> Run:
    axis = p.arguments["dim"] % x.ndim
    forward = _describe("softmax_forward", TRAINING, _SOFTMAX, x, y, axis)
    run = _runner(forward, {SRC: x, DST: y})
    if p.direction == "forward":
        return run
    run()
    how = _describe("softmax_backward", _SOFTMAX, x, y, y, axis, forward)
    return _runner(how, {DST: y, DIFF_DST: p.seeds[0], DIFF_SRC: torch.empty_like(x)}, DIFF_SRC)


def _norm(p: Problem, x: Tensor, y: Tensor) -> Run:
    a, is_rms = p.arguments, p.name == "rms_norm"
    weights = {SCALE: a["w" if is_rms else "weight"].float()}
    weights |= {} if is_rms else {SHIFT: a["bias"].float()}
    options = None, a["eps"], _USE_SCALE | (_RMS if is_rms else _USE_SHIFT)
    if p.direction == "forward":
        how = _describe("layer_normalization_forward", INFERENCE, x, y, *options)
        return _runner(how, {SRC: x, DST: y, **weights})
    kept = {SRC: x, VARIANCE: torch.empty(len(x)), SCALE: weights[SCALE]}
    kept |= {} if is_rms else {MEAN: torch.empty(len(x))}
    forward = _describe("layer_normalization_forward", TRAINING, x, y, *options)
    _runner(forward, {DST: y, **kept, **weights})()
    how = _describe("layer_normalization_backward", BACKWARD, x, y, x, *options, forward)
    sums = {role: torch.empty(x.shape[-1]) for role in (DIFF_SCALE, DIFF_SHIFT)[: len(weights)]}
    return _runner(how, {DIFF_DST: p.seeds[0], DIFF_SRC: y, **kept, **sums}, DIFF_SRC)


def _interpolate(p: Problem, x: Tensor, y: Tensor) -> Run:
    algorithm = _RESAMPLING[p.arguments["mode"]]
    forward = _describe("resampling_forward", TRAINING, algorithm, None, x, y)
    if p.direction == "forward":
        return _runner(forward, {SRC: x, DST: y})
    how = _describe("resampling_backward", algorithm, None, x, y, forward)
    return _runner(how, {DIFF_DST: p.seeds[0], DIFF_SRC: torch.empty_like(x)}, DIFF_SRC)


def _batch_norm(p: Problem, x: Tensor, y: Tensor) -> Run:
    roles = {MEAN: "running_mean", VARIANCE: "running_var", SCALE: "weight", SHIFT: "bias"}
    flags = _GLOBAL_STATS | _USE_SCALE | _USE_SHIFT
    how = _describe("batch_normalization_forward", INFERENCE, x, y, p.arguments["eps"], flags)
    return _runner(how, {SRC: x, DST: y} | {role: p.arguments[k] for role, k in roles.items()})


def _binary(p: Problem, x: Tensor, y: Tensor) -> Run:
    other = p.arguments["other"]
    how = _describe("binary", _BINARY[p.name], x, other, y)
    return _runner(how, {SRC: x, OTHER: other, DST: y})


def _reduction(p: Problem, x: Tensor, y: Tensor) -> Run:
    dim = p.arguments["dim"]
    y = y.unsqueeze(dim) if isinstance(dim, int) else y.view([1] * x.ndim)
    return _runner(_describe("reduction", _REDUCTION[p.name], x, y, 0.0, 0.0), {SRC: x, DST: y})


def _reorder(p: Problem, x: Tensor, y: Tensor) -> Run:
    x = p.arguments.get("src", x)
    how = _describe("reorder", x, _engine(), y, _engine(), engine=False)
    return _runner(how, {SRC: x, DST: y})


def _cat(p: Problem, x: Tensor, y: Tensor) -> Run:
    parts = [part for part in p.arguments.values() if isinstance(part, Tensor)]
    layouts = (c_void_p * len(parts))(*map(_layout, parts))
    how = _describe("concat", y, len(parts), p.arguments["dim"] % x.ndim, layouts)
    return _runner(how, {DST: y} | dict(enumerate(parts, LISTED)))


Maker = Callable[[Problem, Tensor, Tensor], Run]
_WITH_BACKWARD: dict[str, Maker] = {
    **dict.fromkeys([*_ELEMENTWISE, "clamp", "relu6"], _elementwise),
    **dict.fromkeys(["layer_norm", "rms_norm"], _norm),
    "softmax": _softmax,
    "interpolate": _interpolate,
}
_MAKERS: dict[str, dict[str, Maker]] = {
    "backward": _WITH_BACKWARD,
    "forward": {
        **_WITH_BACKWARD,
        **dict.fromkeys(_BINARY, _binary),
        **dict.fromkeys(_REDUCTION, _reduction),
        **dict.fromkeys(["cast", "contiguous", "copy"], _reorder),
        "batch_norm": _batch_norm,
        "cat": _cat,
    },
}


def prepare(problem: Problem, result: Tensor) -> Run | None:
    """For the workload's calls. `result` is the forward's first; only its form is used."""
    maker = _MAKERS.get(problem.direction, {}).get(problem.name)
    if maker is None or version() is None:
        return None
    try:
        return maker(problem, next(iter(problem.arguments.values())), torch.empty_like(result))
    except NoPrimitiveError:
        return None
