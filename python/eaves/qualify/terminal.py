"""A report, and the reading of a sheet, as text."""

from collections.abc import Callable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from eaves.qualify import summary
from eaves.qualify.summary import Json
from eaves.qualify.verdicts import NOT_RUN, PASS, UNSUPPORTED, WRONG

_STYLES = {PASS: "green", WRONG: "bold red", UNSUPPORTED: "yellow", NOT_RUN: "dim"}


def plain(text: str, style: str = "") -> Text:
    """A user's text, with no markup and no control characters."""
    return Text(summary.printable(text), style)


def say(console: Console, text: str, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def _columns(report: Json) -> dict[str, list[Text | str]]:
    """Those that have something to show."""
    rows = report["rows"]

    def figure(key: str, form: str) -> list[Text | str]:
        spreads = (summary.spread(row, key) for row in rows)
        return [form.format(s.median, s.least) if s else "" for s in spreads]

    def each(value_of: Callable[[Json], float | None], form: str) -> list[Text | str]:
        return ["" if value is None else format(value, form) for value in map(value_of, rows)]

    columns: dict[str, list[Text | str]] = {
        "Row": [plain(row["id"]) for row in rows],
        "Operator": [plain(row["title"]) for row in rows],
        "Verdict": [Text(row["verdict"], _STYLES[row["verdict"]]) for row in rows],
        "Weight": each(lambda row: row["weight"], ".1%"),
        "Error": each(summary.worst_error, ".2g"),
        "GB/s": figure("gb_per_s", "{:.0f}"),
        "Roofline": figure("roofline", "{:.0%} ({:.0%})"),
        "Speed-up": figure("speedup", "{:.1f}x ({:.1f}x)") if report["impl"] == "eaves" else [],
        "Compiled": figure("compiled_speedup", "{1:.2f}x"),
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


_LEGEND = {
    "Weight": "the row's share of the program's time in PyTorch's operators.",
    "Error": "the worst element's, as a share of its tolerance.",
    "Roofline": "speed as a share of a copy of as many bytes, in the median case and the slowest.",
    "Speed-up": "over PyTorch, in the same two.",
    "Compiled": "the least speed-up over torch.compile.",
}


def show(report: Json, console: Console) -> None:
    columns = _columns(report)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    widths = {h: max(len(h), *map(len, cells)) + 2 for h, cells in columns.items()}
    cut = "Operator" if "Operator" in columns else "Row"
    room = console.width - 2 - sum(n for heading, n in widths.items() if heading != cut)
    for heading in columns:
        is_text = heading in ("Row", "Operator", "Verdict")
        most = max(room, 8) if heading == cut else None
        table.add_column(
            heading, justify="left" if is_text else "right", no_wrap=True, max_width=most
        )
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*cells)
    console.print(table)
    console.print(
        " ".join(f"{h}: {_LEGEND[h]}" for h in columns if h in _LEGEND) + "\n", style="dim"
    )
    for row in report["rows"]:
        if problems := summary.problems(row):
            say(console, f"{row['id']}  {'; '.join(problems)}")
        if replay := next((c["replay"] for c in row["cases"] if c["verdict"] == WRONG), None):
            say(console, f"{row['id']}  replay: {replay}", "dim")
        if remarks := summary.remarks(row):
            say(console, f"{row['id']}  {'; '.join(remarks)}", "dim")
    for note in report["notes"]:
        say(console, note, "dim")
    console.print()
    for line in (*summary.profile(report), summary.headline(report)):
        say(console, line)


def show_reading(document: Json, console: Console) -> None:
    """What a sheet was taken to say."""
    for row in document["row"]:
        say(console, f"{row['id']}  {row['title']}", "bold")
        if "dtypes" in row:
            say(console, f"    {', '.join(row['dtypes'])}; {', '.join(row['directions'])}")
        sizes = [*row.get("symbols", {}).items(), *[("bytes", row.get("bytes"))] * ("bytes" in row)]
        if sizes:
            say(console, "    " + "; ".join(f"{name} = {value}" for name, value in sizes))
        keys = ("calls", "checks", "lacking")
        lines = [f"{key.removesuffix('s')}: {text}" for key in keys for text in row.get(key, ())]
        for line in lines + summary.remarks(row):
            say(console, f"    {line}")
    for note in document.get("notes", ()):
        say(console, note)
