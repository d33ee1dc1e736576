"""The search for violations: generating scenarios, shrinking those that fail, and grouping them by cause."""
