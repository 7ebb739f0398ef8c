"""Estimation methods, implemented as wrappers of the compiled core."""
