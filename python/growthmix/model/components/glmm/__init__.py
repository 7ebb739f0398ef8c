"""Non-Gaussian outcomes, whose random effects are integrated by adaptive quadrature."""
