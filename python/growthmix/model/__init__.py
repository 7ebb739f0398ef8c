"""A model's components, parameters, constraints and internal units, and its data in the core's format."""
