"""Operators by their catalogue, aclnn, torch and plain names."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Iterator

from eaves import catalogue
from eaves._ops import OPERATORS
from eaves.sheets.recipes import needs_own_call
from eaves.sheets.text import Span, Text, normal

#: Beside the registry's own names and catalogue names.
_ALIASES = {
    "ada_layer_norm": "adaln adalnzero adaptivelayernorm",
    "adamw_step": "adamw applyadamw",
    "add": "adds addition 加 加法",
    "avg_pool2d": "avgpool averagepool averagepooling 平均池化",
    "batch_norm": "batchnormalization batchnorm1d batchnorm3d 批归一化",
    "bmm": "batchmatmul 批量矩阵乘",
    "cast": "to dtypecast typecast 类型转换",
    "cat": "concatenate 拼接",
    "clamp": "clip clampmin clampmax clipbyvalue 截断",
    "contiguous": "permutecontiguous",
    "convolution": "conv conv1d conv3d 卷积",
    "copy": "clone 拷贝",
    "cumsum": "cumulativesum 累加 前缀和",
    "div": "divs divide division 除法",
    "embedding": "嵌入",
    "exp": "指数",
    "gated_residual": "scaleshiftgate",
    "gelu_ffn swiglu_ffn": "ffn feedforward mlp 前馈网络",
    "group_norm": "groupnormalization 组归一化",
    "im2col": "unfold",
    "interpolate": "resize upsample upsamplenearest upsamplebilinear upsamplebicubic 插值 上采样",
    "layer_norm": "layernormalization 层归一化",
    "linear": "fc dense fullyconnected 全连接 线性层",
    "log": "对数",
    "masked_mse_loss": "maskedmse",
    "matmul": "mm gemm matrixmultiply matrixmultiplication 矩阵乘 矩阵乘法",
    "max_pool": "maxpooling 最大池化",
    "mean": "average 均值 平均",
    "mse_loss": "mse 均方误差",
    "mul": "multiply multiplication 乘法",
    "normalize": "normalise l2normalize l2normalise l2归一化",
    "pad": "padding constantpad reflectionpad reflectionpad1d replicationpad 填充",
    "permute": "转置",
    "pow": "power 幂",
    "rand_like": "rand uniform randomuniform 均匀分布",
    "randn_like": "randn normal normalfloatfloat randomnormal 正态分布",
    "rms_norm_gated": "gatedrmsnorm",
    "rope": "rotaryembedding rotarypositionembedding 旋转位置编码",
    "scaled_dot_product_attention": "sdpa attention flashattention 注意力",
    "solve_triangular": "triangularsolve",
    "sort": "排序",
    "sqrt": "squareroot 平方根 开方",
    "square": "平方",
    "std": "standarddeviation 标准差",
    "sub": "subs subtract subtraction 减法",
    "sum": "求和",
    "var": "variance 方差",
    "weight_only_linear": "weightquantbatchmatmul",
    "where": "swhere",
}
_LONGEST_NAME = 200
_NAMESPACE = re.compile(
    r"^((torch|nn|functional|F|tensor|linalg|optim|ops|aten|eaves)(\.|::))+", re.IGNORECASE
)
_QUALIFIER = re.compile(
    r"\b(vae|fused|composite|then|elementwise|reduction|operator|op|activation)\b"
    r"|激活|后的|归约|算子|函数|组合|融合",
    re.IGNORECASE | re.ASCII,
)
_PREFIX = re.compile("^(aclnn|inplace)")
_BACKWARD = re.compile("(backward|grad|反向)$")
_SUFFIX = re.compile(
    r"(v\d|2d|nd|tensor|scalar|int|withdim|dim|withimplmode|out|default"
    r"|block|layer|module|层)$"
)
_API = re.compile(r"(aclnn[A-Z]|(torch|F|aten)[.:])[\w.:]*", re.ASCII)
_OPTION = re.compile(r"tanh[ -]?(form|approx\w*|近似)|eval(uation)?", re.IGNORECASE)


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.cache
def _known() -> dict[str, list[str]]:
    known = {alias: ops.split() for ops, aliases in _ALIASES.items() for alias in aliases.split()}
    known |= {_key(name): [name] for name in catalogue.by_name()}
    return known | {_key(name): [name] for name in OPERATORS}


@dataclasses.dataclass
class Found:
    operators: list[str] = dataclasses.field(default_factory=list)
    """And the catalogue names that mean more than their operator's usual call."""
    is_backward: bool = False
    """Whether a name was that of a gradient."""
    lacking: list[str] = dataclasses.field(default_factory=list)


