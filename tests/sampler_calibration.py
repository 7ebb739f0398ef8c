"""Simulation-based calibration: parameters drawn from the prior must rank uniformly among posterior draws.

The prior is built on one small simulated data set with missing values, and sampled here with SciPy only.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import simulated
from growthmix import priors
from growthmix.core import native
from growthmix.data.design import build_design
from growthmix.estimation.bayes import build_prior, sample_posterior
from growthmix.estimation.bayes.terms import create_wishart
from growthmix.estimation.ml import build_models
from growthmix.formula import parse
from growthmix.model.blocks import Role
from growthmix.model.evaluator import LikelihoodEvaluator
from growthmix.model.simulator import Simulator

SUBJECTS, THINNED_DRAWS, BINS = 30, 19, 5
SCALE = np.array([[2.0, -0.3], [-0.3, 0.4]])
NAMED_PRIORS = {
    "Intercept": priors.normal(2, 2),
    "time": priors.normal(0, 0.5),
    "psi": priors.inverse_wishart(6, SCALE),
    "resid": priors.inverse_gamma(4, 1.5),
    "share": priors.dirichlet(3),
}
SCENARIOS = {
    "equal": ("class(2)", {"var": "equal"}),
    "free": ("class(2)", {"psi": "class", "resid": "class:time"}),
    "class predictors": ("class(3, ~ x)", {"var": "equal"}),
    "individual times": ("class(2)", {"var": "1A"}),
    "proportional, AR(1)": ("class(2)", {"psi": "proportional", "resid": "equal", "cor": "ar1"}),
    "named priors": ("class(2)", {"var": "equal", "priors": NAMED_PRIORS}),
}


class Calibration:
    def __init__(self, scenario, chains=2, subjects=SUBJECTS):
        classes, options = SCENARIOS[scenario]
        jitter = 0.4 * (scenario == "individual times")
        data = simulated.with_covariates(simulated.two(subjects, jitter=jitter))
        settings = {"chains": chains, "draws": 190, "starts": 2 * chains, "threads": 1}
        spec = parse(f"y ~ time | {classes}", method="bayes", **settings, **options)
        self.design = build_design(spec, data)
        evaluator, (self.model,) = build_models(self.design)
        self.prior = build_prior(evaluator, self.model)

    def inject_df_error(self, extra_df):
        """Add ``extra_df`` to the degrees of freedom of Psi's conditional under the named priors."""
        inverse = np.linalg.inv(self.model.standardization.scale * self.model.standardization.z.to_user)
        layout = self.model.layout
        entries = [[k * layout.width + j for j in layout.covariance_entries] for k in range(2)]
        step = native.ConjugateCovariance(
            create_wishart(6 + extra_df, inverse @ SCALE @ inverse.T), 2, entries
        )
        self.prior = replace(self.prior, conjugates=native.ConjugatePriors(True, [step], []))

    def simulate_ranks(self, replications):
        return pd.DataFrame([self._compute_ranks(seed) for seed in range(replications)])

    def _compute_ranks(self, seed):
        rng, model = np.random.default_rng(seed), self.model
        truth = (
            self._draw_from_named_priors(rng)
            if model.spec.options.priors
            else self._draw_from_default_priors(rng)
        )
        evaluator = LikelihoodEvaluator(
            replace(self.design, y=Simulator(model, truth, self.design).draw_sample(rng).y), model
        )
        draws = sample_posterior(evaluator, model, seed=seed, prior=self.prior).phi.reshape(-1, len(truth))
        phi = np.vstack([truth, draws[:: len(draws) // THINNED_DRAWS][:THINNED_DRAWS]])
        return {
            name: (x[1:] < x[0]).sum() for name, x in compute_label_invariants(evaluator, model, phi).items()
        }

    def _draw_from_named_priors(self, rng):
        psi = stats.invwishart.rvs(6, SCALE, random_state=rng)[np.tril_indices(2)]
        resid, shares = 1.5 / rng.gamma(4), rng.dirichlet([3, 3])
        rows = [[rng.normal(2, 2), rng.normal(0, 0.5), *psi, resid, np.log(share)] for share in shares]
        return self.model.from_user_rows(np.array(rows))

    def _draw_from_default_priors(self, rng):
        model, scales = self.model, self.prior.scales
        layout, classes = model.layout, model.layout.class_count
        rows = np.zeros((classes, layout.width))
        rows[:, layout.get_indices(Role.MEAN)] = rng.normal(
            model.standardization.least_squares, 2 * scales.fixed, (classes, 2)
        )
        rows[:, layout.get_indices(Role.RANDOM_COVARIANCE)] = [
            draw_huang_wand(scales.random, rng)
            for _ in range(classes if model.variance.psi == "class" else 1)
        ]
        if model.variance.psi == "proportional":
            rows[:, layout.get_indices(Role.RANDOM_COVARIANCE)] *= (
                classes * rng.dirichlet(np.ones(classes))[:, None]
            )
        shape = (
            classes if model.variance.resid_by_class else 1,
            len(layout.get_names(Role.RESIDUAL_VARIANCE)),
        )
        rows[:, layout.get_indices(Role.RESIDUAL_VARIANCE)] = draw_floored_half_t(
            0.005 * scales.within_variance, shape, rng
        )
        rows[:, layout.get_indices(Role.RESIDUAL_CORRELATION)] = rng.uniform(-1, 1)
        rows[:, layout.membership] = rng.normal(
            0, 2.5 / 2**0.5 * scales.member, (classes, len(scales.member))
        )
        rows[:, layout.membership.start] = np.log(rng.dirichlet([4] * classes))
        return rows.ravel()


def draw_huang_wand(half_t_scales, rng):
    scale = np.diag(2 * rng.gamma(0.5, half_t_scales**2))
    return stats.invwishart.rvs(2, scale, random_state=rng)[np.tril_indices(2)]


def draw_floored_half_t(floor, shape, rng):
    variances = rng.standard_t(4, 200) ** 2
    return variances[rng.random(200) < np.exp(-floor / variances)][: np.prod(shape)].reshape(shape)


def compute_label_invariants(evaluator, model, phi):
    layout = model.layout
    rows = layout.split_by_class(phi)
    shares, psi = softmax(rows[..., layout.membership.start], axis=1), layout.get_random_covariance(rows)
    averaged = [j for j, role in enumerate(layout.roles) if role is not Role.MEMBERSHIP]
    quantities = {f"mean {layout.names[j]}": (shares * rows[..., j]).sum(axis=1) for j in averaged}
    quantities |= {
        f"range {layout.names[j]}": np.ptp(rows[..., j], axis=1) for j in layout.get_indices(Role.MEAN)
    }
    if layout.has_predictors:
        quantities["range member(x)"] = np.ptp(rows[..., layout.membership.start + 1], axis=1)
    return quantities | {
        "largest share": shares.max(axis=1),
        "smallest |Psi|": np.linalg.det(psi).min(axis=1),
        "smallest resid": rows[..., layout.get_indices(Role.RESIDUAL_VARIANCE)].min(axis=(1, 2)),
        "log-likelihood": native.compute_subject_logliks(
            evaluator.create_likelihood(model), model.create_parameter_map("open"), phi, 1
        ).sum(axis=0),
    }


def compute_uniformity_p_values(ranks):
    """Each quantity's chi-square p-value, multiplied by the number of quantities."""
    counts = [
        np.bincount(column * BINS // (THINNED_DRAWS + 1), minlength=BINS) for _, column in ranks.items()
    ]
    return pd.Series(stats.chisquare(counts, axis=1).pvalue * len(counts), ranks.columns).clip(upper=1)
