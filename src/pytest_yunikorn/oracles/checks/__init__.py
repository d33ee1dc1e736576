"""The checks, by subject. Each module adds its checks to the registry when `import_checks` imports it."""

import pkgutil
from importlib import import_module


def import_checks() -> None:
    """Import every module of this package, in alphabetical order."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
