"""Damaged copies of good files give a result or a bad-input error, and nothing else.

Each input depends only on its test and its number. `--long` tries 25 times as many, and `--rounds`
multiplies that. A fault that is found here gets a plain test beside its parser's others.
"""

import collections
import contextlib
import copy
import csv
import datetime
import functools
import io
import json
import math
import random
import re
import resource
import signal
import tomllib
import traceback
import zipfile
from pathlib import Path

import pytest
import tomli_w
from eaves._ops import OPERATORS
from eaves.qualify import journal, workload
from eaves.spec import SPECS
from test_sheet_files import EXAMPLE, TABLE, markdown_of, text_of, workbook_of

DATA = Path(__file__).with_name("data")

NUMBERS = ["0", "1", "-1", "3", "13", "007", "0.5", "1e-6", "1e999", "nan", "inf", "-inf", "1,024"]
NUMBERS += [*map(str, (2**31, 2**40, 2**63 - 1, -(2**63), 2**64)), "9" * 400, "9" * 5000]
NUMBERS += ["0x" + "f" * 5000, "9**9**9", "2^59", "2^99", "²", "①", "٣", "4K", "9万"]
WORDS = [*"[](){}<>,;:=~^*/+-|.'\"\\#&@ \t\r\n\0\x1b", *"，；｜～→↔≤、∈é\ufeff\u2028\U0001f600"]
WORDS += ["//", "..", "[]", "T", "None", "True", "'x'", "min", "if", "lambda", "bool", "int8"]
WORDS += ["complex64", "T[]", "T[0]", "T[3,0]", "int64[3]", "[T[3]]", "*[T[3]]*4096", "[[1]]"]
WORDS += [".cpu()", ".permute(0)", ".expand(9)", ".strides(0)", "dim=", "eps=", "K=1~K", "[B,D]"]
WORDS += ["KiB", "tensors", "strided", "Operator", "Shape", "FP8", "backward"]
VALUES = [True, "", "x", [], {}, [[]], [{}], {"a": 1}, 0, -1, 2**63, 10**400, 1e308, 5e-324]
VALUES += [math.inf, math.nan]

TOKEN = re.compile(r"\d+|\w+|.", re.DOTALL)


def one_of(rng, *changes):
    return rng.choice(changes)()


def with_tokens_changed(rng, text):
    tokens = TOKEN.findall(text) or [""]
    for _ in range(rng.choice((1, 1, 2, 4))):
        numbers = [i for i, token in enumerate(tokens) if token.isdigit()]
        if numbers and rng.random() < 0.4:
            tokens[rng.choice(numbers)] = rng.choice(NUMBERS)
            continue
        at = rng.randrange(len(tokens))
        old, run = tokens[at], "".join(tokens[at : at + rng.randint(1, 4)])
        new, times = rng.choice(WORDS + NUMBERS), rng.choice((2, 20, 300, 3000))
        repeated, nested = (run * times)[:20_000], "[" * times + old + "]" * times
        tokens[at] = rng.choice(("", new, new, old + new, rng.choice(tokens), repeated, nested))
    return "".join(tokens)


def with_bytes_changed(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 3, 20))):
        at, other, size = rng.randint(0, len(data)), rng.randint(0, len(data)), rng.randint(1, 8)
        start, end, new = rng.choice(
            [
                (at, at + 1, rng.randbytes(1)),
                (at, at + size, rng.choice((b"\0", b"\xff")) * size),
                (at, at + size, b""),
                (at, at, data[other : other + 8 * size]),
                (at, len(data), b""),
            ]
        )
        data[start:end] = new
    return bytes(data)


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from places(tree[key])


def with_values_changed(rng, tree, values):
    tree = copy.deepcopy(tree)
    for _ in range(rng.choice((1, 1, 2, 3))):
        if not (found := list(places(tree))):
            break
        (parent, key), (other, other_key) = rng.choices(found, k=2)
        old, choice = parent[key], rng.random()
        if choice < 0.1:
            del parent[key]
        elif choice < 0.7 and isinstance(old, str):
            parent[key] = with_tokens_changed(rng, old)
        elif choice < 0.7 and isinstance(old, int | float):
            parent[key] = rng.choice([x for x in values if isinstance(x, int | float)])
        else:
            parent[key] = copy.deepcopy(rng.choice([*values, [old], other[other_key]]))
    return tree


def damaged(rng, tree, dumps, values):
    """A TOML or JSON file, changed as a tree, as text or as bytes."""
    return one_of(
        rng,
        *[lambda: dumps(with_values_changed(rng, tree, values)).encode()] * 3,
        lambda: with_tokens_changed(rng, dumps(tree)).encode(),
        lambda: with_bytes_changed(rng, dumps(tree).encode()),
    )


