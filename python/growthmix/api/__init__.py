"""The public entry points, and the result classes whose methods delegate to the lower layers."""
