"""ONNX's operators in terms of eaves'. Each takes a node's inputs, and its attributes by keyword.

The keys are the modules of `onnx.backend.test.case.node` that hold their cases.
"""

import functools

import eaves as e
import torch
from onnx import helper


class BeyondError(Exception):
    """A case that needs something eaves does not offer."""


def beyond(condition, what):
    if condition:
        raise BeyondError(what)


def dtype_of(code):
    name = helper.tensor_dtype_to_np_dtype(code).name
    beyond(name not in e._kinds.DTYPE_NAMES, "a dtype that eaves lacks")
    return getattr(torch, name)


def chained(f):
    return lambda *xs: functools.reduce(f, xs)


def reducing(f):
    def run(x, axes=None, *, keepdims=1, noop_with_empty_axes=0):
        dims = [] if axes is None else axes.tolist()
        if noop_with_empty_axes and not dims:
            return f(x[..., None], [-1], False).to(x.dtype)
        return f(x, dims, bool(keepdims)).to(x.dtype)

    return lambda x, *rest, axes=None, **k: run(x, *rest or [axes and torch.tensor(axes)], **k)


def extreme(f):
    def run(x, dims, keepdim):
        beyond(x.numel() == 0, "the extreme of nothing")
        return f(x, dims, keepdim)

    return reducing(run)


def arg(f):
    def run(x, axis=0, keepdims=1, select_last_index=0):
        if select_last_index:
            return x.shape[axis] - 1 - f(x.flip(axis), axis, bool(keepdims))
        return f(x, axis, bool(keepdims))

    return run


def cast(x, to, saturate=1, round_mode=None):
    dtype = dtype_of(to)
    # eaves follows PyTorch, where e4m3fn saturates and e5m2 does not.
    beyond(dtype == (torch.float8_e5m2 if saturate else torch.float8_e4m3fn), "that overflow rule")
    return e.cast(x, dtype)


def divide(x, y):
    return e.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc")


def isinf(x, detect_negative=1, detect_positive=1):
    return (e.isinf if detect_negative else e.isposinf)(x) if detect_positive else e.isneginf(x)


def pad(x, pads, value=None, axes=None, mode="constant"):
    widths = [[0, 0] for _ in x.shape]
    for i, axis in enumerate(range(x.ndim) if axes is None else axes.tolist()):
        widths[axis] = pads.view(2, -1)[:, i].tolist()
    beyond(
        any(-min(pair) > n for pair, n in zip(widths, x.shape, strict=True)), "a crop past the end"
    )
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    fill = value.item() if value is not None and mode == "constant" else None
    return e.pad(x, [n for pair in widths[::-1] for n in pair], mode, fill)


def split(x, sizes=None, axis=0, num_outputs=None, outputs=0):
    return e.chunk(x, outputs, axis) if sizes is None else e.split(x, sizes.tolist(), axis)


def slices(x, starts, ends, axes=None, steps=None):
    return e.slice(x, *(y if y is None else y.tolist() for y in (axes, starts, ends, steps)))


def one_hot(x, depth, values, axis=-1):
    off, on = values.tolist()
    rules = {"wrap_negative": True, "ignore_invalid": True, "dtype": values.dtype}
    return e.one_hot(x.long(), int(depth), on_value=on, off_value=off, dim=axis, **rules)


REDUCE = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean", "none": None}


def scatter(x, index, src, axis=0, reduction="none"):
    if reduction == "none":
        return e.scatter(x, axis, index, src, wrap=True)
    return e.scatter_reduce(x, axis, index, src, REDUCE[reduction], wrap=True)


def compress(x, condition, axis=None):
    chosen = e.nonzero(condition)[:, 0]
    return e.index_select(x.flatten() if axis is None else x, axis or 0, chosen)


def col2im(x, size, block, dilations=None, pads=None, strides=None):
    beyond(len(size) != 2, "other than two spatial axes")
    beyond(pads and pads[:2] != pads[2:], "uneven padding")
    return e.col2im(x, size.tolist(), block.tolist(), dilations, pads and pads[:2], strides)


def layer_norm(x, weight, bias=None, axis=-1, epsilon=1e-5):
    return e.layer_norm_with_stats(x, x.shape[axis:], weight, bias, epsilon)


