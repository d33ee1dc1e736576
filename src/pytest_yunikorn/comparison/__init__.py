"""Compares two builds of YuniKorn: what the new one fixes, breaks, does differently, and does slower or faster."""
