"""Loops as data: statements that backends build, and that one template prints."""
