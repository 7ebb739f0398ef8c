"""A linear mixed model for an estimated monotone function of the outcome."""
