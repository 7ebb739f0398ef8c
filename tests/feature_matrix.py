"""Model features that the tests combine pairwise and with every method, and assertions for each."""

import numpy as np
import pytest

import growthmix as gm
import simulated

BASE_OPTIONS = {"terms": "time + w", "random": "(1 + time | id)", "classes": " | class(2)", "var": "2B"}
# Features that set the same key are not crossed. "clock", "outcome" and "covariate" name the columns that
# serve as time, y and w.
FEATURES = {
    "auto": {"var": "auto"},
    "free": {"var": "free"},
    "proportional": {"psi": "proportional"},
    "resid": {"var": "2A", "resid": "time"},
    "common": {"terms": "time + w + common(x)"},
    "lacking": {"terms": "time + w + common(lacking)", "drop": "row"},
    "uncorrelated": {"random": "(1 + time || id)"},
    "lcga": {"random": "(0 | id)"},
    "fix": {"fix": {"c1.time": 1.1}},
    "fix variance": {"fix": {"var(time)": 0}},
    "fix share": {"fix": {"c1.share": 0.7}},
    "equal": {"equal": [["c*.w"]]},
    "start": {"start": {"c1.w": 0.1, "c2.w": 0.3}},
    "ar1": {"cor": "ar1"},
    "cs": {"cor": "cs", "random": "(0 | id)"},
    "toeplitz": {"cor": "toeplitz", "random": "(0 | id)"},
    "unstructured": {"cor": "unstructured", "random": "(0 | id)"},
    "scores": {"scores": "free"},
    "predictors": {"classes": " | class(2, ~ x)"},
    "one class": {"classes": ""},
    "reml": {"classes": "", "reml": True},
    "reference": {"reference": 1},
    "weights": {"weights": "weight"},
    "cluster": {"cluster": "site", "se": None},
    "robust": {"se": "robust"},
    "no errors": {"se": "none"},
    "known": {"known": "true_class"},
    "partly known": {"known": "some_classes"},
    "own times": {"clock": "age", "wave": "wave"},
    "no occasions": {"clock": "age"},
    "years": {"clock": "year"},
    "inadmissible": {"admissible": False, "outcome": "parallel"},
}


def make_data(n, missing):
    """Simulated data. In the outcome ``parallel``, the ML estimate of the slope variance is negative."""
    data, rng = simulated.with_covariates(simulated.two(n, missing=0)), np.random.default_rng(1)
    # Separation for every structure to find the classes, and a slope that identifies free scores.
    data["y"] += 1.5 * (data["true_class"] == 2) + data["time"]
    centred, subject = data["time"] - 2, data["id"]
    slope = ((data["y"] - 0.2 * data["w"]) * centred).groupby(subject).transform("sum") / 10
    parallel = data["y"] - 0.7 * (slope - slope.mean()) * centred
    is_missing = rng.random(len(data)) < missing
    return data.assign(
        y=data["y"].mask(is_missing),
        parallel=parallel.mask(is_missing),
        lacking=data["x"].mask(subject % 10 == 0),
        baseline=data.groupby("id")["w"].transform("first"),
        weight=1 + subject % 3,
        site=subject // 2,
        some_classes=data["true_class"].where(subject % 4 == 0),
        age=data["time"] + rng.uniform(-0.3, 0.3, len(data)),
        year=data["time"] + 2000,
    )


def build_request(data, *features):
    """The formula, data and options of a model with these features."""
    options = BASE_OPTIONS | {"starts": 8, "threads": 1} | {k: v for f in features for k, v in f.items()}
    formula = f"y ~ {options.pop('terms')} + {options.pop('random')}{options.pop('classes')}"
    roles = {"time": "clock", "y": "outcome", "w": "covariate"}
    data = data.assign(**{name: data[options.pop(role, name)] for name, role in roles.items()})
    return formula, data, options


def fit_features(data, *features):
    formula, data, options = build_request(data, *features)
    return gm.fit(formula, data, **options), data


def get_constrained_estimates(fit):
    """Parameters that obey every constraint: the draws, each imputation's estimates, or the maximum."""
    for name in ("draws", "by_imputation"):
        if hasattr(fit, name):
            return getattr(fit, name)
    return fit.params[["estimate"]].T


def assert_feature_applied(name, fit, data):
    """Assert that the feature ``name`` took effect, using the input columns and values."""
    requested, estimates, design = FEATURES[name], get_constrained_estimates(fit), fit.members.design
    baseline = data.drop_duplicates("id").set_index("id").loc[design.ids]

    def select_columns(text):
        return estimates.filter(regex=rf"^(c\d\.)?{text}$")

    for parameter, value in requested.get("fix", {}).items():
        parameter = parameter if fit.n_classes > 1 else parameter.removeprefix("c1.")
        fixed_columns = [column for column in estimates if column.endswith(parameter)]
        assert fixed_columns
        assert estimates[fixed_columns].to_numpy() == pytest.approx(value, abs=1e-9)
    if "cor" in requested:
        rho_count = {"toeplitz": 4, "unstructured": 10}.get(requested["cor"], 1)
        assert select_columns(r"rho.*").shape[1] in (rho_count, 2 * rho_count)
    if "known" in requested:
        known_classes = baseline[requested["known"]].dropna()
        probabilities = fit.posterior.loc[known_classes.index].to_numpy()[
            np.arange(len(known_classes)), known_classes.astype(int) - 1
        ]
        assert probabilities == pytest.approx(1)
    if "clock" in requested:
        assert design.time == pytest.approx(data["time"].to_numpy()[design.rows])
    if requested.get("random") == "(0 | id)":
        assert select_columns(r"var\(.*").empty
    match name:
        case "auto":
            assert fit.structures.loc[fit.var, "status"].startswith("chosen")
        case "free":
            occasion_count = 1 if design.occasion is None else 5
            assert select_columns("resid.*").shape[1] == occasion_count * fit.n_classes
        case "resid":
            assert list(select_columns("resid.*")) == [f"resid[{t}]" for t in fit.model.coding.occasions]
        case "proportional" if fit.n_classes > 1:
            first_psi, second_psi = (estimates.filter(regex=rf"c{k}\.(var|cov)").to_numpy() for k in (1, 2))
            assert first_psi * second_psi[:, :1] == pytest.approx(second_psi * first_psi[:, :1], rel=1e-6)
            assert not np.allclose(first_psi, second_psi)
        case "common" | "lacking":
            assert list(select_columns("(x|lacking)")) == ["x" if name == "common" else name]
        case "uncorrelated":
            assert select_columns(r"cov\(.*").empty
        case "equal":
            assert estimates["c1.w"].to_numpy() == pytest.approx(estimates["c2.w"].to_numpy())
        case "scores":
            assert (select_columns(r"score\[.*").to_numpy()[:, 2:] % 1 != 0).sum() == 3 * len(estimates)
        case "predictors":
            assert select_columns(r"member\(x\)").shape[1] == 1
        case "one class" | "reml":
            assert fit.n_classes == (2 if fit.model.spec.options.known else 1)
        case "reference" if fit.n_classes > 1:
            assert list(select_columns(r"member\(Intercept\)")) == ["c2.member(Intercept)"]
        case "weights":
            assert design.weights == pytest.approx(baseline["weight"].to_numpy())
        case "no errors":
            assert not (fit.params["se"] > 0).any()
        case "inadmissible" if not fit.model.spec.options.fix and design.Z.shape[1]:
            assert any("Inadmissible" in str(warning) for warning in fit.warnings)
