"""Sample calls of each aclnn operator, and what PyTorch says they give.

A case makes the arguments that are not `written`, from a function `t` that gives random tensors.
Its reference takes them in float64, and gives every argument that is written or changed.
"""

import collections
import math

import torch
import torch.nn.functional as F
from acl import Int4

CASES = collections.defaultdict(list)


def case(names, arguments, reference):
    for name in names.split():
        CASES[name].append((arguments, reference))


def one(t):
    return (t(3, 41),)


def two(t):
    return t(3, 41), t(41)


def positive(t):
    return (t(3, 41).abs() + 0.25,)


def gradient(f):
    return lambda dy, x, *rest: torch.func.vjp(lambda z: f(z, *rest), x.expand_as(dy))[1](dy)[0]


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def swish(x, beta):
    return x * torch.sigmoid(x * (beta or 1))


def ids(*values):
    return torch.tensor(values, dtype=torch.int32)


for name in "Abs Neg Sign Square Exp Sin Cos Tanh Sigmoid Relu".split():  # noqa: SIM905
    case(name, one, getattr(torch, name.lower()))
for name in ("Exp", "Sin", "Cos", "Tanh", "Sigmoid", "Relu"):
    case(f"Inplace{name}", one, getattr(torch, name.lower()))
for name in ("Relu6", "Hardsigmoid", "Hardswish", "Silu"):
    case(name, lambda t: (4 * t(3, 41),), getattr(F, name.lower()))
for name in ("Sqrt", "Rsqrt", "Log"):
    case(name, positive, getattr(torch, name.lower()))
for name, f in (("Add", torch.add), ("Sub", torch.sub)):
    scaled = lambda a, b, alpha, f=f: f(a, b, alpha=alpha)  # noqa: E731
    case(f"{name} Inplace{name}", lambda t: (t(3, 41), t(41).float(), 0.5), scaled)
    case(f"Inplace{name}s", lambda t: (t(3, 41), 1.5, 2), scaled)
case("Mul InplaceMul", two, torch.mul)
case("Mul", lambda t: ((t(41) * 30).to(torch.int8), t(3, 41)), torch.mul)
case("Div InplaceDiv", two, torch.div)
case("Muls InplaceMuls", lambda t: (t(3, 41), 1.5), torch.mul)
case("InplaceDivs", lambda t: (t(3, 41), 1.5), torch.div)
case("PowTensorTensor InplacePowTensorTensor", lambda t: (*positive(t), t(41)), torch.pow)
case("PowTensorScalar", lambda t: (t(3, 41), 3), torch.pow)
case("PowScalarTensor", lambda t: (1.5, t(3, 41)), torch.pow)

case("Clamp", lambda t: (t(3, 41), -0.5, 0.25), torch.clamp)
case("Clamp", lambda t: (t(3, 41), None, 0.25), torch.clamp)
case("ClampTensor", lambda t: (t(3, 41), t(41), t(3, 1)), torch.clamp)
case("ClampMin", lambda t: (t(3, 41), 0.25), torch.clamp_min)
case("InplaceClampMax", lambda t: (t(3, 41), 0.25), torch.clamp_max)
case("Minimum", two, torch.minimum)
case("Maximum", two, torch.maximum)
case("EqTensor", lambda t: (t(3, 41).round(), t(41).round()), lambda a, b: (a == b).int())
case("GtScalar", lambda t: (t(3, 41), 0.25), lambda a, b: (a > b).double())
case("SWhere", lambda t: (t(3, 1) > 0, *two(t)), torch.where)
case("InplaceMaskedFillScalar", lambda t: (t(3, 41), t(41) > 0, -math.inf), torch.masked_fill)
case("InplaceMaskedFillTensor", lambda t: (t(3, 41), t(41) > 0, t()), torch.masked_fill)
case("Tril", lambda t: (t(2, 5, 7), -1), torch.tril)
case("Triu InplaceTriu", lambda t: (t(2, 5, 7) / 0, 2), torch.triu)

case("LeakyRelu", lambda t: (t(3, 41), 0.2), F.leaky_relu)
case("Elu", lambda t: (t(3, 41), 1.5, 2.0, 0.5), torch.ops.aten.elu)
case("InplaceThreshold", lambda t: (t(3, 41), 0.25, -2.0), F.threshold)
for beta in (None, 1.702):
    case("Swish", lambda t, beta=beta: (t(3, 41), beta), swish)
    case("SwishBackward", lambda t, beta=beta: (t(3, 41), t(3, 41), beta), gradient(swish))