def rms_norm(x, weight, axis=-1, epsilon=1e-5):
    return e.rms_norm(x.flatten(axis), weight.flatten(), epsilon).view(x.shape)


def batch_norm(x, weight, bias, mean, var, epsilon=1e-5, momentum=0.9, training_mode=0):
    if not training_mode:
        return e.batch_norm(x, mean, var, weight, bias, eps=epsilon)
    y, *own = e.batch_norm_training(x, weight, bias, epsilon)  # ONNX keeps a biased variance.
    return y, *(e.lerp(new, old, momentum) for new, old in zip(own, (mean, var), strict=True))


def cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", outputs=1):
    f = e.cross_entropy if outputs == 1 else e.cross_entropy_with_log_probs
    return f(x, target, weight, ignore_index=ignore_index, reduction=reduction)


def dropout(x, ratio=None, training=None, seed=None, outputs=1, **_):
    beyond(training and ratio, "NumPy's random stream")
    return e.dropout_with_mask(x, 0.0)[:outputs]


def dft(x, length=None, given=None, axis=None, inverse=0, onesided=0):
    beyond(inverse or x.shape[-1] == 2, "complex input")
    axis = int(given if given is not None else 1 if axis is None else axis) % x.ndim
    half = torch.view_as_real(e.rfft(x[..., 0], length and int(length), axis))
    return half if onesided else Leading(half, axis)


class Leading:
    """Only the start of a result, along an axis."""

    def __init__(self, values, axis):
        self.values, self.axis = values, axis


def stft(x, hop, window=None, length=None, onesided=1):
    beyond(x.shape[-1] == 2, "complex input")
    size = int(length) if length is not None else len(window)
    y = e.stft(x[..., 0], size, int(hop), None, window, False, onesided=bool(onesided))
    return torch.view_as_real(y).transpose(1, 2)


def stepping(lists):
    """For optimisers, whose inputs are a rate, a count, and then that many lists."""

    def wrap(step):
        def run(rate, count, *tensors, **options):
            size = len(tensors) // lists
            groups = [[x.clone() for x in tensors[i * size :][:size]] for i in range(lists)]
            step(float(rate), int(count), *groups, **options)
            return tuple(x for group in (groups[0], *groups[2:]) for x in group)

        return run

    return wrap


@stepping(3)
def momentum(rate, count, params, grads, speeds, alpha, beta, mode, norm_coefficient):
    dampening = 1 - beta if count else 0
    e.sgd_step(params, grads, speeds, rate, alpha, dampening, norm_coefficient, mode == "nesterov")


@stepping(3)
def adagrad(rate, count, params, grads, sums, decay_factor=0, epsilon=1e-6, norm_coefficient=0):
    e.adagrad_step(params, grads, sums, count + 1, rate, decay_factor, norm_coefficient, epsilon)


@stepping(4)
def adam(rate, count, *lists, alpha=0.9, beta=0.999, epsilon=1e-6, norm_coefficient=0):
    rates = rate, alpha, beta, epsilon, norm_coefficient
    e.adam_step(*lists, max(count, 1), *rates, bias_correction="rate" if count else "none")


_SAME = """abs acos add asin asinh atan ceil cos cosh erf exp floor log mish mul neg reciprocal relu
    round sigmoid sign sin sinh softplus sqrt sub tan tanh where hardswish isnan"""

