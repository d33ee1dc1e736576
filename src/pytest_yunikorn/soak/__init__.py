"""Steady load on one scheduler process, and the detection of what grows under it."""
