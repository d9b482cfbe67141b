"""Sheets as files: formats, layouts, limits, and the copy with verdicts."""

import csv
import io
import tomllib
import zipfile
from pathlib import Path

import openpyxl
import pytest
from eaves.qualify.errors import InputError
from eaves.sheets.sheet import Sheet

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/requirements.csv"
HEADER = ["编号", "算子名称", "Shape形式", "取值范围", "精度", "前向/反向"]
ROWS = [
    ["A1", "层归一化", "[R,D]", "R=1~1,536；D={64,72}", "BF16", "前向+反向"],
    ["A2", "SiLU", "[E]", "E=1~2^12，待确认", "BF16", "前向"],
    ["A3", "Softmax", "[R,L]", "R=4; L=3~9", "FP32", "前向"],
]
TABLE = [HEADER, *ROWS]


def text_of(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def markdown_of(rows):
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], [":--"] * len(rows[0]), *rows[1:])]
    return "# 需求\n\nSizes, so far.\n\n" + "\n".join(lines) + "\n\nAsk before you change them.\n"


def workbook_of(*tables, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(tables, 1):
        sheet = book.create_sheet(f"Part {number}")
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(data := io.BytesIO())
    return data.getvalue()


def read(data):
    return Sheet(Path("s"), data.encode() if isinstance(data, str) else data).document


def test_the_plain_table():
    first, second, third = read(text_of(TABLE))["row"]
    assert first == {
        "id": "A1",
        "title": "层归一化",
        "dtypes": ["bfloat16"],
        "directions": ["forward", "backward"],
        "calls": ["layer_norm(T[R,D], [D], T[D], T[D])"],
        "symbols": {"R": "1..1536", "D": [64, 72]},
        "skips_invalid": True,
    }
    assert (second["symbols"], second["unread"]) == ({"E": "1..4096"}, ["待确认"])
    assert (third["calls"], third["dtypes"]) == (["softmax(T[R,L], -1)"], ["float32"])


SAME = {
    **{
        encoding: text_of(TABLE).encode(encoding)
        for encoding in ("gbk", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
    },
    "semicolons": text_of(TABLE, ";"),
    "a NUL": text_of(TABLE).replace("FP32", "FP32\0"),
    "tabs": text_of(TABLE, "\t"),
    "carriage returns": text_of(TABLE).replace("\n", ""),
    "pipes": "\n".join("|".join(row) for row in TABLE),
    "Markdown": markdown_of(TABLE),
    "Markdown with type": markdown_of(
        [HEADER, *([f"**{a}**", b, f"`{c}`", *d] for a, b, c, *d in ROWS)]
    ),
    "titles, notes and gaps": text_of(
        [
            ["算子需求表"],
            [],
            ["Date: 2026-03-01", "v2"],
            HEADER,
            ROWS[0],
            [""] * 6,
            *ROWS[1:],
            [],
            ["注：以实测为准。"],
        ]
    ),
    "other columns": text_of([["", *row[::-1], "Owner"] for row in TABLE]),
    "English headings": text_of(
        [["ID", "Op name", "Input shape", "Sizes", "Data type", "Pass"], *ROWS]
    ),
    "a long remark": text_of([[*HEADER, "Remarks"], [*ROWS[0], "word " * 30_000], *ROWS[1:]]),
    "pasted twice": text_of(TABLE + TABLE),
    "rows side by side": text_of([HEADER, ROWS[0] + ROWS[1], ROWS[2]]),
    "a lost line break": text_of(TABLE).replace("\r\nA3", "A3"),
    "a header on the last row": text_of(TABLE).rstrip() + text_of(TABLE),
    "xlsx": workbook_of(TABLE),
    "several sheets": workbook_of([["Read me first"]], TABLE[:2], [["More"], HEADER, *ROWS[1:]]),
    "merged cells": workbook_of([["算子需求表"], *TABLE], merged=["A1:F1", "E3:E4"]),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_alike(form):
    assert read(SAME[form])["row"] == read(text_of(TABLE))["row"]


def test_what_stands_outside_the_rows_is_reported():
    assert read(SAME["titles, notes and gaps"])["notes"] == [
        "A1: taken as a note: 算子需求表",
        "A3: taken as a note: Date: 2026-03-01 | v2",
        "A10: taken as a note: 注：以实测为准。",
    ]
    assert read(SAME["other columns"])["notes"] == ["Columns not read: Owner"]
    assert read(SAME["pasted twice"])["notes"][0] == "A6: repeats A1, and is read once"
    assert read(SAME["several sheets"])["notes"][0] == "Part 1: not read, since it has no header"


def test_a_row_without_a_name_goes_on_with_the_operator_above():
    more = ["", "", "[R,L]", "R=7; L=5", "", ""]
    for data in (
        text_of([*TABLE, more]),
        workbook_of([*TABLE, more], merged=["A4:A5", "B4:B5", "E4:E5"]),
    ):
        row = read(data)["row"][-1]
        assert (row["id"], row["calls"]) == ("A3.2", ["softmax(T[R,L], -1)"])
        assert (row["dtypes"], row["symbols"]) == (["float32"], {"R": [7], "L": [5]})


def with_part(name, change):
    """A workbook with one of its parts changed."""
    with zipfile.ZipFile(io.BytesIO(workbook_of(TABLE))) as old:
        with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
            for part in old.namelist():
                new.writestr(part, change(old.read(part)) if name in part else old.read(part))
        return data.getvalue()


def inserting(text):
    return with_part("sheet1", lambda x: x.replace(b"</sheetData>", b"</sheetData>" + text))


SECOND_NAME = (
    b'<sheet xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"'
    b' name="Again" sheetId="2" r:id="rId1"/>'
)

REFUSED = {
    "found no header": lambda: text_of(ROWS),
    "expected 1 to 2,000 rows under the header, got 0": lambda: text_of([HEADER]),
    "A2002: expected at most 2,000 rows": lambda: text_of([HEADER] + ROWS * 667),
    "B1 and G1: each could be the operator column": lambda: text_of([[*HEADER, "Operator"]]),
    "G2: the row has more cells than the header": lambda: "\n".join(map(",".join, TABLE)),
    "Part 1!D2: 128,256 is ambiguous": lambda: workbook_of(
        [HEADER, ["1", "relu", "[D]", "D=128,256"]]
    ),
    "C2: expected at most 4,000 characters": lambda: text_of([HEADER, ["1", "relu", "[" * 5000]]),
    "D2: expected at most 100 ranges": lambda: text_of([HEADER, ["1", "add", "[A]", "A=1;" * 900]]),
    "at most 4,000,000 characters": lambda: workbook_of([HEADER, ["x" * 9999]], merged=["A2:T50"]),
    "at most 4 MiB": lambda: "x" * (5 << 20),
    "at most 200,000 cells and commas": lambda: "," * 300_000,
    "at most 32 MiB unpacked": lambda: inserting(b" " * (40 << 20)),
    "at most 200,000 cells, got": lambda: inserting(
        b'<mergeCells><mergeCell ref="A9:XFD1048576"/></mergeCells>'
    ),
    "cannot read it as xlsx: EntitiesForbidden": lambda: with_part(
        "sheet1", lambda x: b'<!DOCTYPE a [<!ENTITY b "c">]>' + x
    ),
    "cannot read it as xlsx": lambda: workbook_of(TABLE)[:2000],
    "two worksheets share their contents": lambda: with_part(
        "workbook.xml", lambda x: x.replace(b"</sheets>", SECOND_NAME + b"</sheets>")
    ),
    "200,000 cells and commas, got": lambda: text_of(TABLE) + "\r" * 300_000,
    "cells and commas, got more": lambda: text_of(TABLE) + "｜" * 300_000,
    "A2: expected at most 16,384 cells in a line": lambda: "No,Operator\n" + "1,a," * 90_000,
    "A2001: expected at most 2,000 rows": lambda: "Operator,Shape\n" * 60_000,
    "A3: expected at most 4,000": lambda: f"Op|Shape\nrelu|[3]\nOp {'out' * 300_000}|Shape",
    "D2: the row has more cells": lambda: f"No|Operator|Shape\n1|relu|{'1' * 500_000}x|a|b",
    "save it as xlsx": lambda: b"\xd0\xcf\x11\xe0" + bytes(600),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_file_that_cannot_be_read_is_explained(qualify, message):
    status, report, printed = qualify(REFUSED[message](), name="sheet")
    assert (status, report) == (2, None)
    assert message in printed


def test_an_archive_that_lies_about_its_size():
    data = bytearray(inserting(b" " * (40 << 20)))
    at = data.rindex(b"xl/worksheets/sheet1.xml") - 22
    data[at : at + 4] = (1000).to_bytes(4, "little")
    with pytest.raises(InputError, match="cannot read it as xlsx"):
        read(bytes(data))


def test_a_file_name_need_not_be_utf_8(qualify):
    flags = "--dry-run", "--save=saved.toml", "--html=r.html"
    status, report, _ = qualify(text_of(TABLE), *flags, name="s\udcff.csv")
    assert (status, report["workload"]) == (0, "s?.csv")


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [("sheet1", b'4"', b'9999999"'), ("workbook.xml", b'"visible" r:', b'"hidden" r:')],
)
def test_a_copy_that_cannot_be_made_is_refused_before_the_run(qualify, part, old, new):
    data = with_part(part, lambda x: x.replace(old, new))
    status, report, printed = qualify(data, "--sheet=copy.xlsx", name="s.xlsx")
    assert (status, report) == (2, None) and "--sheet copy.xlsx: cannot make a copy" in printed


def test_the_example_is_qualified_and_saved_as_a_workload(qualify, command):
    status, printed = command("qualify", EXAMPLE, "--dry-run", "--save=saved.toml")
    assert status == 0 and "call: rms_norm(T[B,L,D], T[D], eps=1e-5)" in printed
    assert tomllib.loads(Path("saved.toml").read_text())["row"][6]["symbols"] == {
        "E": "1..1073741824"
    }

    status, report, printed = qualify(EXAMPLE.read_bytes(), name=EXAMPLE.name)
    assert [row["verdict"] for row in report["rows"]] == ["pass"] * 7 + ["unsupported"]
    assert [row["unread"] for row in report["rows"] if row["unread"]] == [
        ["shapes still to be captured"],
        ["Inverse short-time Fourier transform"],
    ]
    assert status == 1 and "not understood: shapes still to be captured" in printed
    assert qualify(Path("saved.toml").read_bytes())[1]["rows"] == report["rows"]


UNKNOWN = ["A4", "=Frob(1)", "[E]", "@home", "FP32", "前向"]
ADDED = [f"eaves {name}" for name in ("verdict", "error", "roofline", "speed-up", "notes")]


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "gbk"), ("\t", "utf-16")]
)
def test_the_copy_of_a_text_file(qualify, delimiter, encoding):
    data = text_of([["需求"], *TABLE, UNKNOWN], delimiter).encode(encoding)
    qualify(data, "--sheet=copy.csv", "--effort=1", name="s.csv")
    assert Path("s.csv").read_bytes() == data
    copy = Path("copy.csv").read_bytes()
    title, header, *rows, last = csv.reader(io.StringIO(copy.decode(encoding)), delimiter=delimiter)
    assert (title, header) == (["需求"], HEADER + ADDED)
    assert [row[:7] for row in rows] == [[*row, "pass"] for row in ROWS]
    assert rows[1][8].endswith("%") and rows[1][10] == "not understood: 待确认"
    assert (last[1], last[3], last[6]) == ("'=Frob(1)", "'@home", "unsupported")

    qualify(copy, "--sheet=again.csv", name="s.csv")
    assert Path("again.csv").read_text(encoding).count("eaves verdict") == 1


