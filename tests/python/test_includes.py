"""Each C++ layer includes only itself and the layers under it: see docs/architecture.md."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# From the bottom up, by the names that #include uses. A public header counts where it is defined.
LAYERS = (
    r"core/|math/|eaves/(context|dims|dtype|error|tensor)\.h",
    r"platform/|eaves/platform\.h",
    r"skeleton/|eaves/transform\.h",
    r"ops/|eaves/ops/(?!distributed\.h)",
    r"distributed/|eaves/(group|mpi|ops/distributed)\.h",
    r"python/|aclnn/|acl/|eaves/eaves\.h",
)
PLATFORM = r"platform/(cpu|cuda)/"

# Of that family, this operator alone has a kernel and no messages, and kernels are built from ops/.
ALLOWED = [("ops/moe/replicas.cpp", "eaves/ops/distributed.h")]


def layer(name):
    found = [i for i, pattern in enumerate(LAYERS) if re.match(pattern, name)]
    assert len(found) == 1, f"{name} must belong to one of LAYERS"
    return found[0]


def forbidden(name, text):
    headers = re.findall(r'^\s*#\s*include\s*(?:"|<(?=eaves/))([^">]+)', text, re.MULTILINE)
    return [
        header
        for header in headers
        if layer(header) > layer(name)
        or ((folder := re.match(PLATFORM, header)) and not name.startswith(folder[0]))
    ]


def test_no_file_includes_a_layer_above_it_or_another_platform():
    sources = {
        path.relative_to(ROOT / top).as_posix(): path.read_text(encoding="utf-8")
        for top in ("include", "src")
        for path in (ROOT / top).rglob("*")
        if path.suffix in (".h", ".cpp", ".cu")
    }
    found = [(name, header) for name, text in sources.items() for header in forbidden(name, text)]
    assert found == ALLOWED


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("core/tensor.cpp", "platform/plan.h"),
        ("platform/cpu/map.cpp", "skeleton/map.h"),
        ("skeleton/gemm.cpp", "eaves/ops/math.h"),
        ("ops/math/power.cpp", "distributed/route.h"),
        ("distributed/leg.cpp", "python/call.h"),
        ("ops/math/power.cpp", "platform/cpu/lanes.h"),
        ("platform/cuda/map.cu", "platform/cpu/lanes.h"),
    ],
)
def test_a_forbidden_include_is_found(name, header):
    assert forbidden(name, f'#include "core/check.h"\n#include "{header}"\n') == [header]


def types_of(text):
    """The qualified names of the classes that it defines, outside unnamed namespaces."""
    code = re.sub(r'//.*|"(\\.|[^"\\\n])*"', "", text)
    opener = r"\bnamespace ([\w:]+) \{|^(?:struct|class) (\w+) (?:: [^{;]*)?\{|[{}]"
    scopes = []
    for found in re.finditer(opener, code, re.MULTILINE):
        if found[2] and all(scopes):
            yield "::".join([*scopes, found[2]])
        scopes.pop() if found[0] == "}" else scopes.append(found[1])


def test_no_two_classes_have_one_name():
    """The linker would give both the same destructor, and say nothing."""
    files = (path for top in ("include", "src") for path in (ROOT / top).rglob("*"))
    texts = (path.read_text() for path in files if path.suffix in (".h", ".cpp", ".cu"))
    counts = Counter(name for text in texts for name in set(types_of(text)))
    assert counts["eaves::Tensor"] == 1
    # Each platform's module has its own of that one.
    assert [name for name, count in counts.items() if count > 1] == ["eaves::Implementation"]
