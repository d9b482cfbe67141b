"""The manual: its examples run, and what it points to is there."""

import argparse
import csv
import functools
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import acl
import pytest
import torch
from eaves import cli
from markdown_it import MarkdownIt
from test_sheet_files import EXAMPLE, workbook_of

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(str(p.relative_to(ROOT)) for p in (ROOT / "docs").rglob("*.md"))]

#: Blocks that are run in another place, by page and language.
ELSEWHERE = {
    ("docs/adding-an-operator.md", "cpp"): "test_build.py builds them into a copy of the tree",
    ("docs/adding-an-operator.md", "python"): "test_build.py builds it into a copy of the tree",
    ("docs/installing.md", "sh"): "tools/check_packages.sh",
    ("docs/installing.md", "cmake"): "tools/check_packages.sh",
}

#: Commands that are not run, by a pattern that they match.
NOT_RUN = {
    r"^\./run\b": "installs the project, and runs these tests",
    r"--device npu\b": "needs a vendor's device",
    r"^EAVES_ACL_DEVICE=cuda ": "needs a GPU",
    r"^python tools/gpu_check\.py ": "needs a GPU",
    r"llama\.cpp|test-backend-ops": "needs another project's source",
}

#: Those that a shell runs. Any other must be one of eaves' own.
IN_A_SHELL = re.compile(r"home=\$\(eaves |cc |\./a\.out$")


@functools.cache
def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks(page, language):
    fences = (t for t in tokens(page) if t.type == "fence" and t.info == language)
    return [] if (page, language) in ELSEWHERE else [t.content for t in fences]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def inline(page, *types):
    return [t for parent in tokens(page) for t in parent.children or () if t.type in types]


def command_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for text in lines if (line := re.sub(r"(^|\s)#.*", "", text).strip())]


def is_run(line):
    return not any(re.search(pattern, line) for pattern in NOT_RUN)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_is_left_out(page):
    covered = {"python", "toml", "csv", "sh"} | ({"text"} if page == "docs/aclnn.md" else set())
    found = {t.info for t in tokens(page) if t.type == "fence"}
    assert {language for language in found - covered if (page, language) not in ELSEWHERE} == set()
    others = [line for line in command_lines(page) if not line.startswith("eaves ")]
    assert [line for line in others if is_run(line) and not IN_A_SHELL.match(line)] == []


def test_each_reason_not_to_run_is_needed():
    lines = [line for page in PAGES for line in command_lines(page)]
    assert [p for p in NOT_RUN if not any(re.search(p, line) for line in lines)] == []


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page):
    torch.manual_seed(0)
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), {})


@pytest.mark.parametrize(
    ("page", "language"), [(page, kind) for kind in ("toml", "csv") for page in pages_with(kind)]
)
def test_workloads_and_sheets_pass(qualify, page, language):
    for text in blocks(page, language):
        status, report, printed = qualify(text, name=f"example.{language}")
        assert status == 0 and not any(row["unread"] for row in report["rows"]), printed


@pytest.fixture
def users_folder(tmp_path):
    """With the files that the manual takes a user to have."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    rows = csv.reader(EXAMPLE.read_text().splitlines())
    (tmp_path / "requirements.xlsx").write_bytes(workbook_of(rows))
    (tmp_path / "train.py").write_text(
        "import torch\ntorch.nn.Linear(8, 8)(torch.ones(4, 8)).tanh().sum().backward()"
    )


def run_eaves(command, line, flags):
    words, _, target = line.partition(" > ")
    words = shlex.split(words)[1:]
    is_qualify = words[0] == "qualify"
    status, printed = command(*words, *flags * is_qualify)
    # The example sheet has a row that eaves lacks, and PyTorch misses some tolerances.
    may_fail = is_qualify and re.search("requirements|--impl torch", line)
    assert status == 0 or (status == 1 and may_fail), f"{line}\n{printed}"
    if target:
        Path(target).write_text(printed)
    for flag, name in itertools.pairwise(words):
        if flag in ("--json", "--html", "--sheet", "--save", "-o"):
            assert Path(name).stat().st_size > 0
    if "--json" in words:
        assert json.loads(Path(words[words.index("--json") + 1]).read_text())["rows"]


@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", pages_with("sh"))
@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["--dry-run"], id="dry"),
        pytest.param(["--memory=16", "--effort=0"], id="whole", marks=pytest.mark.long),
    ],
)
def test_commands(command, page, flags):
    script = []
    for line in command_lines(page):
        if line.startswith("eaves ") and not is_run(line):
            cli._parser().parse_args(shlex.split(line)[1:])
        elif line.startswith("eaves "):
            for part in line.split(" && "):
                run_eaves(command, part, flags)
        elif is_run(line) and IN_A_SHELL.match(line):
            script.append(line)
    if script:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(
            ["bash", "-ec", "\n".join(script)], env=os.environ | {"PATH": path}, check=True
        )


def test_the_aclnn_error_is_as_quoted():
    x = torch.ones(2, 3)
    with pytest.raises(acl.AclError) as raised:
        acl.run("RmsNorm", x, torch.ones(4), 1e-6, x.clone(), torch.ones(2, 1))
    assert blocks("docs/aclnn.md", "text") == [f"{raised.value}\n"]


@pytest.mark.parametrize("page", PAGES)
def test_commands_in_the_text_exist(page):
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for span in inline(page, "code_inline"):
        if match := re.match(r"eaves (\w+)", span.content):
            known = commands.choices[match[1]]._option_string_actions
            assert {*re.findall(r"(?<= )--?[a-z-]+", span.content)} <= known.keys(), span.content


def anchors(path):
    """As GitHub makes them."""
    found = tokens(str(path.relative_to(ROOT)))
    titles = (found[i + 1].content for i, t in enumerate(found) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_resolve(page):
    for token in inline(page, "link_open", "image"):
        link = token.attrs.get("href") or token.attrs["src"]
        if "://" not in link:
            name, _, anchor = link.partition("#")
            path = ((ROOT / page).parent / name).resolve() if name else ROOT / page
            assert path.exists() and (not anchor or anchor in anchors(path)), link
    folders = r"(\.ci|benchmarks|cmake|docs|examples|include/eaves|python|src|tests|tools)"
    words = {word for span in inline(page, "code_inline") for word in span.content.split()}
    paths = {word for word in words if re.fullmatch(rf"{folders}/[\w./-]*", word)}
    missing = {path for path in paths if not (ROOT / path).exists()}
    assert missing <= {"src/ops/activation/softsign.cpp"}  # The reader adds that one.


def test_the_operator_reference_is_current(tmp_path):
    def pages(folder):
        found = [folder / "operators.md", *(folder / "operators").iterdir()]
        return {path.name: path.read_text() for path in found}

    subprocess.run([sys.executable, ROOT / "tools/operator_reference.py", tmp_path], check=True)
    assert pages(tmp_path) == pages(ROOT / "docs")