def lookup(name: str) -> Found | None:
    """The whole name must be known: a LeakyReLU is no ReLU."""
    if len(name) > _LONGEST_NAME:
        return None
    key = _key(_QUALIFIER.sub("", _NAMESPACE.sub("", normal(name))))
    is_backward = False
    while key not in _known():
        affix = next((m for p in (_PREFIX, _BACKWARD, _SUFFIX) if (m := p.search(key))), None)
        if affix is None:
            return None
        key, is_backward = (
            key[: affix.start()] + key[affix.end() :],
            is_backward or affix.re is _BACKWARD,
        )
    names = _known()[key]
    if names[0] not in OPERATORS:
        variant = catalogue.by_name()[names[0]]
        is_backward |= bool(variant.backward)
        names = names if needs_own_call(variant) else [variant.operator]
    return Found(names, is_backward)


def _operator(name: str) -> str:
    return name if name in OPERATORS else catalogue.by_name()[name].operator


def _lacks(name: str) -> str:
    key = _PREFIX.sub("", _key(_NAMESPACE.sub("", name)))
    close = difflib.get_close_matches(key, _known(), cutoff=0.65)
    close += [known for known in _known() if len(known) > 3 and known in key]
    close = close or difflib.get_close_matches(key, _known(), cutoff=0.4)
    near = list(dict.fromkeys(_operator(op) for known in close for op in _known()[known]))[:3]
    return f"no operator {name}" + (f"; nearest: {', '.join(near)}" if near else "")


def _parts(cell: Text) -> Iterator[Span]:
    """Each name, without what follows it in brackets."""
    for piece in cell.pieces("/,;、+&\n"):
        start = piece.start
        end = start + len(re.split(r"[(:](?!:)(?<!::)", piece.text)[0])
        for link in (*re.compile(r"\s(?:and|or)\s|[或与及]").finditer(cell.text, start, end), None):
            part = Span(cell, start, link.start() if link else end)
            start = link.end() if link else end
            if _key(part.text) and not _OPTION.fullmatch(part.text.strip()):
                yield part


def resolve(operator: Text, interfaces: Text) -> Found:
    """The interfaces add to the names, unless they spell an operator out as `a + b`."""
    found = Found()
    named, called = (
        [(part, lookup(part.text)) for part in _parts(cell)] for cell in (operator, interfaces)
    )
    if "+" in interfaces.text and named:
        for part, meaning in called:
            if meaning:
                part.mark()
        called = []
    # A name that is only a description leaves it to the interfaces.
    is_description = called and not any(meaning for _, meaning in named)
    has_api = any(meaning or _API.fullmatch(part.text.strip()) for part, meaning in called)
    for part, meaning in (*(() if is_description and has_api else named), *called):
        name = part.text.strip()
        if meaning:
            found.operators += [op for op in meaning.operators if op not in found.operators]
            found.is_backward |= meaning.is_backward
        elif part.cell is operator or _API.fullmatch(name) or not named:
            found.lacking.append(_lacks(name))
        else:
            continue
        part.mark()
    # Beside its operator, a gradient's name asks only for that direction.
    gradients = {f"{op}_backward" for op in found.operators} & {*found.operators}
    found.operators = [op for op in found.operators if op not in gradients]
    found.is_backward |= bool(gradients)
    return found
