"""Writes the operator reference from the registry: `python tools/operator_reference.py docs`."""

import collections
import sys
from pathlib import Path

from eaves import catalogue
from eaves._core import Operator
from eaves._ops import OPERATORS
from eaves._signatures import parameter_list

#: How many names each of the catalogue's families has.
NAMES = {
    "activation": 43, "attention": 33, "conv": 9, "conversion": 64, "ffn": 5, "foreach": 58,
    "gmm": 7, "hash": 5, "image": 33, "index": 44, "loss": 26, "math": 162, "matmul": 20, "mc2": 29,
    "moe": 28, "norm": 36, "objdetect": 7, "optim": 13, "pooling": 16, "posembedding": 11,
    "quant": 20, "random": 12, "rnn": 6, "vfusion": 6,
}  # fmt: skip

INDEX = """\
# Operators

`python tools/operator_reference.py docs` writes these pages, from the headers in
`include/eaves/ops/` and the tables in `python/eaves/catalogue/`. An operator that changes no
argument also takes `out=`. In C++, the arguments after `*` are members of an options aggregate.
`ada_layer_norm`, `cumsum`, `div`, `embedding`, `gather`, `interpolate`, `permute` and `swiglu` take
all of their arguments only in `eaves::extended`.

{families}

## Coverage of the catalogue

The catalogue has {total} names by which vendors' libraries know their operators, and eaves serves
{served}. `eaves ops NAME` shows the call that a name stands for, and a workload may use the name in
place of the operator's. Where nothing public says what a name means, the meaning is this project's
own reading: it is stated beside the name, and a vendor's operator may differ from it.

{coverage}
"""

VARIANTS = """
## Catalogue names

"Own reading" marks a meaning that this project has inferred, and that no vendor has confirmed.

"""


def table(head: str, rows: list[list[object]]) -> str:
    columns = head.split("|")
    lines = [columns, ["---"] * len(columns), *rows]
    cells = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def signature(op: Operator) -> str:
    parameters = parameter_list(op).removesuffix(", out=None").removesuffix(", *")
    results = f" -> ({', '.join(op.results)})" if op.results else ""
    return f"`{op.name}({parameters}){results}`"


def variant_row(variant: catalogue.Variant) -> list[object]:
    calls = " or ".join(f"`{call}`" for call in variant.in_python())
    reading = variant.reading and f"Own reading: {variant.reading}"
    return [", ".join(variant.names), calls, f"{reading} {variant.note}"]


def page(family: str, operators: list[Operator]) -> str:
    text = f"# {family.capitalize()} operators\n\n[All operators](../operators.md)\n\n"
    text += table("Operator|Result", [[signature(op), op.doc] for op in operators]) + "\n"
    own = [v for v in catalogue.variants() if OPERATORS[v.operator].family == family]
    rows = [variant_row(variant) for variant in sorted(own, key=lambda v: v.names[0])]
    return text + (VARIANTS + table("Names|Call|Meaning", rows) + "\n" if rows else "")


def index(families: dict[str, list[Operator]]) -> str:
    named = catalogue.by_name().values()
    served = collections.Counter(variant.family for variant in named)
    inferred = collections.Counter(variant.family for variant in named if variant.reading)
    pages: list[list[object]] = [
        [f"[{family}](operators/{family}.md)", ", ".join(op.name for op in operators)]
        for family, operators in sorted(families.items())
    ]
    counts: list[list[object]] = [[k, n, served[k], inferred[k]] for k, n in NAMES.items()]
    return INDEX.format(
        families=table("Page|Operators", pages),
        total=sum(NAMES.values()),
        served=served.total(),
        coverage=table("Catalogue family|Names|Served|Of those, own readings", counts),
    )


def main(folder: Path) -> None:
    families = collections.defaultdict(list)
    for op in OPERATORS.values():
        families[op.family].append(op)
    (folder / "operators").mkdir(exist_ok=True)
    (folder / "operators.md").write_text(index(families))
    for family, operators in families.items():
        (folder / "operators" / f"{family}.md").write_text(page(family, operators))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
