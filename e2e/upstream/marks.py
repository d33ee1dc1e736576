"""Marks that map tests to the specs of YuniKorn's own end-to-end suite."""

import pytest


class Suite:
    """Marks tests, or cases of a parametrised test, with the specs of one upstream suite."""

    def __init__(self, name):
        self.name = name

    def __call__(self, spec):
        """Return the `upstream` mark for the spec named `spec`."""
        return pytest.mark.upstream(self.name, spec)

    def case(self, spec, *values, id):
        """Return a test parameter with `values` that is marked as covering `spec`."""
        return pytest.param(*values, marks=self(spec), id=id)
