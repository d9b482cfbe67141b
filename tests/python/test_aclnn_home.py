"""The folder that aclnn programs build against."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from acl import HOME, OPERATORS, SIGNATURES

ROOT = Path(__file__).resolve().parents[2]
C99 = ["cc", "-std=c99", "-pedantic-errors", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]
HEADERS = sorted((HOME / "include").rglob("*.h"))


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    program = tmp_path_factory.mktemp("aclnn") / "rms_norm"
    links = ["-lascendcl", "-lnnopbase", "-lopapi", "-lacl_op_compiler", f"-Wl,-rpath,{HOME}/lib64"]
    source = ROOT / "examples/aclnn/rms_norm.c"
    paths = [f"-I{HOME}/include", f"-L{HOME}/lib64"]
    subprocess.run([*C99, source, "-o", program, *paths, *links], check=True)
    return program


def test_each_header_is_c99_by_itself():
    assert len(HEADERS) > 100
    subprocess.run([*C99, "-fsyntax-only", f"-I{HOME}/include", "-xc", *HEADERS], check=True)


def test_the_example(example):
    assert subprocess.check_output(example, text=True) == "0.849 11.314\n1.000 -10.000\n"


def test_a_bad_device_is_named(example):
    environment = os.environ | {"EAVES_ACL_DEVICE": "npu"}
    result = subprocess.run(example, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "aclInit: EAVES_ACL_DEVICE: expected cpu, cuda or cuda:N, got npu" in result.stderr


def test_the_library_exports_what_the_headers_declare():
    command = ["nm", "-D", "--defined-only", "--format=just-symbols", HOME / "lib64/libascendcl.so"]
    assert set(subprocess.check_output(command, text=True).split()) == set(SIGNATURES)


def test_the_manual_lists_every_operator_and_marks_the_unconfirmed():
    table = (ROOT / "docs/aclnn.md").read_text().partition("## Operators")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\|.*\| (.*) \|$", table, re.MULTILINE)[1:])
    listed = re.findall(r"(\w+)(†?)", cells)
    assert sorted(name for name, _ in listed) == sorted(OPERATORS)
    text = "".join(path.read_text() for path in HEADERS)
    marked = re.findall(r"Unconfirmed[^/]*/\nEAVES_ACL_API aclnnStatus aclnn(\w+)GetW", text)
    assert {name for name, mark in listed if mark} == set(marked)
