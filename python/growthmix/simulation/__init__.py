"""Populations and missingness mechanisms."""

from growthmix.simulation.missingness import MCAR, ClassDependent, Dropout, Mechanism

__all__ = ["MCAR", "ClassDependent", "Dropout", "Mechanism"]
