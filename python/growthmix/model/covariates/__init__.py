"""The distribution of baseline covariates, and the integral over their missing values."""