case("Gelu", one, tanh_gelu)
case("GeluBackward", two, gradient(tanh_gelu))
case("GeluV2", lambda t: (t(3, 41), 0), lambda x, _: F.gelu(x))
case("GeluV2", lambda t: (t(3, 41), 1), lambda x, _: tanh_gelu(x))
case(
    "GeGluV3",
    lambda t: (t(3, 40), -1, 0, True),
    lambda x, *_: (tanh_gelu(x[:, :20]) * x[:, 20:], tanh_gelu(x[:, :20])),
)
case(
    "GeGluV3",
    lambda t: (t(4, 9), 0, 1, False),
    lambda x, *_: (F.gelu(x[2:]) * x[:2], F.gelu(x[2:])),
)
case("SwiGlu", lambda t: (t(3, 40), -1), lambda x, _: F.silu(x[:, :20]) * x[:, 20:])
case("Softplus", lambda t: (t(3, 41), 2.0, 1.0), F.softplus)
case("SoftplusBackward", lambda t: (t(3, 41), t(3, 41), 2.0, 1.0), gradient(F.softplus))
case("Softmax", lambda t: (t(3, 41), -1), torch.softmax)
case(
    "SoftmaxBackward",
    lambda t: (t(3, 41), t(3, 41).softmax(1), 1),
    lambda dy, p, axis: p * (dy - (dy * p).sum(axis, keepdim=True)),
)


def rms_norm(x, gain, eps):
    rstd = (x.square().mean(list(range(-gain.ndim, 0)), keepdim=True) + eps).rsqrt()
    return x * rstd * gain, rstd


def ada_layer_norm(x, scale, shift, gain, bias, eps):
    y, *stats = torch.native_layer_norm(x, x.shape[-1:], gain, bias, eps)
    return y * (1 + scale[:, None]) + shift[:, None], *stats


def batch_norm(x, gain, bias, mean, var, training, momentum, eps):
    y, *stats = torch.native_batch_norm(x, gain, bias, mean, var, training, momentum, eps)
    return mean, var, y, *(stats if training else (mean, (var + eps).rsqrt()))


case("RmsNorm", lambda t: (t(2, 3, 72), t(72), 1e-6), rms_norm)
case("RmsNorm", lambda t: (t(2, 3, 8), t(3, 8).float(), 1e-6), rms_norm)
case(
    "AddRmsNorm",
    lambda t: (t(3, 41).round(), t(3, 41).round(), t(41), 1e-6),  # Their sum is exact.
    lambda a, b, *rest: (*rms_norm(a + b, *rest), a + b),
)
case("LayerNorm", lambda t: (t(2, 3, 41), [41], t(41), t(41), 1e-5), torch.native_layer_norm)
case(
    "LayerNormWithImplMode",
    lambda t: (t(2, 3, 8), [3, 8], None, None, 1e-5, 0),
    lambda *a: torch.native_layer_norm(*a[:-1]),
)
case(
    "AdaLayerNormV2",
    lambda t: (t(2, 3, 41), t(2, 41), t(2, 41), t(41), t(41), 1e-6),
    ada_layer_norm,
)
case(
    "AdaLayerNormV2", lambda t: (t(2, 3, 41), t(2, 41), t(2, 41), None, None, 1e-6), ada_layer_norm
)
case("GroupNorm", lambda t: (t(2, 6, 3, 5), t(6), t(6), 2, 6, 15, 3, 1e-5), torch.native_group_norm)
for mode in (False, True):
    case(
        "BatchNorm",
        lambda t, mode=mode: (t(4, 3, 9), t(3), t(3), t(3), t(3).abs() + 0.5, mode, 0.1, 1e-5),
        batch_norm,
    )

case("ReduceSum", lambda t: (t(2, 3, 41), [0, -1], True, t.dtype), lambda *a: torch.sum(*a[:3]))
case(
    "ReduceSum", lambda t: (ids(2**30, 2**30, 2**30), [], False, torch.int64), lambda x, *_: x.sum()
)
case("Mean", lambda t: (t(2, 3, 41), [1], False, t.dtype), lambda *a: torch.mean(*a[:3]))
case("MeanV2", lambda t: (t(3, 41), [], False, False), lambda x, *_: x.mean())
case("MeanV2", lambda t: (t(3, 41), [], False, True), lambda x, *_: x)
case("Std", lambda t: (t(3, 41), [1], 2, False), lambda x, *_: x.std(1, correction=2))
for p in (0.0, 1.0, 2.0, 3.5, math.inf, -math.inf):
    case("Norm", lambda t, p=p: (t(3, 41), p, [1], True), torch.linalg.vector_norm)
