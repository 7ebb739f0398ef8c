"""A count with mean mu = exp(eta) and variance mu + dispersion mu^2."""

import numpy as np
lazy from scipy.special import betainc

from growthmix.model.components.glmm.families.poisson import Poisson
from growthmix.model.components.glmm.family import RowDistribution
from growthmix.support.arrays import Floats


class NegativeBinomial(Poisson):
    title = "negative binomial"
    dispersion_name = "dispersion"

    def compute_variance(self, rows: RowDistribution) -> Floats:
        mean = self.compute_mean(rows)
        return mean * (1 + rows.parameters * mean)

    def draw_rates(self, rows: RowDistribution, rng: np.random.Generator) -> Floats:
        dispersion = np.maximum(rows.parameters, 1e-12)
        return self.compute_mean(rows) * rng.gamma(1 / dispersion, dispersion)

    def compute_log_kernel(self, rows: RowDistribution, y: Floats) -> Floats:
        size = 1 / np.maximum(rows.parameters, 1e-12)
        return np.asarray(y * rows.eta - (y + size) * np.logaddexp(0, rows.eta - np.log(size)))

    def compute_cdf(self, rows: RowDistribution, y: Floats) -> Floats:
        size, mean = 1 / np.maximum(rows.parameters, 1e-8), self.compute_mean(rows)
        return np.asarray(betainc(size, self.round_to_support(y) + 1, size / (size + mean)) * (y >= 0))


FAMILY = NegativeBinomial
