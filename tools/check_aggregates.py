"""Finds initialisers that GCC 12 miscompiles: `python tools/check_aggregates.py [FILE ...]`.

In `Outer{{a, b}, f()}`, it destroys the inner aggregate twice if `f` throws, as it does on bad
input. `Outer{Inner{a, b}, f()}` is safe, and so is calling `f` first.
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("skeleton", "ops/*", "distributed", "aclnn", "aclnn/ops")

# Clang gives a destructor a body only if it does something.
OWNING = "hasType(hasUnqualifiedDesugaredType(recordType(hasDeclaration(cxxRecordDecl(\
hasMethod(cxxDestructorDecl(hasBody(stmt()))))))))"
GETTERS = '"defined", "device", "dtype", "numel", "rank", "shape", "strides", "value_or"'
SAFE = f"functionDecl(anyOf(isNoThrow(), isConstexpr(), hasAnyName({GETTERS})))"
CALL = f"callExpr(unless(callee({SAFE})))"
QUERY = f"""match initListExpr(unless(isExpansionInSystemHeader()), {OWNING},
forEach(initListExpr({OWNING}).bind("inner")),
forEach(expr(anyOf({CALL}, hasDescendant({CALL}))).bind("member")))"""
FLAGS = ["-std=c++20", "-w", "-Iinclude", "-Isrc", "-Isrc/aclnn/include", '-DEAVES_UNIT=""']


def places_in(file: Path) -> set[str]:
    command = ["clang-query", "-c", QUERY.replace("\n", " "), str(file), "--", *FLAGS]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    if "error:" in done.stderr:
        sys.exit(done.stderr)
    found = set()
    for match in done.stdout.split("Match #")[1:]:
        notes = re.findall(r'^(\S+):(\d+):(\d+): note: "(\w+)" binds', match, re.MULTILINE)
        at = {name: (path, int(line), int(column)) for path, line, column, name in notes}
        if {"inner", "member"} <= at.keys() and at["inner"] < at["member"]:
            path, line, column = at["inner"]
            found.add(f"{os.path.relpath(ROOT / path, ROOT)}:{line}:{column}")
    return found


if __name__ == "__main__":
    every = [file for folder in FOLDERS for file in ROOT.glob(f"src/{folder}/*.cpp")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        places = set().union(*pool.map(places_in, [*map(Path, sys.argv[1:])] or every))
    for place in sorted(places):
        print(f"{place}: name this aggregate's type, since a later member's initialiser may throw")
    sys.exit(bool(places))
