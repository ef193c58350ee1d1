"""pyproject.toml declares every package that the code imports."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
DISTRIBUTIONS = {"PIL": "pillow", "griffe": "griffelib"}  # where the name differs from the module's
COMPETITORS = {"glmm", "gpboost", "mixedlm", "mixedlm_rs"}  # benchmarks/packages.py gives each its own environment


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("pattern", "extra"),
    [
        ("lmerpy/**/*.py", None),
        ("calibration/*.py", None),
        ("data/*.py", None),
        ("conftest.py", "test"),
        ("tests/**/*.py", "test"),
        ("benchmarks/**/*.py", "benchmarks"),
        ("docs/hooks/*.py", "docs"),
        ("vignettes/*.py", "vignettes"),
    ],
)
def test_every_import_is_declared(pattern, extra):
    paths = list(ROOT.glob(pattern))
    assert paths
    requirements = PROJECT["dependencies"] + (PROJECT["optional-dependencies"][extra] if extra else [])
    declared = {re.match(r"[\w-]+", requirement)[0].replace("-", "_") for requirement in requirements}

    modules = {module for path in paths for module in imported_by(path)}
    modules -= {*sys.stdlib_module_names, "lmerpy", "benchmarks", "calibration"}
    if not pattern.startswith("lmerpy"):  # scripts and tests import their neighbours
        modules -= {path.stem for path in paths}
    if extra == "benchmarks":
        modules -= COMPETITORS
    assert {DISTRIBUTIONS.get(module, module) for module in modules} - declared == set()