def a_table(rng):
    """A header and a row or two, of which some cells or lines are changed."""
    example = list(csv.reader(EXAMPLE.read_text().splitlines()))[3:]
    header, *rows = rng.choice((TABLE, example, example))
    table = [list(header), *map(list, rng.sample(rows, rng.choice((1, 1, 2))))]
    if rng.random() < 0.5:
        table[1][1] = rng.choice(sorted(OPERATORS))
    for _ in range(rng.choice((1, 1, 2, 3))):
        row = rng.choice(table[rng.random() < 0.8 :])
        at, choice = rng.randrange(len(row)), rng.random()
        if choice < 0.7:
            row[at] = with_tokens_changed(rng, row[at])
        elif choice < 0.8:
            row[at] = rng.choice(rng.choice(rows))
        elif choice < 0.9:
            row[at + 1 :] = rng.choice(([], rng.choice(table)))
        else:
            table.insert(rng.randint(0, len(table)), list(row))
    return table


def a_text_sheet(rng):
    write = rng.choice([markdown_of, *(functools.partial(text_of, delimiter=d) for d in ",;\t")])
    text, encoding = write(a_table(rng)), rng.choice(("utf-8", "utf-8-sig", "utf-16", "gb18030"))
    return one_of(
        rng,
        *[lambda: text.encode(encoding)] * 3,
        lambda: with_tokens_changed(rng, text).encode(encoding),
        lambda: with_bytes_changed(rng, text.encode(encoding)),
    )


def with_xml_changed(rng, xml):
    found = list(re.finditer(r'(?<==")[^"]*|(?<=>)[^<]+', xml))
    if not found or rng.random() < 0.2:
        return with_tokens_changed(rng, xml)
    old, other = rng.choices(found, k=2)
    cells = ["A0", "XFD2", "ZZZ4", "B1048576", "B9999999", "C3:A1", "A:B", "2:3", "e", "d", "b"]
    new = rng.choice([with_tokens_changed(rng, old[0]), other[0], *rng.sample(cells + NUMBERS, 2)])
    return xml[: old.start()] + new + xml[old.end() :]


def a_workbook(rng):
    # XML holds no control characters.
    table = [[re.sub("[\0\x1b]", "", cell) for cell in row] for row in a_table(rng)]
    with zipfile.ZipFile(io.BytesIO(workbook_of([["Needs"], *table], merged=["A1:C1"]))) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    parts["docProps/core.xml"] = re.sub(  # It says when it was written.
        r"\d{4}-\d\d-\d\dT[\d:]+", "2026-01-01T00:00:00", parts["docProps/core.xml"]
    )
    name = rng.choice([*parts, *["xl/worksheets/sheet1.xml"] * 6])
    if (choice := rng.random()) < 0.6:
        parts[name] = with_xml_changed(rng, parts[name])
    elif choice < 0.65:
        del parts[name]
    with zipfile.ZipFile(data := io.BytesIO(), "w") as book:
        for name, text in parts.items():
            book.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return with_bytes_changed(rng, data.getvalue()) if choice > 0.85 else data.getvalue()


@functools.cache
def good_workloads():
    stored = [tomllib.loads(path.read_text()) for path in sorted(DATA.glob("workload-*.toml"))]
    built_in = tomllib.loads(workload.BUILT_IN.read_text())
    return stored * 25 + [built_in | {"row": [row]} for row in built_in["row"]]


def a_workload(rng):
    values = [*VALUES, datetime.date(2026, 1, 1), "0..0", "1..2^59"]
    return damaged(rng, rng.choice(good_workloads()), tomli_w.dumps, values)


def a_workload_of_one_call(rng):
    """Any operator's sample call, with other arguments or sizes."""
    name = rng.choice(sorted(SPECS))
    arguments = rng.choice(SPECS[name].calls)
    items = re.split(r", (?![^\[(]*[\])])", arguments)
    at = rng.randrange(len(items))
    keyword = re.match(r"(\w+=)?", items[at])[0]
    items[at] = keyword + rng.choice([*NUMBERS[:18], *(w for w in WORDS if len(w) > 2), "[]"])
    arguments = rng.choice((", ".join(items), with_tokens_changed(rng, arguments), arguments))
    sizes = [1, 2, 4, 16, 16, 64, 0, 2**23, 2**31, 2**62, "0..9", "1..2^59"]
    symbols = {name: rng.choice(sizes) for name in "ABC"}
    dtypes = [rng.choice(("float32", "bfloat16", "int8", "bool"))]
    row = {"id": "r", "calls": [f"{name}({arguments})"], "symbols": symbols, "dtypes": dtypes}
    return tomli_w.dumps({"format": 2, "row": [row]}).encode()


