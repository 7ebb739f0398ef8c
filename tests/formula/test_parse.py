import json
import pickle
import random

import pytest

from growthmix.formula import Spec, parse
from growthmix.support.errors import FormulaError, GrowthMixError


@pytest.mark.parametrize(
    ("formula", "text", "classes"),
    [
        ("y~time", "y ~ time", (1,)),
        ("y~time|class(3),var='free',", "y ~ time | class(3)", (3,)),
        ("y ~ I(time**2)\n+(time||id)|class(1:3)", "y ~ I(time^2) + (time || id) | class(1:3)", (1, 2, 3)),
        ("log(y+1)~`a b`+class|class(c(4,2),~x)", "log(y + 1) ~ `a b` + class | class(c(2, 4), ~ x)", (2, 4)),
        ("y ~ -1 + poly(größe,2,raw=T)", "y ~ -1 + poly(größe, 2, raw = TRUE)", (1,)),
    ],
)
def test_canonical_text(formula, text, classes):
    spec = parse(formula)
    assert (spec.text, spec.classes, spec.has_class) == (text, classes, "class(" in text)
    assert parse(text).text == text


@pytest.mark.parametrize(
    ("formula", "expected_span", "expected_text"),
    [
        ("y ~ time + time^2", "time^2", "I(time^2)"),
        ("y ~ time/12", "time/12", "I(time/12)"),
        ("y ~ (time - 1)", "1", "I(time - 1)"),
        ("y ~ time > 2", "time > 2", "I(time > 2)"),
        ("y ~ pol(time, 2)", "pol(time, 2)", "'poly'"),
        ("y ~ np.log(x)", "np.log(x)", "'log'"),
        ("y ~ C(g)", "C(g)", "'factor'"),
        ("y ~ bs(time, dof=4)", "bs(time, dof=4)", "df"),
        ("y ~ time | id", "id", "brackets"),
        ("y ~ time + class(3)", "class(3)", "after a bar"),
        ("y ~ time | class(51)", "51", "1 to 50"),
        ("y ~ time | class(2.5)", "2.5", "whole"),
        ("y ~ time | class(2, x)", "x", "~"),
        ("y ~ time | class(2, ~ 0 + x)", "0 + x", "intercept"),
        ("y ~ time + (1 | id) + (0 + x | school)", "school", "cluster="),
        ("y ~ time + (1 | school/id)", "school/id", "cluster="),
        ("y ~ time + (1 | id) + (time | id)", "(time | id)", "two random terms"),
        ("y ~ x + common(x)", "common(x)", "both"),
        ("y ~ time:common(x)", "common(x)", "whole fixed terms"),
        ("y + z ~ time", "y + z", "one outcome"),
        ("y ~ time + log(y)", "log(y)", "predictor"),
        ("y ~ time, var='fre'", "var='fre'", "'free'"),
        ("y ~ time, vars='free'", "vars='free'", "'var'"),
        ("y ~ time, var=free", "free", "quotes"),
        ("y ~ time, seed=1, seed=2", "seed=2", "two different"),
        ("y ~ time x", "x", "operator"),
        ("y ~ data$x", "$", "backticks"),
        ("y ~ I(eval('1'))", "eval('1')", "Unknown function"),
    ],
)
def test_error_marks_span_and_names_remedy(formula, expected_span, expected_text):
    with pytest.raises(FormulaError) as caught:
        parse(formula)
    message, line, carets = str(caught.value).split("\n")
    assert expected_text in message
    assert line[carets.index("^") : len(carets)] == expected_span


@pytest.mark.parametrize(
    "terms",
    [
        "x + " * 6000 + "x",
        "(" * 5000 + "x" + ")" * 5000,
        "-" * 5000 + "x",
        "I(x" + "*x" * 5000 + ")",
        "*".join(f"x{k}" for k in range(30)),
        "(" + "+".join(f"x{k}" for k in range(60)) + ")^60",
        "x + (" + "+".join(f"x{k}" for k in range(12)) + " | id)",
        "x, na=" + "[" * 5000,
    ],
    ids=lambda terms: terms[:12],
)
def test_oversized_formula_is_rejected(terms):
    with pytest.raises(FormulaError, match=r"limit|nested"):
        parse(f"y ~ {terms}")


