"""Rebuilds a recorded cluster on simulated nodes, applies a change to the copy, and reports its effect on each pod."""