def test_the_copy_of_markdown(qualify):
    qualify(
        markdown_of([*TABLE, ["A4", "<b>Frob</b>", "", "", "", ""]]), "--sheet=copy.md", name="s.md"
    )
    lines = Path("copy.md").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("# 需求", "Ask before you change them.")
    assert {line.count("|") for line in lines[4:10]} == {12}
    assert "| 前向+反向 | pass |" in lines[6] and r"no operator \<b\>Frob\<" in lines[9]


def test_the_copy_of_a_workbook(qualify):
    book = openpyxl.load_workbook(io.BytesIO(SAME["merged cells"]))
    book.active["A1"].font = openpyxl.styles.Font(bold=True)
    book.active.append(UNKNOWN)
    book.active["B6"].data_type = "s"
    book.create_sheet("Sums")["A1"] = "=1+1"
    book.save(data := io.BytesIO())
    qualify(data.getvalue(), "--sheet=copy.xlsx", "--rows=A1,A4", name="s.xlsx")
    sheet, sums = openpyxl.load_workbook("copy.xlsx")
    assert [cell.value for cell in sheet["G"]] == [
        None,
        ADDED[0],
        "pass",
        None,
        None,
        "unsupported",
    ]
    assert sheet["A1"].font.bold and {*map(str, sheet.merged_cells.ranges)} == {"A1:F1", "E3:E4"}
    assert (sheet["B6"].data_type, sums["A1"].data_type) == ("s", "f")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--sheet=s.csv", "that is the workload itself"),
        ("--html=link.csv", "that is the workload itself"),
        ("--save=./s.csv", "that is the workload itself"),
        ("--sheet=report.json", "that is also the file of --json"),
        ("--sheet=copy.xlsx", "cannot be .xlsx"),
    ],
)
def test_no_file_is_written_over_another(qualify, flag, message):
    Path("link.csv").symlink_to("s.csv")
    status, _, printed = qualify(text_of(TABLE), flag, name="s.csv")
    assert status == 2 and message in printed
    assert Path("s.csv").read_bytes() == text_of(TABLE).encode()
