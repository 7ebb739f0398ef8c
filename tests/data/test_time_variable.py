import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import growthmix as gm
from simulated import two


def simulate_panel():
    """Simulated data with scheduled times (month, fu), individual times (age, exam) and covariates."""
    data = two(60, missing=0.1).drop(columns=["wave", "true_class"]).rename(columns={"time": "month"})
    rng, subject = np.random.default_rng(2), data["id"] - 1
    age = rng.uniform(60, 80, 60)[subject] + data["month"] + rng.uniform(0, 0.4, len(data))
    return data.assign(
        age=age,
        exam=age - 60,
        fu=data["month"],
        month2=data["month"] ** 2,
        step=(data["month"] > 1) * 1.0,
        slope=(data["month"] - 2).clip(lower=0),
        stress=rng.normal(size=len(data)),
        day=rng.integers(1, 8, len(data)),
        dose=rng.integers(0, 3, len(data)),
        sex=rng.choice(["f", "m"], 60)[subject],
        visit="Week " + (4 * data["month"]).astype(int).astype(str),
    )


DATA = simulate_panel()
WITH_TIME = DATA.assign(time=DATA["month"])


def fit_model(terms, data, **options):
    return gm.fit(f"y ~ {terms}", data, threads=1, se="none", **options)


@pytest.mark.parametrize(
    ("terms", "data", "options", "expected"),
    [
        ("stress + age", DATA, {}, "age"),
        ("stress + fu", DATA, {}, "fu"),
        ("dose + exam", DATA, {}, "exam"),
        ("month2 + month", DATA, {}, "month"),
        ("stress + exam", DATA, {"wave": "fu"}, "exam"),
        ("stress + exam", WITH_TIME, {}, "exam"),
        ("stress + exam + (exam | id)", DATA, {}, "exam"),
        ("stress + age + (stress | id)", DATA, {}, "age"),
        ("step + slope + stress + (1 | id)", WITH_TIME, {}, "time"),
        ("visit + (1 | id)", WITH_TIME, {}, "time"),
        ("sex + (1 | id)", WITH_TIME, {"resid": "time"}, "time"),
        ("stress + (1 | id)", WITH_TIME, {}, None),
        ("step + slope + (1 | id)", DATA, {}, None),
        ("stress + exam + (1 | id)", DATA, {}, None),
    ],
)
def test_time_is_selected(terms, data, options, expected):
    fit = fit_model(terms, data, **options)
    assert fit.model.coding.time == expected
    assert fit.update().model.coding.time == expected


@pytest.mark.parametrize(
    ("terms", "options"),
    [("age + month", {}), ("stress + exam", {}), ("fu + day", {}), ("fu + exam + (1 | id)", {"cor": "ar1"})],
)
def test_ambiguous_time_is_refused(terms, options):
    with pytest.raises(gm.DataError, match=r"ambiguous.*time="):
        fit_model(terms, DATA, **options)


def test_unused_time_column_is_not_kept():
    assert "time" not in fit_model("age", WITH_TIME).members.design.frame


def describe_fit(terms, data, options):
    """The parts of a fit that must be invariant, or the type of its error."""
    try:
        fit = fit_model(" + ".join(terms), data, **options)
    except gm.GrowthMixError as error:
        return type(error), 0.0
    coding = fit.model.coding
    return (coding.time, coding.occasions, sorted(coding.z_names), fit.n_params), fit.loglik


TERMS = ["age", "exam", "fu", "month2", "step", "slope", "stress", "dose", "sex", "I(fu^2)", "pmin(fu, 1)"]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True),
    random_term=st.sampled_from([[], ["(1 | id)"]]),
    options=st.sampled_from([{}, {"var": "free"}, {"missing": "listwise"}, {"wave": "visit"}]),
    has_time=st.booleans(),
    sort_key=st.sampled_from([None, "stress", "y", "dose"]),
    random=st.randoms(use_true_random=False),
)
def test_model_is_invariant_to_order(terms, random_term, options, has_time, sort_key, random):
    data, terms = WITH_TIME if has_time else DATA, terms + random_term
    permuted = data.sample(frac=1, random_state=random.randrange(2**31))
    permuted = permuted.sort_values(["id", sort_key]) if sort_key else permuted
    permuted = permuted[random.sample(list(data), data.shape[1])]
    expected, expected_loglik = describe_fit(terms, data, options)
    actual, actual_loglik = describe_fit(random.sample(terms, len(terms)), permuted, options)
    assert actual == expected
    assert actual_loglik == pytest.approx(expected_loglik, abs=1e-4)


def label_visits(labels):
    return DATA.assign(visit=np.array(labels)[DATA["month"].astype(int)])


@pytest.mark.parametrize(
    "data",
    [
        label_visits(["Week 0", "Week 4", "Week 8", "Week 12", "Week 16"]),
        label_visits(["Day -14", "Day -7", "Day 0.5", "Day 3", "Day 10"]),
        label_visits(["visit-2", "visit-4", "visit-10", "visit-11", "visit-20"]),
        label_visits(["Screening", "Baseline", "1 month", "6 months", "12 months"]),
        label_visits(["Y1M6", "Y1M12", "Y2M6", "Y2M12", "Y10M1"]),
        DATA.astype({"visit": "category"}),
        label_visits(list("ebdca")).astype({"visit": pd.CategoricalDtype(list("ebdca"))}),
    ],
)
def test_text_visits_are_in_natural_order(data):
    actual = fit_model("visit + (0 | id)", data, wave="visit", cor="toeplitz")
    expected = fit_model("visit + (0 | id)", data, wave="month", cor="toeplitz")
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert list(actual.model.coding.occasions) == list(data["visit"][:5])


@pytest.mark.parametrize(
    "labels",
    [["pre", "early", "mid", "post", "final"], ["Day 1", "Day 5", "Week 2", "Month 1", "Month 3"]],
)
def test_ambiguous_visit_order_is_refused_where_required(labels):
    data = label_visits(labels)
    with pytest.raises(gm.DataError, match=r"order of the visits.*pd.Categorical"):
        fit_model("visit + (0 | id)", data, wave="visit", cor="toeplitz")
    with pytest.raises(gm.DataError, match="order of the visits"):
        gm.missingness("y ~ visit", data, wave="visit")
    actual = fit_model("visit + (0 | id)", data, wave="visit", cor="unstructured")
    expected = fit_model("visit + (0 | id)", data, wave="month", cor="unstructured")
    assert actual.loglik == pytest.approx(expected.loglik, abs=1e-5)