case("Cumsum", lambda t: (t(3, 41), 1, t.dtype), lambda x, axis, _: x.cumsum(axis))
case("CumsumV2", lambda t: (t(3, 41), 1, True, False), lambda x, *_: x.cumsum(1) - x)
case("CumsumV2", lambda t: (t(3, 41), 0, False, True), lambda x, *_: x.flip(0).cumsum(0).flip(0))
case("CumsumV2", lambda t: (t(41), 0, True, True), lambda x, *_: x.sum() - x.cumsum(0))
case("ArgMax", lambda t: (t(3, 41), 1, False), lambda *a: torch.argmax(*a).int())
case("MaxDim", lambda t: (t(3, 41), 1, False), torch.max)
case("MinDim", lambda t: (t(3, 41), 0, True), torch.min)
case(
    "Sort", lambda t: (t(3, 41), True, 1, True), lambda x, *_: x.sort(stable=True, descending=True)
)
case("Argsort", lambda t: (t(3, 41), -1, False), lambda x, *_: x.argsort(stable=True))
case(
    "TopkV2",
    lambda t: (t(3, 41), 5, 1, False, True),
    lambda x, *_: tuple(y[:, :5] for y in x.sort(stable=True)),
)
case("Median", lambda t: (t(4, 41),), torch.median)

case("InplaceCopy", lambda t: (t(1, 1, 41).float(),), lambda x: x[0].expand(3, 41))
case("Cast", lambda t: (t(41, 3).float().T, t.dtype), lambda x, _: x)
case("Cast", lambda t: (9 * t(3, 41), torch.int32), lambda x, _: x.int())
case("Permute", lambda t: (t(2, 3, 41), [2, 0, 1]), torch.permute)
case("Slice", lambda t: (t(3, 41), -1, -30, 99, 4), lambda x, *_: x[:, -30::4])
case("Cat", lambda t: ([t(3, 41), t(3, 2)], 1), torch.cat)
case("Stack", lambda t: ([t(3, 41), t(3, 41)], 1), torch.stack)
case("Roll", lambda t: (t(3, 41), [1, -7], [0, 1]), torch.roll)
case("Repeat", lambda t: (t(3, 41), [2, 1, 3]), lambda x, counts: x.repeat(counts))
case(
    "RepeatInterleave",
    lambda t: (t(2, 2), ids(2, 0, 1, 3), 6),
    lambda x, n, _: x.repeat_interleave(n),
)
case("RepeatInterleave", lambda t: (t(2, 2), ids(3), 12), lambda x, n, _: x.repeat_interleave(n))
case("RepeatInterleaveInt", lambda t: (t(2, 2), 3, 12), lambda x, n, _: x.repeat_interleave(n))
case(
    "RepeatInterleaveIntWithDim",
    lambda t: (t(2, 5), 3, 0, 6),
    lambda *a: torch.repeat_interleave(*a[:3]),
)
case("RepeatInterleaveTensor", lambda t: (ids(2, 0, 3), 5), lambda n, _: torch.repeat_interleave(n))
case("ConstantPadNd", lambda t: (t(2, 3, 9), [1, 2, 0, -1], 0.5), torch.constant_pad_nd)
case("ConstantPadNd", lambda t: (t(*[2] * 8), [1, 0] + [0] * 14, 0.5), torch.constant_pad_nd)
case("ReflectionPad1d", lambda t: (t(2, 3, 9), [1, 4]), lambda *a: F.pad(*a, "reflect"))
case("ReflectionPad2d", lambda t: (t(1, 2, 3, 9), [1, 4, 2, 0]), lambda *a: F.pad(*a, "reflect"))

