"""Lee and Harring's five missing-data methods in sequence, timed against one lcmm search."""

import warnings

import growthmix as gm
from jobs import Job, read_reference_data

METHODS = [{}, {"missing": "listwise"}, {"missing": "mi"}, {"missing": "two-stage"}, {"method": "bayes"}]


def fit_all_methods(run: int) -> float | None:
    """Returns FIML's log-likelihood."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gm.GrowthMixWarning)
        fits = [
            gm.fit(
                "y ~ time | class(2), var='equal'", read_reference_data("two"), seed=run, threads=1, **options
            )
            for options in METHODS
        ]
    return fits[0].loglik


JOBS = [Job("two.csv, all five missing-data methods", fit_all_methods, "lcmm-two")]
