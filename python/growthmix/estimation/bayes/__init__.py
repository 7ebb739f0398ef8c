"""Bayesian estimation: priors, and a wrapper of the core's sampler."""

from growthmix.estimation.bayes import priors
from growthmix.estimation.bayes.fit import fit_bayes
from growthmix.estimation.bayes.joint_prior import Prior, build_prior
from growthmix.estimation.bayes.sampling import ChainState, Posterior, advance_chain, sample_posterior

__all__ = [
    "ChainState",
    "Posterior",
    "Prior",
    "advance_chain",
    "build_prior",
    "fit_bayes",
    "priors",
    "sample_posterior",
]
