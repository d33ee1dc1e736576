"""Writes api.md from the docstrings of the names that `pytest_yunikorn` exports. Run it with no arguments."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

import pytest_yunikorn

REFERENCE_PATH = Path(__file__).with_name("api.md")
HEADER = """# API reference

Every name on this page imports from `pytest_yunikorn`. [Writing a test](writing-a-test.md) introduces them.

```python
from pytest_yunikorn import Cluster, Queue, TaskGroup


def test_gang_runs(cluster: Cluster, queue: Queue) -> None:
    cluster.nodes(1)
    queue.submit_gang(task_groups=[TaskGroup("workers", members=3)]).wait_running()
```

`WAIT_TIMEOUT` is 30 seconds. This page is generated from the docstrings by `python docs/generate_api_reference.py`."""


def format_signature(function: ast.FunctionDef) -> str:
    """Return the name, parameters and return type of `function`, as a caller sees them."""
    decorators = [ast.unparse(decorator) for decorator in function.decorator_list]
    result_type = ast.unparse(function.returns).strip("'")
    if "property" in decorators or "cached_property" in decorators:
        return f"{function.name}: {result_type}"
    if "contextmanager" in decorators:
        result_type = result_type.replace("Iterator", "AbstractContextManager")
    parameters = ast.unparse(function.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{function.name}({parameters}) -> {result_type}"


def get_attribute_docstring(body: list[ast.stmt], assignment: ast.stmt) -> str:
    """Return the string that follows `assignment` in `body`, or ""."""
    following = body[body.index(assignment) + 1 :]
    if following and isinstance(following[0], ast.Expr) and isinstance(following[0].value, ast.Constant):
        return following[0].value.value
    return ""


def format_member(signature: str, docstring: str) -> str:
    """Return the list item of one attribute or method."""
    if not docstring:
        return f"- `{signature}`"
    return f"- `{signature}`<br>{' '.join(docstring.split())}"


def format_class(definition: ast.ClassDef) -> str:
    """Return the docstring of a class and the list of its public members."""
    members = []
    for member in definition.body:
        if isinstance(member, ast.AnnAssign | ast.Assign):
            members.append(format_member(ast.unparse(member), get_attribute_docstring(definition.body, member)))
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            docstring = ast.get_docstring(member)
            if not docstring:
                raise ValueError(f"{definition.name}.{member.name} has no docstring")
            members.append(format_member(format_signature(member), docstring))
    return "\n\n".join([ast.get_docstring(definition), "\n".join(members)]).strip()


def format_definition(body: list[ast.stmt], name: str) -> str:
    """Return the documentation of the class, function or type alias `name` in the module `body`."""
    for statement in body:
        if isinstance(statement, ast.ClassDef) and statement.name == name:
            return format_class(statement)
        if isinstance(statement, ast.FunctionDef) and statement.name == name:
            return f"`{format_signature(statement)}`\n\n{ast.get_docstring(statement)}"
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == name:
            alias = statement.value
            if ast.unparse(alias).startswith("Annotated["):
                alias = alias.slice.elts[0]
            return f"`{ast.unparse(alias)}`\n\n{get_attribute_docstring(body, statement)}"
    raise ValueError(f"{name} is not defined in its module")


def generate_reference() -> str:
    """Return the content of api.md."""
    sections = [HEADER]
    for module_name, names in pytest_yunikorn._NAMES_BY_MODULE.items():
        body = ast.parse(inspect.getsource(import_module(f"pytest_yunikorn.{module_name}"))).body
        for name in names:
            sections.append(f"## {name}\n\n{format_definition(body, name)}")
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference())
