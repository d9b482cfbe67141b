"""Makes the sdist and a self-contained wheel: `python tools/package.py [-o DIR] [-C SETTING ...]`.

It needs `pip install build auditwheel patchelf wheel`, and a Debian system with oneDNN, Highway
and Eigen from its packages: their licences are taken from there.
"""

import argparse
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# auditwheel would rename it. Under its own name a process loads it once, so that eaves and
# PyTorch share their threads.
OPENMP = "libgomp.so.1"

# What is compiled in from headers, by a file of each.
HEADERS = ("/usr/include/hwy/highway.h", "/usr/include/eigen3/Eigen/Core")
SOURCES = "https://sources.debian.org/src"


def run(*words: object) -> str:
    return subprocess.run([*map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


def tool(name: str, *words: object) -> str:
    return run(sys.executable, "-m", name, *words)


def unpacked(wheel: Path, folder: Path) -> Path:
    tool("wheel", "unpack", wheel, "--dest", folder)
    return next(folder.iterdir())


def loaded_by(tree: Path) -> dict[str, Path]:
    """The files behind the names of all libraries that the wheel's own need."""
    listing = run("ldd", *tree.rglob("*.so"))
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/\S+)", listing)}


def add_licence(file: Path | str, folder: Path) -> str:
    """Copies the terms of the Debian package that holds `file`. Gives a line about it."""
    package = run("dpkg-query", "--search", file).partition(": ")[0]
    fields = "${Package} ${source:Package} ${source:Version}"
    name, source, version = run("dpkg-query", "--show", "--showformat", fields, package).split()
    terms = Path(shutil.copy(f"/usr/share/doc/{name}/copyright", folder / f"{source}.txt"))
    for common in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", terms.read_text()):
        shutil.copy(common, folder)
    return f"{Path(file).name}: {terms.name}; source: {SOURCES}/{source}/{version}/"


def add_nanobind_licence(folder: Path) -> str:
    nanobind = importlib.metadata.distribution("nanobind")
    terms = [file.read_text() for file in nanobind.files or () if file.name == "LICENSE"]
    robin_map = Path(str(nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")))
    terms.append(robin_map.read_text().partition("*/")[0])
    (folder / "nanobind.txt").write_text("\n".join(terms))
    return f"nanobind {nanobind.version} and its robin-map: nanobind.txt"


def bundle(wheel: Path, scratch: Path, out: Path) -> None:
    libraries = loaded_by(unpacked(wheel, scratch / "plain"))
    if not any(name.startswith("libdnnl") for name in libraries):
        sys.exit("the wheel was built without oneDNN: apt-get install libdnnl-dev")
    tool("auditwheel", "repair", wheel, "--exclude", OPENMP, "--wheel-dir", scratch / "repaired")
    tree = unpacked(next((scratch / "repaired").iterdir()), scratch / "whole")
    shutil.copy(libraries[OPENMP], tree / "eaves.libs" / OPENMP)

    folder = next(tree.glob("*.dist-info")) / "licenses" / "bundled"
    folder.mkdir()
    stems = {re.split(r"[-.]", file.name)[0] for file in (tree / "eaves.libs").iterdir()}
    files = [path for name, path in libraries.items() if re.split(r"[-.]", name)[0] in stems]
    lines = [add_licence(file, folder) for file in (*files, *HEADERS)]
    (folder / "README.txt").write_text("\n".join([*lines, add_nanobind_licence(folder), ""]))
    tool("wheel", "pack", tree, "--dest-dir", out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--out", type=Path, default=ROOT / "dist")
    parser.add_argument("-C", action="append", default=[], help="a setting of scikit-build-core")
    parser.add_argument("--no-isolation", action="store_true", help="build in this environment")
    given = parser.parse_args()
    settings = [f"-C{x}" for x in given.C] + ["--no-isolation"] * given.no_isolation
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tool("build", ROOT, "--sdist", "--outdir", given.out, *settings)
        tool("build", ROOT, "--wheel", "--outdir", scratch, *settings)
        bundle(next(scratch.glob("*.whl")), scratch, given.out)
    print(*sorted(given.out.glob("eaves-*")), sep="\n")


if __name__ == "__main__":
    main()
