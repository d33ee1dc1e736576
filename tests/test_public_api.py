"""The names that `pytest_yunikorn` exports, and their reference page."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest_yunikorn
from docs.generate_api_reference import REFERENCE_PATH, generate_reference


def test_api_reference_is_current():
    assert REFERENCE_PATH.read_text() == generate_reference(), "run: python docs/generate_api_reference.py"


def test_every_exported_name_imports_and_is_documented():
    headings = [line for line in generate_reference().splitlines() if line.startswith("## ")]
    assert sorted(heading.removeprefix("## ") for heading in headings) == sorted(pytest_yunikorn.__all__)
    for name in pytest_yunikorn.__all__:
        assert hasattr(pytest_yunikorn, name)


def test_importing_the_package_imports_no_submodule():
    program = "import sys, pytest_yunikorn; print([name for name in sys.modules if 'yunikorn.' in name])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def list_package_imports(source):
    """Return the dotted name of everything that `source` imports from pytest_yunikorn."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return [name for name in names if name.startswith("pytest_yunikorn.")]


def test_e2e_suite_imports_only_names_of_the_reference():
    headings = [line for line in REFERENCE_PATH.read_text().splitlines() if line.startswith("## ")]
    documented_names = {f"pytest_yunikorn.{heading.removeprefix('## ')}" for heading in headings}
    paths = sorted((Path(__file__).parents[1] / "e2e").rglob("*.py"))
    imports = [(path.name, name) for path in paths for name in list_package_imports(path.read_text())]
    assert imports
    assert [(file_name, name) for file_name, name in imports if name not in documented_names] == []