class Hang(BaseException):
    """No parser catches it."""


@contextlib.contextmanager
def bounded():
    """Turns a hang, or a hunger for memory, into a failure. Both bounds are far above any need."""

    def stop(*_):
        raise Hang

    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
    resource.setrlimit(resource.RLIMIT_DATA, (used + (2 << 30), before[1]))
    handler = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 60)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def fuzz(request, rounds, record_property):
    """Gives `use` the inputs of `make`, and counts what it returns for them."""

    def run(make, use, count):
        count *= rounds * (25 if request.config.getoption("--long") else 1)
        outcomes, faults = collections.Counter(), {}
        for number in range(count):
            rng = random.Random(f"{request.node.name} {number}")
            data = make(rng)
            try:
                with bounded():
                    outcomes[use(data, rng)] += 1
            except (Exception, Hang) as error:
                Path(f"fault-{number}").write_bytes(data)
                where = traceback.extract_tb(error.__traceback__)[-3:]
                said = "".join(traceback.format_list(where)) + repr(error)[:300]
                faults.setdefault((type(error), *map(str, where)), f"fault-{number}:\n{said}")
        assert not faults, "\n\n".join([f"The inputs are in {Path.cwd()}", *faults.values()])
        record_property("fuzzed inputs", count)
        return outcomes

    return run


def is_refused(status, printed):
    assert not re.search("MemoryError|out of memory|bad_alloc", printed), printed[-300:]
    if status == 2:
        assert re.fullmatch(r"eaves \w+: .+\n", printed), printed[-300:]
        assert len(printed) < 2000, printed[:300]
    return status == 2


FILES = {
    "text sheets": (a_text_sheet, "s.csv", 60),
    "workbooks": (a_workbook, "s.xlsx", 40),
    "workloads": (a_workload, "w.toml", 80),
    "calls": (a_workload_of_one_call, "w.toml", 200),
}


@pytest.mark.parametrize("kind", FILES)
def test_qualify_plans_a_file_or_refuses_it(fuzz, command, kind):
    make, name, count = FILES[kind]

    def use(data, rng):
        Path(name).write_bytes(data)
        flags = ["--dry-run", "--memory=2", "--json=r.json", "--save=saved.toml"]
        flags += [f"--sheet=copy-{name}"] * (not name.endswith(".toml"))
        flags += [flag for flag in ("--full", "--html=r.html") if rng.random() < 0.1]
        status, printed = command("qualify", name, *flags)
        assert Path(name).read_bytes() == data
        if not is_refused(status, printed):
            reported = [row["id"] for row in json.loads(Path("r.json").read_text())["rows"]]
            assert [row.id for row in workload.load(Path("saved.toml")).rows] == reported
        return status

    outcomes = fuzz(make, use, count)
    assert outcomes.keys() == {0, 2}


def test_compare_reads_a_report_or_refuses_it(fuzz, command):
    good = DATA / "report-format-1.json"
    report = json.loads(good.read_text())

    def use(data, rng):
        Path("r.json").write_bytes(data)
        status, printed = command("compare", *rng.sample([good, "r.json"], 2))
        assert is_refused(status, printed) or not re.search(
            r"x (slow|fast)er, .*(nan|inf)", printed
        )
        return status

    values = [*VALUES, None, "\ud800", "wrong", "not run"]
    outcomes = fuzz(lambda rng: damaged(rng, report, json.dumps, values), use, 300)
    assert outcomes.keys() == {0, 1, 2}


def test_a_damaged_journal_changes_no_result(fuzz, qualify, monkeypatch):
    text = 'format = 2\n[[row]]\nid = "r"\ncalls = ["relu(T[9])", "exp(T[9])", "frob(T[9])"]'
    monkeypatch.setattr(journal.Journal, "discard", lambda self: None)
    expected = qualify(text)[1]
    (path,) = Path("state/eaves").iterdir()
    lines = [json.loads(line) for line in path.read_text().splitlines() if line]

    def dumps(lines):
        return "\n".join(map(json.dumps, lines))

    def use(data, _):
        path.write_bytes(data)
        _, report, printed = qualify(text, "--resume")
        assert report == expected
        return int(re.search(r"Resuming after (\d+)", printed)[1])

    outcomes = fuzz(lambda rng: damaged(rng, lines, dumps, [*VALUES, None]), use, 60)
    assert outcomes.keys() >= {0, 1}
