"""Explains why each pod of a record is pending, and what would let it run."""

from pytest_yunikorn.explanation.explainer import Explainer
from pytest_yunikorn.explanation.obstacles import Cause, Explanation, Obstacle

__all__ = ["Cause", "Explainer", "Explanation", "Obstacle"]
