"""Loads the oracles and known bugs that other installed packages define."""

from functools import cache
from importlib.metadata import entry_points

from pytest_yunikorn.errors import SetupError

ENTRY_POINT_GROUP = "pytest_yunikorn.extensions"


@cache
def load_extensions() -> None:
    """Import the module of each entry point in `ENTRY_POINT_GROUP`, once for each process."""
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            name = f"{entry_point.name} ({entry_point.value})"
            raise SetupError(f"The extension {name} failed to load: {type(error).__name__}: {error}") from error