def test_inline_options_equal_keywords():
    inline = parse("y ~ t | class(2), var='Mplus', na=c(-99, '.'), fix={'c1.t': 1e-6}, equal=[['a', 'b']]")
    keyword = parse(
        "y ~ t | class(2)", var="2c", na=[-99, "."], fix={"c1.t": 1e-6}, equal=[("a", "b")], se=None
    )
    assert inline == keyword
    assert inline.options.get_specified() == {
        "na": (-99, "."),
        "var": "2C",
        "fix": {"c1.t": 1e-6},
        "equal": (("a", "b"),),
    }
    assert parse("y ~ t, var='0'", var="free").options.var == "free"
    with pytest.raises(FormulaError, match="'free' in the formula but '1A'"):
        parse("y ~ t, var='free'", var="1A")


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"starts": 0}, "from 1"),
        ({"seed": True}, "whole number"),
        ({"admissible": "no"}, "True or False"),
        ({"fix": {"time": float("nan")}}, "numbers by parameter"),
        ({"equal": ["a", "b"]}, "list of lists"),
        ({"var": ["free", "1A"]}, "gm.select"),
        ({"ng": 3}, "class"),
        ({"functions": {"log": abs}}, "built in"),
        ({"id": "subject"}, "same column"),
        ({"reference": 3}, "1 to 2"),
        ({"reml": True}, "one class"),
        ({"cor": "cs"}, "not identified"),
        ({"cor": "unstructured"}, "not identified"),
        ({"method": "bayes", "admissible": False}, "ML"),
        ({"method": "bayes", "weights": "w"}, "ML only"),
        ({"method": "bayes", "missing": "mi"}, "cannot be combined"),
        ({"missing": "two-stage", "cluster": "c"}, "ML only"),
        ({"cluster": "c", "se": "hessian"}, "robust"),
        ({"draws": 100}, "sampler"),
        ({"imputations": 5}, "needs missing"),
        ({"imputations": (5, 2), "missing": "mi"}, "one number"),
        ({"mechanism": "dropout"}, "class-dependent"),
    ],
)
def test_invalid_options_are_rejected(options, expected_text):
    with pytest.raises(FormulaError, match=expected_text):
        parse("y ~ time + (1 | id) | class(2)", **options)


def test_updated_overrides_and_clears():
    spec = parse("y ~ time | class(1:4, ~ x), var='free', seed=3", id="person")
    with pytest.raises(FormulaError, match=r"gm\.select"):
        _ = spec.n_classes
    assert spec.apply_overrides(classes=2, var="1A", seed=None) == parse(
        "y ~ time | class(2, ~ x)", var="1A", id="person"
    )
    assert spec.apply_overrides("y ~ x + (1 | s), var='equal'") == parse(
        "y ~ x + (1 | s)", var="equal", seed=3
    )


def test_spec_survives_json_and_pickle():
    spec = parse(
        "y ~ I(g == 'a\"b') | class(2)", na={"y": -9}, missing="two-stage", imputations=(4, 2), order=["t"]
    )
    assert Spec.from_dict(json.loads(json.dumps(spec.to_dict()))) == spec
    assert pickle.loads(pickle.dumps(spec)) == spec


def test_mutated_formulas_parse_or_raise():
    source = (
        "y ~ time + common ( x * g ) + I ( time ^ 2 ) + ( 1 + time | id ) | class ( 2 , ~ x ) , na = [ - 9 ]"
    )
    extra = [*"'\"`{}:!&./\\\0é²", "||", "%in%", "0", "1e999", "TRUE", "c", "poly", "fix", "start", "9" * 400]
    generator, accepted_count = random.Random(1), 0
    for _ in range(3000):
        tokens = source.split()
        for _ in range(generator.randint(1, 3)):
            index = generator.randrange(len(tokens))
            tokens[index : index + generator.randint(0, 2)] = generator.choices(
                tokens + extra, k=generator.randint(0, 2)
            )
        try:
            spec = parse(" ".join(tokens))
        except GrowthMixError:
            continue
        accepted_count += 1
        assert Spec.from_dict(spec.to_dict()) == spec
    assert accepted_count > 100


def test_updated_formula_resets_unused_time():
    spec = parse("y ~ year + (1 | id)", time="year")
    assert spec.apply_overrides("y ~ age + (1 | id)").options.time is None
    assert spec.apply_overrides("y ~ year + age + (1 | id)").options.time == "year"
