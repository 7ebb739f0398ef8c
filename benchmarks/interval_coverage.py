"""Coverage and width of 95% intervals for means, shares and variances, on simulated two-class populations.

python benchmarks/interval_coverage.py {overlapping,separated,calibration} [--samples 500] [--method bayes]

"overlapping" is Lee and Harring's design. "calibration" has the populations on which the cutoff was set.
The width is relative to that of a profile interval whose cutoff is the 95% quantile, in that cell, of the
likelihood ratio at the true value; for "separated" it is relative to the Wald interval's.
"""

import argparse
import re
import time
import warnings

import numpy as np

import growthmix as gm
from growthmix.model.labels import match_classes
from growthmix.studies.papers import lee_harring

FORMULA = "y ~ time | class(2), var='equal'"


def create_population(intercept_gap, slope_gap, share):
    params = {"Intercept": [10, 10 + intercept_gap], "time": [1, 1 + slope_gap], "share": [share, 1 - share]}
    params |= {"var(Intercept)": 5.0, "cov(Intercept,time)": -0.3, "var(time)": 0.6, "resid": 4.0}
    return gm.Population(FORMULA, params, times=range(5))


def create_separated_population(var):
    params = {"Intercept": [0.0, 9.0, 18.0], "time": [0.5, -0.5, 1.0], "share": [0.5, 0.3, 0.2]}
    params |= {"var(Intercept)": 2.0, "cov(Intercept,time)": 0.2, "var(time)": 0.3}
    params["resid"] = 1.5 if var == "equal" else [1.0, 2.0, 3.0]
    return gm.Population(f"y ~ time | class(3), var='{var}'", params, times=range(5))


def list_cells(grid):
    if grid == "overlapping":
        populations = {f"distance {d}": lee_harring.create_population(d) for d in (0.5, 1.0, 1.5, 2.0)}
        sizes = (100, 300, 1000)
    elif grid == "separated":
        populations = {f"three classes, {var}": create_separated_population(var) for var in ("equal", "2B")}
        sizes = (200, 1000)
    else:
        gaps = [
            (1, 0.2, 0.5),
            (3, 0, 0.6),
            (4, 0.6, 0.4),
            (3, -1.8, 0.5),
            (6, 0.5, 0.7),
            (5, 0, 0.5),
            (8, 0, 0.5),
        ]
        populations, sizes = {f"gaps {g[0]}, {g[1]}": create_population(*g) for g in gaps}, (150, 600)
    return [(f"{name}, N = {n}", population, n) for name, population in populations.items() for n in sizes]


def fit_aligned(population, data, **options):
    """Fit, and number the classes as in the population."""
    fit = gm.fit(population.formula, data, threads=1, **options)
    true_classes = np.eye(fit.n_classes)[data.groupby("id")["true_class"].first() - 1]
    order = match_classes(true_classes - true_classes.mean(axis=0), fit.posterior.to_numpy())
    return fit.relabel([k + 1 for k in order])


def get_limits(fit, names):
    """The limits (parameters, 2). A parameter that the fit's structure splits is NaN."""
    return fit.confint().reindex(names).to_numpy()


def compute_oracle_widths(fits, names, truth):
    """The widths (samples, parameters) of profile intervals that cover in 95% of these samples."""
    profiles = [fit.profile.get_limits() for fit in fits]
    limits = np.array([profile.limits[[fits[0].model.names.index(n) for n in names]] for profile in profiles])
    roots = np.array([profile.roots * np.sqrt(profile.cutoff / 3.8415) for profile in profiles])
    covers = (limits[:, :, 0] <= truth[:, None]) & (truth[:, None] <= limits[:, :, 1])
    cutoffs = np.quantile(np.where(covers, roots[:, None], 9).min(axis=2), 0.95, axis=0)
    indices = np.abs(roots[:, None] - cutoffs[:, None]).argmin(axis=2)
    return np.take_along_axis(limits[:, :, 1] - limits[:, :, 0], indices[..., None], axis=2)[..., 0]


def run_cell(population, subject_count, arguments):
    truth = population.params[~population.params.index.str.contains("member")]
    names, options = list(truth.index), {"var": arguments.var or population.var, "method": arguments.method}
    compares_width = arguments.method == "ml" and not arguments.var
    limits, wald, plain_fits, start_time = [], [], [], time.process_time()
    for seed in range(arguments.samples):
        data = population.sample(subject_count, seed=10_000 + seed)
        try:
            fit = fit_aligned(population, data, **options)
        except gm.FitError:
            continue
        limits.append(get_limits(fit, names))
        if arguments.method == "ml":
            wald_limits = dict(
                zip(fit.model.names, fit.compute_wald_limits(np.array([1.959964]))[..., 0], strict=True)
            )
            wald.append([wald_limits.get(name, [np.nan] * 2) for name in names])
        if compares_width and arguments.grid != "separated":
            plain_fits.append(fit_aligned(population, data, se="hessian", intervals="profile", **options))

    def compute_coverage(intervals):
        covers = (intervals[..., 0] <= truth.to_numpy()) & (truth.to_numpy() <= intervals[..., 1])
        return covers.sum(axis=0) / (~np.isnan(np.array(limits)[..., 0])).sum(axis=0)

    coverage = compute_coverage(np.array(limits))
    line = f"{len(limits)} fits, coverage {coverage.mean():.3f}, "
    line += f"least {coverage.min():.3f} ({names[coverage.argmin()]})"
    if arguments.verbose:
        line += f", by parameter {dict(zip(names, coverage.round(2).tolist(), strict=True))}"
    if wald:
        line += f", Wald {compute_coverage(np.array(wald)).mean():.3f}"
    if compares_width:
        reference = (
            compute_oracle_widths(plain_fits, names, truth.to_numpy())
            if plain_fits
            else np.diff(wald)[..., 0]
        )
        ours, theirs = (np.nanmedian(widths, axis=0) for widths in (np.diff(limits)[..., 0], reference))
        ratios = np.where(ours == theirs, 1, ours / theirs)
        line += f", width ratio {np.median(ratios):.2f} (largest {ratios.max():.2f})"
    return f"{line}; {time.process_time() - start_time:.0f} CPU s"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grid", choices=["overlapping", "separated", "calibration"])
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--method", choices=["ml", "bayes"], default="ml")
    parser.add_argument("--var", help="such as auto; by default the population's structure")
    parser.add_argument("--cells", default="", help="a regular expression that selects cells by label")
    parser.add_argument("--verbose", action="store_true", help="print each parameter's coverage")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for label, population, subject_count in list_cells(arguments.grid):
        if re.search(arguments.cells, label):
            print(f"{label}: {run_cell(population, subject_count, arguments)}", flush=True)


if __name__ == "__main__":
    main()
