"""A cell's text, which remembers what has been understood of it. The rest is reported."""

import dataclasses
import re
from collections.abc import Iterator

from eaves.qualify.errors import InputError

_PLAIN = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_PLAIN |= dict(
    zip("【】〔〕〜∼–—−‐‑×✕·∗‘’“”\u3000\xa0\u2009\u202f", "[][]~~-----****''\"\"    ", strict=True)
)
_PLAIN |= {
    "≤": "<=",
    "≥": ">=",
    "⩽": "<=",
    "⩾": ">=",
    "…": "...",
    "⇒": "→",
    "\u200b": "",
    "\ufeff": "",
    "\0": "",
}
_TO_PLAIN = str.maketrans(_PLAIN)
_ZEROS = {"万": "0" * 4, "亿": "0" * 8}
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")

#: Words that change nothing about what is run: links, and labels for a tensor or its use.
_FILLER = re.compile(
    r"""\b(a|an|and|or|also|both|each|the|of|for|with|in|on|to|over|along|by|then|where|use[sd]?
    |includ\w+|cover\w*|suggested|typical|axis|axes|input|output|tensors?|shapes?|values?|weights?
    |indices|index|source|target|[qkvxyz]|attention|images?|video|action|text|fused|composite|small|large
    |broadcast\w*|reduction|operator|op|per|total|function|elements)\b
    |同时|以及|也|覆盖|包含|建议|可取|分别|[含或与及和且的个为沿按轴]|[大小值]?张量|形状|二维|输入|输出|权重|索引|目标
    |注意力|图像|视频|动作|文本|词表|位置|候选|卷积|采样|分头|调制|[源值]|广播|归约|组合|融合|算子|函数|拼接|选择|单块|单次|元素""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_PUNCTUATION = " \t\r\n;,、。.:()+/&-*@=→↔'\""


def normal(text: str) -> str:
    """With the punctuation of an English keyboard."""
    text = re.sub("[⁰¹²³⁴-⁹]+", lambda m: "^" + m[0].translate(_RAISED), text.translate(_TO_PLAIN))
    text = re.sub(r"(?<![\d.,])(\d+)([万亿])(?!\d)", lambda m: m[1] + _ZEROS[m[2]], text)
    return re.sub(r"<-+>", "↔", text).replace("->", "→").strip()


def is_filler(text: str) -> bool:
    return not _FILLER.sub("", text).strip(_PUNCTUATION)


class Text:
    def __init__(self, raw: str, place: str) -> None:
        self.raw, self.text, self.place = raw, normal(raw), place
        self._is_read = bytearray(len(self.text))

    def mark(self, start: int, end: int) -> None:
        self._is_read[start:end] = b"\1" * (end - start)

    def says(self, pattern: str) -> bool:
        """Whether these words occur, without a "no" before them. They are then understood."""
        found = False
        for match in re.finditer(pattern, self.text, re.IGNORECASE | re.ASCII):
            if not re.search(
                r"(\b(no|not|without|non)[ -]|[无不非]含?需?要?)$",
                self.text[: match.start()],
                re.IGNORECASE,
            ):
                self.mark(*match.span())
                found = True
        return found

    def ambiguous(self, what: str, advice: str) -> InputError:
        return InputError(f"{self.place}: {what} is ambiguous; {advice}")

    def pieces(self, separators: str) -> Iterator["Span"]:
        """Between the separators that stand outside brackets and numbers."""
        start = depth = 0
        for at, char in enumerate(self.text):
            depth = max(depth + (char in "([{") - (char in ")]}"), 0)
            is_in_number = char == "," and re.fullmatch(
                r"\d,\d", self.text[max(at - 1, 0) : at + 2]
            )
            if char in separators and not (depth or is_in_number or self._is_read[at]):
                yield Span(self, start, at)
                start = at + 1
        yield Span(self, start, len(self.text))

    def rest(self, start: int, end: int) -> list[str]:
        """The stretches that are neither understood nor filler."""
        unread = "".join("\0" if self._is_read[at] else self.text[at] for at in range(start, end))
        runs = (run.strip(_PUNCTUATION) for run in unread.split("\0"))
        return [run + ")" * (run.count("(") - run.count(")")) for run in runs if not is_filler(run)]

    def unread(self) -> Iterator[str]:
        for phrase in self.pieces(";,、。\n"):
            if rest := self.rest(phrase.start, phrase.end):
                whole = phrase.text.strip().removesuffix(".")
                is_partly_read = any(self._is_read[phrase.start : phrase.end])
                yield f"{' … '.join(rest)} (in {whole})" if is_partly_read else whole


@dataclasses.dataclass(frozen=True)
class Span:
    cell: Text
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.cell.text[self.start : self.end]

    def mark(self) -> None:
        self.cell.mark(self.start, self.end)
