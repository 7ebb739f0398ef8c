"""No output for distribution contains a subject id or a row label."""

import json

import pandas as pd
import pytest

import growthmix as gm

pytestmark = pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
FORMULA = "y ~ time + common(site) + (1 | id) | class(2)"
OPTIONS = {"var": "equal", "starts": 5}


@pytest.fixture(scope="module")
def data():
    """Simulated data with a level of one subject. Every id and row label contains SECRET."""
    data = gm.example_data(100)
    site = (data["id"] % 2).map({0: "North", 1: "South"}).mask(data["id"] == 5, "East")
    data = data.assign(site=site, id=data["id"].map("SECRET{:03d}".format))
    return data.set_axis(data.index.map("row-SECRET{}".format))


@pytest.fixture(scope="module")
def duplicated(data):
    return pd.concat([data, data.dropna().head(1)])


@pytest.fixture(scope="module")
def fit(duplicated):
    return gm.fit(FORMULA, duplicated, **OPTIONS)


def assert_anonymous(result):
    assert "SECRET" not in json.dumps(result.to_dict())


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "bayes", "starts": None, "draws": 20, "warmup": 50}, {"missing": "mi", "imputations": 2}],
)
def test_outputs_of_a_fit_are_anonymous(data, options, tmp_path):
    fit = gm.fit(FORMULA, data, **OPTIONS | options)
    assert "SECRET" in fit.summary()
    assert_anonymous(fit)
    fit.save(tmp_path / "fit.json")
    fit.report(tmp_path / "report.html")
    gm.export(fit, tmp_path / "params.csv")
    assert [path.name for path in tmp_path.iterdir() if "SECRET" in path.read_text()] == []
    assert all(str(warning).endswith(".") for warning in gm.load(tmp_path / "fit.json").warnings)


def test_outputs_of_a_selection_are_anonymous(duplicated, tmp_path):
    selection = gm.select(
        FORMULA.replace("class(2)", "class(1:2)"), duplicated, var=["equal", "2B"], starts=5
    )
    analyses = [selection.best.predictors("~ site", duplicated), selection.best.distal("distal", duplicated)]
    assert "SECRET" in selection.summary()
    for result in (selection, *analyses):
        assert_anonymous(result)
        assert "SECRET" not in gm.export(result)
    assert "SECRET" not in selection.report(tmp_path / "report.html", analyses=analyses).read_text()


ANALYSES = {
    "sensitivity": lambda fit, data: gm.sensitivity(
        FORMULA, data, ["listwise", "class-dependent"], **OPTIONS
    ),
    "cross_validate": lambda fit, data: gm.cross_validate("y ~ time + (1 | id)", data, folds=2),
    "lrt": lambda fit, data: gm.lrt(fit.update(classes=1), fit),
    "bootstrap": lambda fit, data: fit.bootstrap(3),
    "stability": lambda fit, data: fit.stability(3),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_json_of_an_analysis_is_anonymous(fit, duplicated, name):
    assert_anonymous(ANALYSES[name](fit, duplicated))


@pytest.mark.parametrize("term", ["surname", "factor(number)", "I(surname == 'Name3')", "factor(id)"])
def test_identifying_terms_are_written_only_with_data(term, tmp_path):
    data = gm.example_data(14)
    data = data.assign(surname=data["id"].clip(lower=2).map("Name{}".format), number=data["id"] + 5000)
    fit = gm.fit(f"y ~ time + {term} + (0 | id)", data)
    for write in (lambda: fit.save(tmp_path / "fit.json"), lambda: fit.report(tmp_path / "report.html")):
        with pytest.raises(gm.GrowthMixError, match="would name subjects"):
            write()
    assert not list(tmp_path.iterdir())
    fit.save(tmp_path / "fit.json", data=True)
    assert gm.load(tmp_path / "fit.json").loglik == fit.loglik
