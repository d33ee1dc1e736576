"""The known bugs, by subject. Each is one `define_bug` entry, whose docstring gives the cause in YuniKorn's source."""

import pkgutil
from importlib import import_module


def import_catalog() -> None:
    """Import every module of this package, which adds its entries to `BUGS`."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
