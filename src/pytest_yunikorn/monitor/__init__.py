"""Waits, and the loop that confirms violations, for tests and live clusters."""
