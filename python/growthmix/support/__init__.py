"""Errors, diagnostics, limits, text formatting and atomic writes. Every other package may import these."""
