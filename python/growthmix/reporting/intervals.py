"""Describes how a fit's confidence limits were computed."""

import numpy as np

from growthmix.results.fit import FitResult
from growthmix.results.ml import MlResult
from growthmix.support.arrays import Bools
from growthmix.support.text import format_count


def find_profiled_parameters(fit: FitResult) -> Bools:
    """Whether each named parameter has a profile-likelihood limit."""
    if isinstance(fit, MlResult) and fit.profile:
        return fit.profile.get_limits().is_profiled
    return np.zeros(len(fit.estimates), dtype=np.bool_)


def describe_intervals(fit: MlResult) -> str:
    """The method of the limits and p-values, and which limits are unbounded."""
    if fit.profile is None:
        return "Wald."
    profile = fit.profile.get_limits()
    if not (profiled_count := int(profile.is_profiled.sum())):
        return "Wald, since the log-likelihood is nearly quadratic."
    text = f"profile likelihood for {format_count(profiled_count, 'parameter')}, with p-values to match"
    text += "; Wald for the others." if (~profile.is_profiled & ~fit.model.is_fixed).any() else "."
    if round(profile.cutoff, 2) > 3.84:
        text += (
            f" The evidence for this many classes is weak, so the cutoff is {profile.cutoff:.2f}, not 3.84."
        )
    if removable := [str(k + 1) for k in np.flatnonzero(profile.removal_roots <= profile.default_root)]:
        text += (
            f" The data are compatible with a share of 0 for class {' or '.join(removable)}, so the "
            "parameters of such a class have no finite limits."
        )
    elif np.isinf(fit.confint().to_numpy()).any():
        text += " An infinite limit means that the data do not bound the parameter on that side."
    return text