NODES = {name: getattr(e, name) for name in _SAME.split()} | {
    "adagrad": adagrad,
    "adam": adam,
    "and_": e.logical_and,
    "argmax": arg(e.argmax),
    "argmin": arg(e.argmin),
    "batch_normalization": batch_norm,
    "bitwiseand": e.bitwise_and,
    "bitwisenot": e.bitwise_not,
    "bitwiseor": e.bitwise_or,
    "bitwisexor": e.bitwise_xor,
    "cast": cast,
    "celu": e.celu,
    "clip": lambda x, low=None, high=None: x if low is high is None else e.clamp(x, low, high),
    "col2im": col2im,
    "compress": compress,
    "concat": lambda *xs, axis: e.cat(xs, axis),
    "constantofshape": lambda size, value: e.full(size.tolist(), value.item(), dtype=value.dtype),
    "cumsum": lambda x, axis, exclusive=0, reverse=0: e.cumsum(
        x, int(axis), dtype=x.dtype, exclusive=bool(exclusive), reverse=bool(reverse)
    ),
    "depthtospace": lambda x, blocksize, mode="DCR": e.depth_to_space(x, blocksize, mode),
    "dft": dft,
    "div": divide,
    "dropout": dropout,
    "elu": e.elu,
    "equal": e.eq,
    "expand": lambda x, shape: e.broadcast_to(x, torch.broadcast_shapes(x.shape, shape.tolist())),
    "eyelike": lambda x, dtype=None, k=0: e.eye(
        *x.shape, dtype=dtype_of(dtype) if dtype else x.dtype, offset=k
    ),
    "gather": lambda x, index, axis=0: e.gather_slices(x, axis, index),
    "gatherelements": lambda x, index, axis=0: e.gather(x, axis, index, wrap=True),
    "gathernd": e.gather_nd,
    "gelu": e.gelu,
    "greater": e.gt,
    "greater_or_equal": e.ge,
    "groupnormalization": lambda x, w, b, num_groups, epsilon=1e-5: e.group_norm(
        x, num_groups, w, b, epsilon
    ),
    "instance_normalization": lambda x, w, b, epsilon=1e-5: e.group_norm(x, len(w), w, b, epsilon),
    "isinf": isinf,
    "layernormalization": layer_norm,
    "leakyrelu": lambda x, alpha=0.01: e.leaky_relu(x, alpha),
    "less": e.lt,
    "less_or_equal": e.le,
    "logsoftmax": lambda x, axis=-1: e.log_softmax(x, axis),
    "lpnormalization": lambda x, axis=-1, p=2: e.normalize(x, p, axis),
    "max": chained(e.maximum),
    "min": chained(e.minimum),
    "mod": lambda x, y, fmod=0: (e.fmod if fmod else e.remainder)(x, y),
    "momentum": momentum,
    "negativeloglikelihoodloss": e.nll_loss,
    "nonzero": lambda x: e.nonzero(x, transposed=True),
    "not_": e.logical_not,
    "onehot": one_hot,
    "or_": e.logical_or,
    "pad": pad,
    "pow": lambda x, y: e.cast(e.pow(x, y), x.dtype),
    "rangeop": lambda *ends, **_: e.arange(*(x.item() for x in ends), dtype=ends[0].dtype),
    "reduce_log_sum_exp": reducing(e.logsumexp),
    "reducel1": reducing(lambda x, *rest: e.vector_norm(x, 1, *rest)),
    "reducel2": reducing(lambda x, *rest: e.vector_norm(x, 2, *rest)),
    "reducemax": extreme(e.amax),
    "reducemean": reducing(e.mean),
    "reducemin": extreme(e.amin),
    "reduceprod": reducing(e.prod),
    "reducesum": reducing(e.sum),
    "reducesumsquare": reducing(e.square_sum),
    "reversesequence": lambda x, lengths, batch_axis=1, time_axis=0: e.reverse_sequence(
        x, lengths, batch_axis, time_axis
    ),
    "rmsnormalization": rms_norm,
    "scatterelements": scatter,
    "scatternd": lambda *xs, reduction="none": e.scatter_nd(*xs, REDUCE[reduction]),
    "selu": lambda x, alpha=1.67326319, gamma=1.05070102: e.elu(x, alpha, gamma),
    "slice": slices,
    "softmax": lambda x, axis=-1: e.softmax(x, axis),
    "softmax_cross_entropy_loss": cross_entropy,
    "spacetodepth": lambda x, blocksize, mode="DCR": e.space_to_depth(x, blocksize, mode),
    "split": split,
    "stft": stft,
    "sum": lambda *xs: e.add_n(xs),
    "swish": lambda x, alpha=1.0: e.swish(x, alpha),
    "tensorscatter": lambda *xs, axis=-2, mode="linear": e.tensor_scatter(*xs, dim=axis, mode=mode),
    "thresholdedrelu": lambda x, alpha=1.0: e.threshold(x, alpha, 0),
    "tile": lambda x, repeats: e.tile(x, repeats.tolist()),
    "topk": lambda x, k, axis=-1, largest=1, sorted=1: e.topk(x, int(k), axis, bool(largest)),
    "transpose": lambda x, perm=None: e.permute(x, perm or [*range(x.ndim)][::-1]),
    "trilu": lambda x, k=0, upper=1: (e.triu if upper else e.tril)(x, int(k)),
    "xor": e.logical_xor,
}
