"""Standard errors with few clusters and at a boundary, and BIC under sampling weights, on simulated data.

python benchmarks/survey.py clusters|boundary|criteria [samples in each cell]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import growthmix as gm

TIMES = np.arange(5.0)
OPTIONS = {"threads": 1, "progress": False}


def simulate(rng, sizes, icc=0.0, shift=(0.0, 0.0), share=0.4, slope_sd=0.3):
    """Subjects in clusters of ``sizes``. Class 2 has the ``shift`` in intercept and slope."""
    site = np.repeat(np.arange(len(sizes)), sizes)

    def draw_effect():
        return np.sqrt(icc) * rng.normal(size=len(sizes))[site] + np.sqrt(1 - icc) * rng.normal(
            size=len(site)
        )

    group = rng.random(len(site)) < share
    intercept, slope = shift[0] * group + draw_effect(), 1 + shift[1] * group + slope_sd * draw_effect()
    y = intercept[:, None] + slope[:, None] * TIMES + rng.normal(size=(len(site), len(TIMES)))
    subjects = pd.DataFrame(
        {"site": site, "treated": (site % 3 == 0) * 1, "group": group, "later": group + draw_effect()}
    )
    subjects = subjects.assign(x=group + draw_effect(), id=subjects.index)
    return subjects.loc[subjects.index.repeat(len(TIMES))].assign(time=np.tile(TIMES, len(site)), y=y.ravel())


def summarize_coverage(label, tables, truth):
    """Print the coverage of ``truth``, and the ratio of the median standard error to the estimates' SD."""
    table = pd.concat(tables).loc[list(truth)]
    value = table.index.map(truth)
    coverage = ((table["lower"] <= value) & (value <= table["upper"])).groupby(level=0).mean()
    groups = table.groupby(level=0)
    ratio = groups["se"].median() / groups["estimate"].std()
    print(
        f"{label:52} n={len(tables):4} coverage {coverage.mean():.1%}, lowest {coverage.min():.1%} "
        f"({coverage.idxmin()}); se/sd {ratio.min():.2f} to {ratio.max():.2f}",
        flush=True,
    )


def run_clusters(sample_count):
    variances = {"var(Intercept)": 1, "var(time)": 0.09, "resid": 1}
    means = {"c1.Intercept": 0, "c1.time": 1, "c2.Intercept": 5, "c2.time": 2, "c1.share": 0.6}
    one_class = {"Intercept": 0, "time": 1, "treated": 0, "time:treated": 0} | variances
    by_class = {f"c{k}.{name}": value for k in (1, 2) for name, value in variances.items()}
    for label, sizes in {"equal": [30] * 12, "unequal": [8, 12, 16, 24, 40, 80] * 2}.items():
        tables = {name: [] for name in ("one", "plain", "two", "three-step")}
        for seed in range(sample_count):
            rng = np.random.default_rng(seed)
            fit = gm.fit("y ~ time * treated", simulate(rng, sizes, 0.2), cluster="site", **OPTIONS)
            tables["one"].append(fit.params)
            tables["plain"].append(fit.update(survey_adjustment=False).params)
            data = simulate(rng, sizes, 0.2, (5, 1))
            fit = gm.fit("y ~ time | class(2)", data, var="1A", starts=5, cluster="site", **OPTIONS)
            tables["two"].append(fit.params)
            parts = fit.distal("later", data).means, fit.predictors("~ x", data).params
            tables["three-step"].append(pd.concat([*parts, fit.contrast("c2.time - c1.time").table]))
        truth = {"c1": 0, "c2": 1, "c1.member(x)": -1, "c2.time - c1.time": 1}
        summarize_coverage(f"12 {label} clusters, one class", tables["one"], one_class)
        summarize_coverage("  with survey_adjustment=False", tables["plain"], one_class)
        summarize_coverage(
            f"12 {label} clusters, two classes, 13 parameters", tables["two"], means | by_class
        )
        summarize_coverage("  distal, predictors and contrast", tables["three-step"], truth)


def run_boundary(sample_count):
    """Only the samples with a boundary fit count. The population has no variance in slopes."""
    one_class = {"Intercept": 0, "time": 1, "var(Intercept)": 1, "resid": 1}
    means = {"c1.Intercept": 0, "c1.time": 1, "c2.Intercept": 5, "c2.time": 2, "c1.share": 0.6}
    cells = [
        ("y ~ time + I(time^2)", 20, one_class | {"I(time^2)": 0}),
        ("y ~ time + (time || id)", 50, one_class),
        ("y ~ time", 100, one_class),
        ("y ~ time | class(2), var='1A', starts=5", 100, means | {"c1.var(Intercept)": 1, "c1.resid": 1}),
        ("y ~ time + I(time^2) | class(2), var='1A', starts=5", 100, means | {"c1.resid": 1}),
    ]
    for formula, subject_count, truth in cells:
        shift, tables = (5, 1) if "class" in formula else (0, 0), []
        for seed in range(sample_count):
            data = simulate(np.random.default_rng(seed), [subject_count], shift=shift, slope_sd=0)
            fit = gm.fit(formula, data, **OPTIONS)
            tables += [fit.params] * any(isinstance(w, gm.BoundaryWarning) for w in fit.warnings)
        summarize_coverage(f"{formula.partition(',')[0]}, {subject_count} subjects", tables, truth)


def run_criteria(sample_count):
    """The share of samples in which BIC prefers two classes to one."""
    cells = [(f"log weights with SD {sd}", sd, [300], 0, 0.4) for sd in (0, 0.5, 1, 1.5)]
    cells += [("class 2 sampled 9 times as often", 0, [300], 0, 0.5)]
    cells += [(f"12 clusters, ICC {icc}", 0, [50] * 12, icc, 0.4) for icc in (0.2, 0.5)]
    for label, sd, sizes, icc, share in cells:
        rates = []
        for shift in (0, 1.2, 1.8):
            choices = []
            for seed in range(sample_count):
                rng = np.random.default_rng(seed)
                data = simulate(rng, sizes, icc, (0, shift), share)
                weights = rng.lognormal(0, sd, sum(sizes))[data["id"]] / (
                    1 + 8 * (share == 0.5) * data["group"]
                )
                choices.append(_choose_two_classes(data.assign(weight=weights)))
            design_based, plain = np.mean(choices, axis=0)
            rates.append(f"shift {shift}: {design_based:6.1%} (plain {plain:6.1%})")
        print(f"{label:34}", *rates, sep="  ", flush=True)


def _choose_two_classes(data):
    """Whether the design-based BIC, and the plain BIC, are lowest for two classes."""
    criteria = []
    for classes, var in ((1, "equal"), (2, "equal"), (2, "1A")):
        try:
            fit = gm.fit(
                f"y ~ time | class({classes})", data, var=var, weights="weight", starts=12, **OPTIONS
            )
        except gm.FitError:
            continue
        criteria.append((fit.bic, -2 * fit.loglik + fit.n_params * np.log(fit.n_subjects)))
    return np.argmin(criteria, axis=0) > 0


if __name__ == "__main__":
    warnings.simplefilter("ignore", gm.GrowthMixWarning)
    run = {"clusters": run_clusters, "boundary": run_boundary, "criteria": run_criteria}[sys.argv[1]]
    run(int(sys.argv[2]) if len(sys.argv) > 2 else 500)
