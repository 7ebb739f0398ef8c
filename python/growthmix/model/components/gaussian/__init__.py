"""The Gaussian outcome: its component, its moments and its simulator."""
