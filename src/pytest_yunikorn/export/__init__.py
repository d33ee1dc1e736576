"""Turns a scenario and its finding into a reproduction that needs only kubectl and a POSIX shell, or into a test."""
