"""No modules import each other in a circle, even inside a function or for type checking."""

import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("lmerpy/**/*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


def test_imports_have_no_circle():
    graph = {name: MODULES.keys() & set(imported_by(path)) for name, path in MODULES.items()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # its CycleError lists the circle
    assert order.index("lmerpy.models.fit") < order.index("lmerpy.fits.likelihood") < order.index("lmerpy")
