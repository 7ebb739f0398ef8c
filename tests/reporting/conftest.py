import warnings

import pytest

import growthmix as gm


@pytest.fixture(autouse=True)
def pyplot():
    """Pyplot with the Agg backend. All figures are closed after each test."""
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("agg")
    yield plt
    plt.close("all")


@pytest.fixture(scope="session")
def long_data():
    data = gm.example_data(300)
    return data.assign(sex=data["id"].mod(3).map({0: "M", 1: "F", 2: "F"}))


@pytest.fixture(scope="session")
def three_class_fit(long_data):
    return gm.fit("y ~ time | class(3), var='1A'", long_data)


@pytest.fixture(scope="session")
def fit_without_warnings():
    """Return a function that fits with 10 starts and ignores warnings."""

    def fit(formula, data, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gm.GrowthMixWarning)
            return gm.fit(formula, data, **{"starts": 10, "var": "equal"} | options)

    return fit


@pytest.fixture(scope="session")
def selection(long_data):
    formulas = ["y ~ time | class(1:3)", "y ~ time + sex + (0 | id) | class(1:2)"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gm.GrowthMixWarning)
        return gm.select(formulas, long_data, var=["equal", "1A"], starts=10)


@pytest.fixture(scope="session")
def bayes(long_data, fit_without_warnings):
    return fit_without_warnings(
        "y ~ time | class(2)", long_data, method="bayes", starts=None, chains=2, draws=200, warmup=200
    )


@pytest.fixture(scope="session")
def pooled(long_data, fit_without_warnings):
    return fit_without_warnings("y ~ time | class(2)", long_data, missing="mi", imputations=3)


@pytest.fixture(scope="session")
def markup_fit(long_data, fit_without_warnings):
    """A fit whose outcome, covariate level and group labels look like HTML, mathtext and LaTeX."""
    outcome = r"<b>$\nosuch{$ 体重"
    data = long_data.assign(
        sex=long_data["sex"].map({"F": "_$a_$ </p><script>document.title='x'</script>", "M": "{{ 7*7 }}"}),
        group=long_data["true_class"].map({1: "$x^$", 2: "<i>&amp;\x01", 3: "<i>&amp;\x01"}),
    ).rename(columns={"y": outcome})
    return fit_without_warnings(f"`{outcome}` ~ time + sex | class(2)", data, known="group")
