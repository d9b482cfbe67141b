"""The HTML page, `eaves compare`, the journal, and how files are written and kept readable."""

import html.parser
import json
import math
from pathlib import Path

import pytest
from eaves.qualify import files, journal, page, plots, runner

DATA = Path(__file__).with_name("data")
OLD_REPORT = DATA / "report-format-1.json"
NASTY = '</td><script>alert("x")</script>{{ 7*7 }}[red]\x1b[2J'


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture
def report(qualify):
    """With a row that is wrong."""
    report = qualify((DATA / "workload-format-1.toml").read_text(), "--effort=1")[1]
    report["rows"][1]["verdict"] = "wrong"
    report["rows"][1]["cases"][0] |= {"verdict": "wrong", "error": 7, "replay": "eaves 'a<b'"}
    return report


def test_the_page_has_rows_plots_and_replays_and_needs_nothing_else(report):
    found = Page(page.as_file(report).decode())
    assert [(a["data-row"], a["data-verdict"]) for a in found.all("tbody")] == [
        ("norm", "pass"),
        ("activation", "wrong"),
        ("absent", "unsupported"),
    ]
    assert len(found.all("svg")) == 2 and "eaves 'a<b'" in found.texts
    assert not any({"src", "href"} & attributes.keys() for _, attributes in found.tags)


def test_only_what_is_wrong_lies_over_the_tolerance(report):
    plot = plots.errors(report)
    assert [(p.row, p.style) for p in plot.points if p.y < plot.line[0][1]] == [
        ("activation", "wrong")
    ]


def test_a_case_as_fast_as_a_copy_lies_on_the_roof(report):
    for row in report["rows"]:
        for timing in filter(None, (case["timing"] for case in row["cases"])):
            timing["seconds"] = timing["copy_seconds"] = timing["bytes"] / 2e10
    report["machine"]["product_flops"] = 1e15
    plot = plots.roofline(report)
    (left, low), (right, high), _ = plot.line
    assert len(plot.points) == 3
    for point in plot.points:
        assert point.y == pytest.approx(
            low + (high - low) * (point.x - left) / (right - left), abs=0.5
        )


def test_a_users_text_stays_text(qualify):
    text = json.dumps(NASTY)
    keys = f"id = {text}\ntitle = {text}\nlacking = [{text}]\nunread = [{text}]"
    head = f"format = 2\nname = {text}\nnotes = [{text}]"
    printed = qualify(f'{head}\n[[row]]\n{keys}\ncalls = ["relu(T[9])"]', "--html=r.html")[2]
    assert "\x1b" not in printed and NASTY.replace("\x1b", "?") in printed
    found = Page(Path("r.html").read_text())
    assert len(found.all("script")) == 1 and found.texts.count(NASTY) >= 4
    assert found.all("tbody")[0]["data-row"] == NASTY


def test_a_page_of_a_run_that_ran_nothing(qualify):
    assert qualify(None, "--rows=O20", "--dry-run", "--html=r.html")[0] == 0
    assert Page(Path("r.html").read_text()).all("tbody")[0]["data-verdict"] == "not run"


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "report").write_text("old")

    def half(self, data):
        self.write_text("ne")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="No space"):
        files.write(path, b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    items = value.items() if isinstance(value, dict) else ()
    return {path} | {key for name, item in items for key in keys_of(item, f"{path}.{name}")}


def test_stored_files_of_every_format_are_read(qualify, command):
    report = qualify((DATA / "workload-format-1.toml").read_text(), "--effort=1")[1]
    assert keys_of(json.loads(OLD_REPORT.read_text())) <= keys_of(report)
    status, printed = command("compare", OLD_REPORT, "report.json", "--slower=10000")
    total = sum(len(row["cases"]) for row in json.loads(OLD_REPORT.read_text())["rows"])
    assert status == 0 and f"{total} of {total} cases are in both" in printed
    report = qualify((DATA / "workload-format-2.toml").read_text())[1]
    assert [row["verdict"] for row in report["rows"]] == ["pass", "pass", "unsupported"]


def slow_down(row, own, copy=1):
    timing = next(case["timing"] for case in row["cases"] if case["timing"])
    timing["seconds"] *= own
    timing["copy_seconds"] *= copy


def break_a_case(row):
    row["verdict"] = "wrong"
    row["cases"][0] |= {"verdict": "wrong", "detail": "got 1"}


CHANGES = {
    "nothing": (lambda rows: None, 0, "0 for the worse and 0 other"),
    "a case": (lambda rows: break_a_case(rows[0]), 1, "forward: pass -> wrong: got 1"),
    "a row goes": (lambda rows: rows.pop(0), 1, "worse  norm: no longer in the report"),
    "a row passes": (lambda rows: rows[2].update(verdict="pass"), 0, "unsupported -> pass"),
    "slower": (lambda rows: slow_down(rows[0], 1.5), 1, "1.50x slower"),
    "a little slower": (lambda rows: slow_down(rows[0], 1.2), 0, "0 for the worse and 0 other"),
    "a busy machine": (lambda rows: slow_down(rows[0], 2, 2), 0, "0 for the worse and 0 other"),
    "faster": (lambda rows: slow_down(rows[0], 0.5), 0, "2.00x faster"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_compare(command, change):
    edit, expected, message = CHANGES[change]
    new = json.loads(OLD_REPORT.read_text())
    edit(new["rows"])
    Path("new.json").write_text(json.dumps(new))
    status, printed = command("compare", OLD_REPORT, "new.json")
    assert status == expected and message in printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a report"),
        ("[]", "expected a report"),
        ('{"format": 1}', "it has no 'platform'"),
        ('{"format": NaN}', "its 'format' cannot be nan"),
        pytest.param("[" * 100_000, "expected a report", id="nested"),
        ('{"format": 2}', "needs a newer eaves"),
    ],
)
def test_compare_refuses_other_files(command, text, message):
    Path("new.json").write_text(text)
    status, printed = command("compare", OLD_REPORT, "new.json")
    assert status == 2 and "new.json: " in printed and message in printed


@pytest.mark.parametrize("key", ["seconds", "copy_seconds"])
@pytest.mark.parametrize(
    "value", [math.nan, math.inf, 10**400, 5e-324, -1, "1", True], ids="{!r:.8}".format
)
def test_compare_refuses_what_is_no_time(command, key, value):
    new = json.loads(OLD_REPORT.read_text())
    new["rows"][0]["cases"][0]["timing"][key] = value
    Path("new.json").write_text(json.dumps(new))
    status, printed = command("compare", OLD_REPORT, "new.json")
    assert status == 2 and f"its {key!r} cannot be" in printed


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"wrong", b"pass"), (b"wrong", b"\xff"), (b"timing", b"time"), (b"null}]", b"nu")],
)
def test_a_damaged_result_is_not_resumed(tmp_path, monkeypatch, old, new):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    kept = journal.Journal("run", False)
    kept.add("a", runner.Result("wrong"))
    kept.add("b", whole := runner.Result("pass", error=0.25))
    (path,) = (tmp_path / "eaves").iterdir()
    path.write_bytes(path.read_bytes().replace(old, new, 1) + b"\n7\n" + b"[" * 100_000)
    assert journal.Journal("run", True).earlier == {"b": whole}
