"""Formats the statements of a generated Python function."""

import json
import re

MAX_LINE_LENGTH = 100
INDENT = "    "


class Expression(str):
    """Python source, which `format_value` does not quote."""

    __slots__ = ()


def format_value(value: object) -> str:
    """Return `value` as a Python expression. Any string other than an `Expression` becomes a literal."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{format_value(key)}: {format_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(format_value(item) for item in value) + "]"
    return repr(value)


def _format_arguments(arguments: tuple[object, ...], keywords: dict[str, object]) -> list[str]:
    return [*map(format_value, arguments), *(f"{name}={format_value(value)}" for name, value in keywords.items())]


def format_call(function: str, /, *arguments: object, **keywords: object) -> Expression:
    """Return a call of `function` on one line."""
    return Expression(f"{function}({', '.join(_format_arguments(arguments, keywords))})")


class FunctionBody:
    """Lines of source. `depth` is the indentation level of the next one."""

    def __init__(self) -> None:
        self.depth = 1
        self._lines: list[str] = []

    def add_line(self, line: str) -> None:
        """Append `line`."""
        self._lines.append(INDENT * self.depth + line)

    def add_call(self, start: str, /, *arguments: object, **keywords: object) -> None:
        """Append a call that begins with `start`, with one argument on each line if it is too long."""
        line = format_call(start, *arguments, **keywords)
        if len(INDENT * self.depth + line) <= MAX_LINE_LENGTH:
            self.add_line(line)
            return
        self.add_line(f"{start}(")
        for argument in _format_arguments(arguments, keywords):
            self.add_line(f"{INDENT}{argument},")
        self.add_line(")")

    def format_source(self) -> str:
        """Return the lines, without the assignments to variables that no later line reads."""
        lines = []
        for index, line in enumerate(self._lines):
            assignment = re.match(r"( +)\(?(\w+)(?:,\))? = ", line)
            if assignment and not re.search(rf"\b{assignment[2]}\b", "\n".join(self._lines[index + 1 :])):
                line = assignment[1] + line[assignment.end() :]
            lines.append(line + "\n")
        return "".join(lines)