case("Embedding", lambda t: (t(5, 41), ids([4, 0], [0, 2])), lambda table, i: table[i])
case("IndexSelect", lambda t: (t(5, 41), 1, ids(40, 0, 7)), torch.index_select)
case("GatherV2", lambda t: (t(3, 5, 9), 1, ids([4, 0], [0, 2])), lambda x, _, i: x[:, i])
case(
    "InplaceIndexCopy",
    lambda t: (t(5, 41), 0, ids(3, 0), t(2, 41)),
    lambda x, axis, i, source: x.index_copy(axis, i.long(), source),
)
case(
    "InplaceIndexFillTensor",
    lambda t: (t(3, 41), 1, [7, -1, 7, *range(15)], 0.5),
    lambda x, axis, i, value: x.index_fill(axis, torch.tensor(i), value),
)
case("InplaceMaskedScatter", lambda t: (t(3, 41), t(41) > 0, t(200)), torch.masked_scatter)
case("InplaceFillScalar", lambda t: (-math.inf,), lambda value: torch.full((3, 41), value))
case("InplaceZero", lambda t: (), lambda: torch.zeros(3, 41))
case("Arange", lambda t: (-1.5, 4.0, 0.3), lambda *a: torch.arange(*a, dtype=torch.float64))
case("Arange", lambda t: (2**60, 2**60 - 2**20, -(2**18) - 1), torch.arange)


def product(a, b, _):
    return a @ b


def quantized(x, w, scale, offset, y_scale, y_offset, bias, group):
    if isinstance(w, Int4):
        nibbles = torch.stack([w.packed & 15, w.packed >> 4], w.axis + 1).flatten(
            w.axis, w.axis + 1
        )
        w = nibbles.int() - 16 * (nibbles > 7)
    spread = lambda s: s.repeat_interleave(group, 0) if group else s  # noqa: E731
    y = x @ ((w + (0 if offset is None else spread(offset))) * spread(scale))
    return y if bias is None else y + bias


def integers(t, dtype, *shape):
    return (t(*shape).float() * 1000).long().to(dtype)


case("Mm", lambda t: (t(5, 41).float(), t(7, 41).T, 2), product)
case("Mv", lambda t: (t(41, 5).T, t(41), 0), product)
case("BatchMatMul", lambda t: (t(2, 5, 41), t(1, 41, 7), 1), product)
case("Matmul", lambda t: (t(2, 1, 5, 41), t(3, 41, 7), 0), product)
for weight in (
    lambda t: integers(t, torch.int8, 7, 64).T,
    lambda t: Int4(integers(t, torch.uint8, 7, 32).T, 0),
):
    case(
        "WeightQuantBatchMatmulV2",
        lambda t, w=weight: (t(3, 64), w(t), t(7, 2).T / 16, None, None, None, None, 32),
        quantized,
    )
case(
    "WeightQuantBatchMatmulV2",
    lambda t: (t(3, 9), Int4(integers(t, torch.uint8, 9, 4), 1), t(8), t(8), None, None, t(8), 0),
    quantized,
)
for flags in ((False, False, False), (True, True, True)):
    case(
        "TriangularSolve",
        lambda t, flags=flags: (t(2, 5, 3), t(5, 5) / 4 + 2 * torch.eye(5, dtype=t.dtype), *flags),
        lambda b, a, upper, turn, unit: (
            torch.linalg.solve_triangular(
                a.T if turn else a, b, upper=upper != turn, unitriangular=unit
            ),
            a.expand(2, 5, 5),
        ),
    )


def rotary(x, cos, sin, pairing):
    axis = -1 if pairing else -2
    a, b = x.unflatten(-1, (-1, 2) if pairing else (2, -1)).unbind(axis)
    return x * cos + torch.stack([-b, a], axis).flatten(-2) * sin


def attention_call(t, layout):
    def shaped(tokens, heads):
        x = t(2, tokens, heads, 8)
        return {"BSND": x, "BSH": x.flatten(2), "BNSD": x.transpose(1, 2)}[layout]

    bias = t(2, 1, 3, 9).masked_fill(torch.arange(9) > 6, -math.inf).expand(2, 4, 3, 9)
    codes = 2, 0, 2, 0, 0, False, 0, 0
    return (
        shaped(3, 4),
        [shaped(9, 2)],
        [shaped(9, 2)],
        bias,
        *[None] * 20,
        4,
        0.3,
        65535,
        65535,
        layout,
        *codes,
    )


