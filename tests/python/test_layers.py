"""Each layer of the Python package imports only those under it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "python/eaves"
#: From the lowest up. Above them are the command and the modules for models.
LAYERS = ("catalogue", "spec", "torch", "qualify", "sheets", "tracing")
TOP = ("_qualify", "cli", "nn", "optim")


def imported_parts(path):
    """The names that follow `eaves.` in its imports, those in functions included."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = getattr(node, "module", None)
                first, *rest = (f"{module}.{alias.name}" if module else alias.name).split(".")
                if first == "eaves":
                    yield from rest[:1]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_none_above_it(layer):
    above = {*LAYERS[LAYERS.index(layer) + 1 :], *TOP}
    found = {
        (str(path.relative_to(PACKAGE)), part)
        for path in (PACKAGE / layer).rglob("*.py")
        for part in imported_parts(path)
    }
    assert any(part == "_ops" for _, part in found)
    assert sorted(pair for pair in found if pair[1] in above) == []
