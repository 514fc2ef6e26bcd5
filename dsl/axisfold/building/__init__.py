"""Compilers, the cache of what they build, and loading it."""
