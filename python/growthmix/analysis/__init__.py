"""Comparing models, and relating classes to other variables."""