def attention(q, k, v, bias, *rest):
    def turned(x):
        return x if "BNSD" in rest else x.reshape(*x.shape[:2], -1, 8).transpose(1, 2)

    y = F.scaled_dot_product_attention(*map(turned, (q, *k, *v)), bias, scale=0.3, enable_gqa=True)
    return y if "BNSD" in rest else y.transpose(1, 2).reshape(q.shape), None


for code in (0, 1):
    case(
        "RotaryPositionEmbedding",
        lambda t, c=code: (t(2, 3, 4, 16), t(1, 3, 1, 16), t(1, 3, 1, 16), c),
        rotary,
    )
for layout in ("BSND", "BNSD", "BSH"):
    case(
        "FusedInferAttentionScoreV2", lambda t, layout=layout: attention_call(t, layout), attention
    )

case(
    "Convolution",
    lambda t: (t(2, 4, 7, 9), t(6, 2, 3, 2), t(6), [2, 1], [1, 0], [1, 2], False, [0, 0], 2, 0),
    lambda *a: torch.convolution(*a[:-1]),
)
case(
    "Convolution",
    lambda t: (t(1, 4, 9), t(4, 3, 3), None, [2], [0], [1], True, [1], 1, 0),
    lambda *a: torch.convolution(*a[:-1]),
)
case("Im2col", lambda t: (t(2, 3, 7, 9), [3, 2], [1, 2], [1, 0], [2, 1]), F.unfold)
for divisor in (0, 5):
    case(
        "AvgPool2d",
        lambda t, d=divisor: (t(2, 3, 7, 9), [3, 2], [2, 2], [1, 0], True, False, d, 0),
        lambda *a: F.avg_pool2d(*a[:6], a[6] or None),
    )
case(
    "MaxPool",
    lambda t: (t(2, 3, 8, 9), [3, 2], [2, 2], 0, [1, 0], [2, 1], 1),
    lambda x, window, stride, _, pad, gaps, up: F.max_pool2d(
        x, window, stride, pad, gaps, bool(up)
    ),
)
case("UpsampleNearest2d", lambda t: (t(1, 2, 4, 8), [10, 5]), F.interpolate)
for method in ("nearest", "bilinear"):
    case(
        "Resize",
        lambda t, method=method: (t(1, 2, 4, 8), [1, 1, 2, 0.5], method),
        lambda x, scales, method: F.interpolate(x, None, scales[2:], method),
    )


def adamw(p, m, v, peak, grad, powers, lr, beta1, beta2, decay, eps, amsgrad, maximize):
    m, v = m.lerp(-grad if maximize else grad, 1 - beta1), v.lerp(grad * grad, 1 - beta2)
    peak = torch.maximum(peak, v) if amsgrad else None
    root = ((peak if amsgrad else v) / (1 - powers[1] * beta2)).sqrt()
    return p * (1 - lr * decay) - lr * m / (1 - powers[0] * beta1) / (root + eps), m, v, peak


def settings(t, *values):
    return [torch.tensor([value], dtype=t.dtype) for value in values]


for code, reduction in enumerate(("none", "mean", "sum")):
    case(
        "MseLoss MseLossOut",
        lambda t, code=code: (*two(t), code),
        lambda x, y, _, how=reduction: F.mse_loss(x, y.expand_as(x), reduction=how),
    )
case(
    "SoftmaxCrossEntropyWithLogits",
    lambda t: (t(3, 41), t(3, 41).softmax(1)),
    lambda x, p: (F.cross_entropy(x, p, reduction="none"), x.softmax(1) - p),
)
case(
    "ApplyAdamW",
    lambda t: (
        *(t(41), t(41), t(41).abs()),
        *settings(t, 0.5, 0.75, 0.1, 0.2, 0.8, 0.9, 1e-2),
        *(t(41), t(41).abs(), True, True),
    ),
    lambda p, m, v, power1, power2, lr, decay, b1, b2, eps, grad, peak, *flags: adamw(
        p, m, v, peak, grad, (power1, power2), lr, b1, b2, decay, eps, *flags
    ),
)
case(
    "ApplyAdamWV2",
    lambda t: (
        *(t(41), t(41).float(), t(41).abs().float(), None, t(41), torch.tensor(3)),
        *(0.125, 0.75, 0.875, 0.25, 2**-10, False, False),
    ),
    lambda p, m, v, peak, grad, step, lr, b1, b2, *rest: adamw(
        p, m, v, peak, grad, (b1 ** int(step), b2 ** int(step)), lr, b1, b2, *rest
    ),
)
