"""The parser of parameter names."""

import pytest

from growthmix.support.parameter_names import parse_parameter_name, renumber_classes


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("c2.resid[0.5]", (2, "resid[0.5]", "resid")),
        ("c*.cov(Intercept,time)", (None, "cov(Intercept,time)", "cov")),
        ("c12.c1.x", (12, "c1.x", "c1.x")),
        ("c.share", (None, "c.share", "c.share")),
        ("c1.", (None, "c1.", "c1.")),
    ],
)
def test_name_is_split_at_its_class_prefix(name, expected):
    parsed = parse_parameter_name(name)
    assert (*parsed, parsed.stem) == expected


def test_only_class_references_are_renumbered():
    assert (
        renumber_classes("c1.abc1.x in Class 2, 2 times", lambda k: 3 - k) == "c2.abc1.x in Class 1, 2 times"
    )
