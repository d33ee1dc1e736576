"""Pure functions from a record to a verdict. Nothing here reads a cluster or a clock."""

from pytest_yunikorn.oracles.evaluation import SHIM_LATENCY_TICKS, evaluate_oracles, get_shim_latency

__all__ = ["SHIM_LATENCY_TICKS", "evaluate_oracles", "get_shim_latency"]
