"""What users and contributors build: an installed copy, a new operator, and the stubs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import eaves
import pytest
from eaves._ops import OPERATORS

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.xdist_group("one build")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def insert(path, before, text):
    head, _, tail = path.read_text().rpartition(before)
    path.write_text(f"{head}{text}{before}{tail}")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A copy of the tree with docs/adding-an-operator.md applied, built with plain CMake."""
    tree = tmp_path_factory.mktemp("build") / "eaves"
    for folder in ("cmake", "include", "python", "src"):
        shutil.copytree(ROOT / folder, tree / folder)
    shutil.copy(ROOT / "CMakeLists.txt", tree)
    declaration, definition = blocks("docs/adding-an-operator.md", "cpp")
    (spec,) = blocks("docs/adding-an-operator.md", "python")
    insert(tree / "include/eaves/ops/activation.h", "}  // namespace eaves", declaration)
    (tree / "src/ops/activation/softsign.cpp").write_text(definition)
    with (tree / "python/eaves/spec/activation.py").open("a") as file:
        file.write(spec)

    options = [f"-DEAVES_CPU_PLATFORMS={eaves.platform()}", f"-DPython_EXECUTABLE={sys.executable}"]
    if shutil.which("ccache"):
        options.append("-DCMAKE_CXX_COMPILER_LAUNCHER=ccache")
    run("cmake", "-S", tree, "-B", tree / "build", "-DEAVES_PYTHON=ON", *options)
    environment = os.environ | {"CCACHE_BASEDIR": str(tree)}
    run("cmake", "--build", tree / "build", "-j", os.cpu_count(), env=environment)
    return tree


@pytest.mark.long
def test_the_documented_operator_builds_and_qualifies(tree):
    shutil.copytree(tree / "build/python", tree / "python", dirs_exist_ok=True)
    (tree / "softsign.toml").write_text("""
        format = 1
        [[row]]
        id = "softsign"
        dtypes = ["bfloat16", "float32"]
        directions = ["forward", "backward", "jvp"]
        calls = ["softsign(T[1000])", "softsign(T[1000], beta=2.0)"]
    """)
    # -S keeps an editable install's import hook from choosing the checkout.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tree / "python"), *sys.path])}
    command = [sys.executable, "-S", "-m", "eaves", "qualify", "softsign.toml", "--effort=0"]
    assert "1 pass" in run(*command, cwd=tree, env=environment)
    assert (
        "def softsign(x: Array | float, beta: float = 1.0"
        in (tree / "python/eaves/_ops.pyi").read_text()
    )


@pytest.mark.long
def test_the_example_builds_against_an_installed_copy(tree, tmp_path):
    run("cmake", "--install", tree / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run(
        "cmake",
        "-S",
        ROOT / "examples/cpp",
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/example") == "y: 0.849 11.314\ndw: 7.637 13.576\nx: 4 5\n"

    if shutil.which("mpirun"):
        mpi = tmp_path / "mpi"
        run("cmake", "-S", ROOT / "examples/mpi", "-B", mpi, f"-DCMAKE_PREFIX_PATH={prefix}")
        run("cmake", "--build", mpi)
        assert run(mpi / "row_parallel", 4).startswith("y: 1\n")

    exported = run("nm", "-DC", "--defined-only", next(prefix.glob("lib*/libeaves.so")))
    assert "eaves::rms_norm(" in exported
    assert not re.findall(
        r" (std::|eaves::(Launch|run_map|Tape)).*\n", re.sub(r"\(.*|<.*", "", exported)
    )


def test_the_stubs_type_a_users_program(tmp_path):
    shutil.copytree(
        ROOT / "python/eaves", tmp_path / "eaves", ignore=shutil.ignore_patterns("*.so")
    )
    shutil.copy(Path(eaves._core.__file__).with_name("_ops.pyi"), tmp_path / "eaves")
    (tmp_path / "user.py").write_text(
        "import eaves\n"
        "class Mine:\n"
        "    def __dlpack__(self) -> object: ...\n"
        "y: Mine = eaves.max(eaves.add(Mine(), 1.5), 0).values\n"
        "eaves.rms_norm(y, eps='small')\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--no-site-packages",
        "--follow-imports=silent",
        "user.py",
    ]
    found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"user.py:(\d+): error", found) == ["5"], found


PLATFORM_WORDS = re.compile(
    r"cuda|cublas|\bcub\b|nvcc|gpu|\bcpu\b|\bavx|\bs?sse\d|neon|hwy|highway|\bomp\b|openmp|dnnl"
    r"|__(device|host|global|x86_64|aarch64)__|platform/(plan|loader|module|register)\.h",
    re.IGNORECASE,
)


def test_no_operator_names_a_platform():
    files = [path for path in (ROOT / "src/ops").rglob("*") if path.is_file()]
    assert len(files) > 20
    assert {
        path.name: m[0] for path in files if (m := PLATFORM_WORDS.search(path.read_text()))
    } == {}
    for line in (
        "x.device().kind == Device::cpu",
        "#ifdef __CUDACC__",
        '#include "platform/plan.h"',
    ):
        assert PLATFORM_WORDS.search(line)


def test_every_declared_operator_is_registered():
    headers = "".join(path.read_text() for path in (ROOT / "include/eaves/ops").iterdir())
    assert set(re.findall(r"^\w+ (\w+)\(", headers, re.MULTILINE)) == set(OPERATORS)
