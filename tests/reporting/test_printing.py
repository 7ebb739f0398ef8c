"""Every result type renders as text, HTML and JSON."""

import json

import pytest

import growthmix as gm

TWO = "y ~ time | class(2), var='2B', starts=5"
RESULTS = {
    "missingness": (lambda data: gm.missingness("y ~ time", data), "patterns"),
    "sensitivity": (lambda data: gm.sensitivity(TWO, data, ["listwise"]), "fits"),
    "cross_validate": (lambda data: gm.cross_validate(TWO, data, folds=2), "table"),
}


@pytest.mark.filterwarnings("ignore::growthmix.GrowthMixWarning")
@pytest.mark.parametrize(("create_result", "key"), RESULTS.values(), ids=RESULTS)
def test_result_renders_as_text_html_and_json(long_data, create_result, key):
    result = create_result(long_data)
    assert repr(result) == repr(result.summary())
    assert "<table>" in result._repr_html_()
    saved = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert len(saved[key]) == len(getattr(result, key))


def test_warnings_are_last_summary_section(long_data):
    incomplete = long_data.assign(x=long_data["x"].mask(long_data["id"] < 4))
    with pytest.warns(gm.DataWarning) as raised:
        result = gm.cross_validate("y ~ time + x", incomplete, folds=2, drop="row")
    assert [warning.filename for warning in raised] == [__file__]
    assert result.summary().sections[-1].parts == [f"- {result.warnings[0]}"]
