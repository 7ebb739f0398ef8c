import numpy as np
import pytest

import growthmix as gm
from design_helpers import build_test_design, simulate_visits


def add_time_columns(data):
    time = data["time"]
    return data.assign(time2=(time**2).round(3), step=(time > 0) * 1.0, slope=(time - 1).clip(lower=0))


@pytest.mark.parametrize(
    ("terms", "visit_count", "options", "expected"),
    [
        ("time + w", 5, {}, "1 + time"),
        ("time", 2, {}, "1"),
        ("x", 5, {}, "1"),
        ("time + I(time^2)", 4, {}, "1 + time + I(time^2)"),
        ("time + I(time^2)", 3, {}, "1 + time"),
        ("time + I(time^2)", 4, {"cor": "ar1"}, "1 + time"),
        ("time + I(time^2) + I(time^3)", 6, {}, "1 + time + I(time^2)"),
        ("g + g:time + g:I(time^2)", 5, {}, "1 + time + I(time^2)"),
        ("I(time - 1.5) + I((time - 1.5)^2)", 4, {}, "1 + I(time - 1.5) + I((time - 1.5)^2)"),
        ("time + time2", 5, {}, "1 + time + time2"),
        ("poly(time, 2)", 5, {}, "1 + poly(time, 2)"),
        ("poly(time, 2)", 3, {}, "1 + time"),
        ("poly(time, 3)", 5, {}, "1 + time + I(time^2)"),
        ("pmin(time, 2) + pmax(time - 2, 0)", 5, {"var": "free"}, "1 + pmin(time, 2) + pmax(time - 2, 0)"),
        ("time + pmax(time - 2, 0) + pmax(time - 4, 0)", 8, {}, "1 + time + pmax(time - 2, 0)"),
        ("time + pmax(time - 3, 0)", 5, {"var": "mplus"}, "1 + time"),
        ("step + slope", 5, {}, "1 + step + slope"),
        ("step + slope", 5, {"var": "mplus"}, "1 + slope"),
        ("log(time + 1)", 6, {}, "1 + log(time + 1)"),
        ("time + sin(time) + cos(time)", 9, {}, "1 + time"),
        ("ns(time, 2)", 5, {}, "1 + time"),
        ("bs(time, 4)", 6, {}, "1 + time"),
        ("factor(time)", 5, {}, "1 + time"),
    ],
)
def test_default_random_term(terms, visit_count, options, expected):
    data = add_time_columns(simulate_visits(times=range(visit_count)))
    for ordered_terms in (terms, " + ".join(terms.split(" + ")[::-1]) if "log" not in terms else terms):
        assert build_test_design(f"y ~ {ordered_terms}", data, **options).coding.spec.text.endswith(
            f"({expected} | id)"
        )


def test_default_random_term_with_individual_times():
    data = simulate_visits(times=range(5))
    data = add_time_columns(data.assign(time=2000 + data["time"] + data["w"] / 10))
    assert build_test_design("y ~ I(time^3) + I(time^2) + time", data).coding.z_names[1:] == (
        "time",
        "I(time^2)",
    )


def test_default_random_term_requires_time():
    data = add_time_columns(simulate_visits()).drop(columns="time")
    with pytest.raises(gm.FormulaError, match=r"'slope', 'step'.*time=.*\(1 \| id\)"):
        build_test_design("y ~ step + slope", data)


def test_quadratic_population_has_one_class():
    rng, data = np.random.default_rng(4), simulate_visits(300, range(5))
    effects = (rng.normal(size=(300, 3)) * [1, 0.5, 0.3])[data["id"] - 1]
    data["y"] = (effects * np.vander(data["time"] - 2, 3, increasing=True)).sum(axis=1) + data["w"] / 2
    selection = gm.select("y ~ time + I(time^2) | class(1:2)", data, var="equal", starts=10, threads=1)
    assert selection.best.n_classes == 1
