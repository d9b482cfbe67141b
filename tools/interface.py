"""Records what programs may count on: `python tools/interface.py tests/released/interface.tsv`.

Each line has a name and then its facts. A later release keeps every line and every fact. It may
add lines, and facts that have a default, which are those with a `=`. Nothing is written if the
file holds a promise that this build breaks.
"""

import argparse
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import eaves
from eaves import _ops, catalogue, cli

ROOT = Path(__file__).resolve().parents[1]
LIBRARIES = Path(eaves._core.__file__).parent

Interface = dict[str, list[str]]
Entries = Iterator[tuple[str, list[str]]]


def parameters(function: Any) -> list[str]:
    facts = []
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            facts.append("*=" if p.kind == p.VAR_POSITIONAL else "**=")
        else:
            name = p.name if p.kind == p.KEYWORD_ONLY else f"{place}:{p.name}"
            facts.append(name if p.default is p.empty else f"{name}={p.default!r}")
    return facts


def python_entries(name: str, x: Any) -> Entries:
    if hasattr(x, "_fields"):  # Programs unpack these, so they cannot grow.
        yield name, [f"{place}:{field}" for place, field in enumerate(x._fields)]
    elif inspect.isclass(x):
        yield name, [f"{field}=" for field in inspect.get_annotations(x) if field[0] != "_"]
        for key, member in vars(x).items():
            is_public = key[0] != "_" or key in ("__init__", "__enter__", "__exit__")
            if is_public and isinstance(member, property):
                yield f"{name}.{key}", []
            elif is_public and inspect.isfunction(member):
                yield f"{name}.{key}", parameters(member)
    else:
        yield name, parameters(x) if inspect.isfunction(x) else []


def python() -> Entries:
    for name in {*eaves.__all__, *_ops.__all__}:
        yield from python_entries(f"eaves.{name}", getattr(eaves, name))
    for module in (eaves.nn, eaves.optim):
        for name in module.__all__:
            yield from python_entries(f"{module.__name__}.{name}", getattr(module, name))
    yield from ((f"catalogue {name}", []) for name in catalogue.by_name())


def commands(name: str, parser: argparse.ArgumentParser) -> Entries:
    actions = parser._actions
    yield name, [a.dest for a in actions if a.required and a.nargs != "*"]
    for place, action in enumerate(a for a in actions if not a.option_strings):
        if isinstance(action.choices, dict):
            for word, inner in action.choices.items():
                yield from commands(f"{name} {word}", inner)
        else:
            yield f"{name} {place}:{action.dest}", [f"nargs {action.nargs}"]
    for action in actions:
        facts = [f"nargs {action.nargs}", f"default {action.default}"]
        facts += [f"choice={word}" for word in action.choices or ()]
        yield from (
            (f"{name} {flag}", facts) for flag in action.option_strings if action.dest != "help"
        )


def code_of(path: Path) -> str:
    return re.sub(
        r"/\*.*?\*/|//[^\n]*|^#[^\n]*|EAVES_ACL_API", "", path.read_text(), flags=re.S | re.M
    )


def tidy(text: str) -> str:
    return " ".join(text.split()).replace("( ", "(").replace(" = ", "=")


def cpp() -> Entries:
    """Symbols have the types of functions. Headers add defaults, and the order of members."""
    command = ["nm", "-DC", "--defined-only", "--format=just-symbols", LIBRARIES / "libeaves.so"]
    for symbol in subprocess.check_output(command, text=True).splitlines():
        # Those two are exported for the Python binding alone.
        name = re.match(r"eaves::(?!detail|try_into_items)([\w:~]+)", symbol)
        if name and name[1].removeprefix("extended::") not in _ops.OPERATORS:
            yield f"c++ symbol {name[1]}", []
    for path in (ROOT / "include/eaves").rglob("*.h"):
        code = code_of(path)
        for name, body in re.findall(r"^struct (\w+) \{\n([^()]*?)^\};", code, re.S | re.M):
            members = map(tidy, body.split(";")[:-1])
            yield f"c++ struct {name}", [f"{place}:{x}" for place, x in enumerate(members)]
        for declaration in re.findall(r"^[\w:<>]+&? \w+\([^;{]*(?:\{\}[^;{]*)*\);", code, re.M):
            yield f"c++ {tidy(declaration)}", []


def c() -> Entries:
    home = LIBRARIES / "eaves_aclnn"
    command = ["nm", "-D", "--defined-only", "--format=just-symbols", home / "lib64/libascendcl.so"]
    code = "".join(code_of(path) for path in sorted((home / "include").rglob("*.h")))
    declared = {
        m[2]: (m[1], m[3]) for m in re.finditer(r"([\w \*]+?)\b(acl\w+)\(([^()]*)\);", code)
    }
    for symbol in subprocess.check_output(command, text=True).split():
        result, given = declared[symbol]
        types = (re.sub(r"\w+$", "", tidy(x)).strip() for x in given.split(","))
        yield f"c {symbol}", [tidy(result), *(f"{place}:{x}" for place, x in enumerate(types))]


def current() -> Interface:
    return dict(sorted([*python(), *commands("eaves", cli._parser()), *cpp(), *c()]))


def read(path: Path) -> Interface:
    return {name: facts for name, *facts in (x.split("\t") for x in path.read_text().splitlines())}


def breaks(released: Interface, now: Interface) -> list[str]:
    found = [f"{name}: it is gone" for name in released if name not in now]
    for name in released.keys() & now.keys():
        found += [f"{name}: it has lost {x}" for x in released[name] if x not in now[name]]
        added = (x for x in now[name] if x not in released[name])
        found += [f"{name}: it now needs {x}" for x in added if "=" not in x]
    return sorted(found)


def main(path: Path) -> None:
    now = current()
    if path.exists() and (broken := breaks(read(path), now)):
        sys.exit("\n".join(broken))
    path.write_text("".join("\t".join([name, *facts]) + "\n" for name, facts in now.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
