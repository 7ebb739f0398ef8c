"""Lee and Harring (2023): five ways to handle missing data in a two-class growth mixture model."""

import math
from functools import partial
from typing import Any

import pandas as pd

from growthmix.api.fitting import fit_without_warnings
from growthmix.api.results import Fit, wrap_result
from growthmix.data.design import Design, build_design
from growthmix.formula import parse
from growthmix.model.blocks import VARIANCE_DOMAINS
from growthmix.simulation.missingness import MCAR, ClassDependent, Mechanism
from growthmix.simulation.population import Population
from growthmix.studies.analyses import Analysis
from growthmix.studies.papers.ordered import fit_ordered_imputation, fit_ordered_ml

FORMULA = "y ~ time | class(2), var='equal'"
# Their Table 1: the second class's intercept and slope, by Mahalanobis distance.
SECOND_CLASS = {0.5: (47.34, 3.6), 1.0: (45.66, 4.0), 1.5: (43.10, 4.0), 2.0: (40.82, 4.0)}
# Their Table 2: beta and c, by nominal percentage missing.
LOGITS = {5: (4.0, 2.0), 10: (4.0, 1.3), 20: (2.0, 0.5), 30: (1.7, -0.1), 40: (1.5, -0.6)}

_STARTS = 100
_MAX_PSR = 1.5
# The paper gives neither the length of its chain nor the size of an "extremely large" standard error.
_DRAWS = 1_000
_MAX_SE = 100


def create_population(distance: float) -> Population:
    intercept, slope = SECOND_CLASS[distance]
    params: dict[str, Any] = {"Intercept": [48.0, intercept], "time": [3.0, slope], "resid": 15.0}
    params |= {"var(Intercept)": 18.0, "cov(Intercept,time)": 1.2, "var(time)": 2.0}
    return Population(FORMULA, params, times=[0, 1, 2, 3])


def create_mechanism(mechanism: str, rate: int) -> Mechanism:
    """The paper's formula gives P(observed), although labeled P(missing). Z is 0 in the first class."""
    beta, c = LOGITS[rate]
    by_class = ClassDependent([1 / (1 + math.exp(beta * z + c)) for z in (0, 1)])
    return MCAR(rate / 100) if mechanism == "MCAR" else by_class


def create_default_design() -> dict[str, Any]:
    """Return the paper's conditions, analyzed with growthmix's defaults."""
    return _create_design(
        {
            "complete ML": Analysis(complete=True),
            "complete Bayes": Analysis(complete=True, method="bayes"),
            "listwise": Analysis(missing="listwise"),
            "FIML": Analysis(),
            "MI": Analysis(missing="mi"),
            "Bayes": Analysis(method="bayes"),
            "two-stage": Analysis(missing="two-stage"),
            "class-dependent": Analysis(missing="class-dependent"),
        }
    )


def create_protocol_design() -> dict[str, Any]:
    """Return the paper's conditions and protocol: its class order, priors and replacement of failed fits."""
    create_analysis = partial(Analysis, accept=_is_acceptable, replace=True, align=False)
    sampler_options: dict[str, Any] = {"chains": 1, "draws": _DRAWS, "order": "-Intercept"}
    return _create_design(
        {
            "complete ML": create_analysis(_fit_ml, complete=True),
            "complete Bayes": create_analysis(
                partial(_fit_bayes, **sampler_options, priors="mplus"), complete=True
            ),
            "listwise": create_analysis(partial(_fit_ml, missing="listwise")),
            "FIML": create_analysis(_fit_ml),
            "MI": create_analysis(_fit_imputed),
            "Bayes": create_analysis(partial(_fit_bayes, **sampler_options, priors="mplus")),
            "two-stage": create_analysis(
                missing="two-stage", admissible=False, **sampler_options, priors="mplus"
            ),
            "diffuse prior": create_analysis(
                partial(_fit_bayes, **sampler_options, priors="diffuse"), complete=True
            ),
            "data prior": create_analysis(
                partial(_fit_bayes, **sampler_options, priors="data"), complete=True
            ),
        }
    )


def _create_design(analyses: dict[str, Analysis]) -> dict[str, Any]:
    conditions = {
        "n": [100, 200, 500, 1000],
        "distance": list(SECOND_CLASS),
        "rate": list(LOGITS),
        "mechanism": ["MCAR", "class"],
    }
    sampling = {"population": create_population, "missing": create_mechanism, "sizes": "fixed", "seed": 2023}
    return sampling | {"conditions": conditions, "analyses": analyses}


def _is_acceptable(fit: Fit) -> bool:
    """Require convergence, non-negative variances, and standard errors between 0 and `_MAX_SE`."""
    params = fit.params
    variances = fit.estimates[fit.model.has_domain(*VARIANCE_DOMAINS)]
    is_converged = params["psr"].max() < _MAX_PSR if "psr" in params else fit.loglik is None or fit.converged
    return bool(is_converged and (variances >= 0).all() and params["se"].between(0, _MAX_SE, "neither").all())


def _build_data_design(data: pd.DataFrame, seed: int, **options: Any) -> Design:
    return build_design(parse(FORMULA, seed=seed, threads=1, progress=False, **options), data)


def _fit_ml(data: pd.DataFrame, seed: int, **options: Any) -> Fit:
    result = fit_ordered_ml(_build_data_design(data, seed, admissible=False, starts=_STARTS, **options))
    return wrap_result(result)


def _fit_imputed(data: pd.DataFrame, seed: int) -> Fit:
    return wrap_result(fit_ordered_imputation(_build_data_design(data, seed, admissible=False, missing="mi")))


def _fit_bayes(data: pd.DataFrame, seed: int, **options: Any) -> tuple[Fit, dict[str, float]]:
    fit = fit_without_warnings(_build_data_design(data, seed, method="bayes", **options))
    return fit, {"psr": fit.params["psr"].max()}
