"""Monte Carlo studies: conditions x analyses x replications."""
