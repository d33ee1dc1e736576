"""The commands and input files of an exported script."""

import re
import shlex
from dataclasses import dataclass, field

from pytest_yunikorn.report.text import escape_control_characters

# The id in all exported names. The script replaces it, because the scheduler keeps an application after its pods.
EXPORT_ID = "repro-0"
LABEL_PREFIX = "repro.example.com/"
_OWN_LABEL_PREFIX = "pytest-yunikorn/"


def replace_label_prefix(text: str) -> str:
    """Return `text` with a neutral prefix in the keys of labels, annotations, taints and finalizers."""
    return text.replace(_OWN_LABEL_PREFIX, LABEL_PREFIX)


def quote_word(text: str) -> str:
    """Return `text` as one shell word, in which only `EXPORT_ID` is expanded, to the id of the script's run."""
    words = []
    for part in re.split(f"({EXPORT_ID})", escape_control_characters(replace_label_prefix(text))):
        if part == EXPORT_ID:
            words.append('"$id"')
        elif part:
            words.append(shlex.quote(part))
    return "".join(words) or "''"


def format_command(*words: str) -> str:
    """Return the shell command that consists of `words`."""
    return " ".join(quote_word(word) for word in words)


@dataclass
class Plan:
    """Shell commands, with the files that they read and the sentences that describe them in the ticket."""

    commands: list[str] = field(default_factory=list)
    descriptions: list[str] = field(default_factory=list)
    # Contents by relative path.
    files: dict[str, str] = field(default_factory=dict)
    # The index in `commands` at which the last step that changes the cluster starts.
    last_step_index: int = 0

    def add_command(self, description: str, *words: str) -> None:
        """Append the command `words`. With an empty `description`, the ticket omits it."""
        self.commands.append(format_command(*words))
        if description:
            self.descriptions.append(replace_label_prefix(description))

    def insert_before_last_step(self, commands: list[str]) -> None:
        """Insert `commands`, which the ticket omits, at `last_step_index`."""
        self.commands[self.last_step_index : self.last_step_index] = commands

    def add_file(self, directory: str, name: str, content: str) -> str:
        """Add a numbered YAML file to `directory`, and return its relative path."""
        name = name.replace(f"-{EXPORT_ID}", "")
        path = f"{directory}/{len(self.files) + 1:02}-{name}.yaml"
        self.files[path] = replace_label_prefix(content)
        return path
