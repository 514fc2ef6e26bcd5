"""Derives an op's gradient from its graph, in reverse mode."""
