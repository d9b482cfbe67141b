"""Reads a row's dtypes and directions."""

import re

from eaves.sheets.text import Text
from eaves.spec.calls import DTYPES

_SPELLINGS = {
    "bfloat16": "bf16 bfloat",
    "float16": "fp16 f16 half 半精度",
    "float32": "fp32 f32 float single 单精度",
    "float64": "fp64 f64 double 双精度",
    "int64": "i64 long",
    "int32": "i32 int",
    "int8": "i8",
    "uint8": "u8",
    "bool": "boolean 布尔",
}
_DTYPES = {word: name for name in DTYPES for word in (name, *_SPELLINGS.get(name, "").split())}
_DTYPE = re.compile(
    r"(?<![a-z0-9])(?:torch\.|dt_|acl_)?"
    r"((?:mx|nv|hi)?(?:fp|b?f|b?float|tf|u?int|complex)\d+(?:[_ ]?e\dm\d[a-z]*)?|e\dm\d[a-z]*"
    rf"|{'|'.join(_DTYPES)})(?![a-z0-9])",
    re.IGNORECASE,
)
#: A dtype in one of these roles is not that of the values.
_SECONDARY = (
    r"accum\w*|\bacc\b|comput\w*|reduc\w*|stat\w*|ind(ex|ices)|mask|\bnorm\b"
    r"|计算|累加|归约|统计|状态|索引|掩码|三角|门控|归一化(部分)?"
)

_DIRECTIONS = {
    "forward": r"forward|fwd|\b(?-i:F)\b|infer\w*|decod\w*|train\w*|both|copy|random|update"
    r"|[前正]向?(?=反向)|[前正]向|推理|训练|解码时?|拷贝|随机生成|参数更新",
    "backward": r"backward|bwd|\b[Bb]\b|grad\w*|train\w*|both|(适用)?反向|训练",
    "jvp": r"jvp|\b(?-i:J)\b|tangent",
}


def dtypes(cell: Text) -> tuple[list[str], list[str]]:
    """Those of the values, and those that eaves does not have."""
    main: list[str] = []
    others: list[str] = []
    lacking = []
    for piece in cell.pieces(";,、+\n"):
        found = list(_DTYPE.finditer(cell.text, piece.start, piece.end))
        for match, following in zip(found, [*found[1:], None], strict=False):
            if re.search(r"(\b(no|not|without)\s|不\w{0,2})$", cell.text[: match.start()]):
                continue
            cell.mark(*match.span())
            start = piece.start if match is found[0] else match.end()
            words = cell.text[start : following.start() if following else piece.end]
            name = _DTYPES.get(match[1].lower())
            is_mask_or_index = cell.text[: piece.start].endswith("+") and name in (
                "bool",
                "int32",
                "int64",
            )
            if name is None:
                lacking.append(f"no dtype {match[1]}")
            else:
                is_other = is_mask_or_index or re.search(_SECONDARY, words, re.IGNORECASE)
                (others if is_other else main).append(name)
    cell.says(rf"{_SECONDARY}|对照|可选|损失|control|optional")
    return list(dict.fromkeys(main or others[:1])), lacking


def directions(cell: Text) -> list[str]:
    found = [name for name, pattern in _DIRECTIONS.items() if cell.says(pattern)]
    cell.says(r"only|仅|只|where it applies")
    return found
