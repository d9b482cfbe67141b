"""Prints docs/operators.md from the registry."""

import itertools

from eaves._ops import OPERATORS
from eaves._signatures import parameter_list

print("""\
# Operators

Written by `python tools/operator_reference.py > docs/operators.md`, from the headers in
`include/eaves/ops/`. Each operator also takes `out=`. In C++, the arguments after `*` are members
of an options aggregate.""")
by_family = sorted(OPERATORS.values(), key=lambda op: op.family)
for family, operators in itertools.groupby(by_family, lambda op: op.family):
    print(f"\n## {family.capitalize()}\n\n| Operator | Result |\n|---|---|")
    for op in operators:
        parameters = parameter_list(op).removesuffix(", out=None").removesuffix(", *")
        results = f" -> ({', '.join(op.results)})" if op.results else ""
        print(f"| `{op.name}({parameters}){results}` | {' '.join(op.doc.splitlines())} |")
