"""Fetches, builds, caches and runs the programs of a cluster."""
