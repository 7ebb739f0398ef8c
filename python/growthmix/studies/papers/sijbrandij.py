"""Sijbrandij et al. (2020): which variances to constrain in a three-class growth mixture model.

Their table of population values was not available, so the population is reconstructed from their text.
"""

from itertools import product
from typing import Any

import numpy as np

from growthmix.simulation.population import Population
from growthmix.studies.analyses import Analysis

STRUCTURES = ("free", "1A", "1B", "1C", "2A", "2B", "2C")
# Subjects, and the distance between neighbouring classes' intercepts.
SETTINGS = {"1000 high": (1000, 2), "1000 low": (1000, 1), "300 low": (300, 1), "100 low": (100, 1)}
# The largest SD over the smallest: of random effects by class, and of residuals by class and by time.
SCENARIOS = dict(enumerate(product((3, 10), repeat=3), 1))
_CLASS_SD_RATIOS = {3: np.array([1, 2, 3]) / 2, 10: np.array([1, 5, 10]) / 5}
_STARTS = 100  # per structure, fixed as in Mplus; the paper does not report its number


def create_population(setting: tuple[int, int], scenario: tuple[int, int, int]) -> Population:
    effects, residuals, growth = _CLASS_SD_RATIOS[scenario[0]], _CLASS_SD_RATIOS[scenario[1]], scenario[2]
    params: dict[str, Any] = {
        "Intercept": setting[1] * np.arange(3),
        "time": [-0.3, 0.2, 0.5],
        "var(Intercept)": (0.8 * effects) ** 2,
        "var(time)": (0.2 * effects) ** 2,
    }
    params |= {f"resid[{t}]": (0.6 * residuals * g) ** 2 for t, g in enumerate(np.linspace(1, growth, 5))}
    return Population("y ~ time | class(3), var='free'", params, times=range(5))


def create_design() -> dict[str, Any]:
    """Return their seven structures with unbounded variances, and the default ``var="auto"``."""
    analyses = {var: Analysis(var=var, admissible=False, starts=_STARTS) for var in STRUCTURES}
    analyses["auto"] = Analysis(var="auto")
    return {
        "population": create_population,
        "conditions": {"setting": SETTINGS, "scenario": SCENARIOS},
        "analyses": analyses,
        "n": lambda setting: setting[0],
        "sizes": "fixed",
        "replications": 1000,
        "seed": 2020,
    }
