"""A Poisson count with mean exp(eta)."""

import math

import numpy as np
lazy from scipy.special import pdtr

from growthmix.data.design import Design
from growthmix.model.components.glmm.family import Family, RowDistribution
from growthmix.support.arrays import Floats

_MAX_RATE = 1e15  # of a simulated count


def compute_log_factorials(counts: Floats) -> Floats:
    distinct = np.unique(counts)
    return np.array([math.lgamma(count + 1) for count in distinct.tolist()])[
        np.searchsorted(distinct, counts)
    ]


class Poisson(Family):
    title = "Poisson"

    def check_outcomes(self, design: Design) -> None:
        self.reject_rows(design, (design.y < 0) | (design.y % 1 != 0), "a count: a whole number of 0 or more")

    def compute_log_constants(self, design: Design, scale: float) -> Floats:
        return -compute_log_factorials(design.y)

    def compute_working_response(self, design: Design) -> Floats:
        return np.asarray(np.log(0.5 * (design.y + design.y.mean())))

    def compute_mean(self, rows: RowDistribution) -> Floats:
        return np.exp(np.minimum(rows.eta + 0.5 * rows.eta_variance, 300))

    def compute_variance(self, rows: RowDistribution) -> Floats:
        return self.compute_mean(rows)

    def draw_outcomes(self, rows: RowDistribution, rng: np.random.Generator) -> Floats:
        return rng.poisson(np.minimum(self.draw_rates(rows, rng), _MAX_RATE)).astype(np.float64)

    def draw_rates(self, rows: RowDistribution, rng: np.random.Generator) -> Floats:
        """The Poisson rate of each row."""
        return self.compute_mean(rows)

    def compute_log_kernel(self, rows: RowDistribution, y: Floats) -> Floats:
        return y * rows.eta - self.compute_mean(rows)

    def compute_cdf(self, rows: RowDistribution, y: Floats) -> Floats:
        return np.asarray(pdtr(self.round_to_support(y), self.compute_mean(rows)) * (y >= 0))


FAMILY = Poisson
