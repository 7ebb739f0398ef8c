"""Fingerprints of functions, and the repetition of stored replications where there is no source code."""

import hashlib
import json
import linecache
import runpy
import time

import pytest

import growthmix as gm
from growthmix.studies.identity import compute_fingerprint
from growthmix.studies.source import describe_source

SCRIPT = '''
import dataclasses, enum, functools

LIMIT = 3
first, second = (lambda x: x + 1), (lambda x: x * 2)

class Mode(enum.Enum):
    FAST = 10

@dataclasses.dataclass
class Settings:
    shift: int = 20

    def get_shift(self):
        return -self.shift

@functools.cache
def get_scale():
    return 30

def analysis(data, seed=7):
    """A docstring."""
    from math import floor
    total = sum(second(x) for x in data[1:] if x < LIMIT)  # a comment
    return f"{floor(total) * get_scale():>5}", Settings().get_shift(), Mode.FAST
'''


@pytest.fixture
def load_analysis(tmp_path):
    def load(text):
        (tmp_path / "script.py").write_text(text)
        return runpy.run_path(str(tmp_path / "script.py"))["analysis"]

    return load


def test_source_description_is_independent_of_python_version(load_analysis):
    """Python 3.11, 3.13, 3.14 and 3.15 give this hash."""
    description = json.dumps(describe_source(load_analysis(SCRIPT).__code__))
    assert hashlib.sha256(description.encode()).hexdigest()[:16] == "ea73287109b4076c"


@pytest.mark.parametrize(
    ("old", "new", "is_equal"),
    [
        ("a comment", "another comment", True),
        ("A docstring", "Another docstring", True),
        ("LIMIT = 3", "\n\nLIMIT = 3", True),
        ("(data, seed=7)", "(\n    data: list, seed=7,\n)", True),
        ("x + 1", "x + 5", True),
        ("x * 2", "x + 2", False),
        ("x < LIMIT", "x <= LIMIT", False),
        ("LIMIT = 3", "LIMIT = 4", False),
        ("[1:]", "[:1]", False),
        ("seed=7", "seed=8", False),
        ("10", "11", False),
        ("20", "21", False),
        ("30", "31", False),
        ("-self", "+self", False),
    ],
)
def test_fingerprint_changes_only_with_behavior(load_analysis, old, new, is_equal):
    original = compute_fingerprint(load_analysis(SCRIPT))
    edited = compute_fingerprint(load_analysis(SCRIPT.replace(old, new)))
    assert None not in (original.source, edited.source)
    assert (original == edited) == is_equal


def test_source_edited_after_import_is_not_used(load_analysis):
    analysis = load_analysis(SCRIPT)
    load_analysis(SCRIPT.replace("x < LIMIT", "x <= LIMIT"))
    assert compute_fingerprint(analysis).source is None


def test_notebook_cell_has_source(monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(SCRIPT), None, SCRIPT.splitlines(True), "<cell 1>"))
    exec(compile(SCRIPT, "<cell 1>", "exec"), scope := {"__name__": "__main__"})
    assert compute_fingerprint(scope["analysis"]).source


def test_lazy_import_has_one_fingerprint_before_and_after_use(load_analysis):
    analysis = load_analysis("lazy from math import floor\ndef analysis():\n    return floor(1.5)")
    before = compute_fingerprint(analysis)
    assert (analysis(), compute_fingerprint(analysis)) == (1, before)


def test_function_without_source_must_reproduce_stored_results(population, tmp_path):
    def run_study(outcome, replications):
        text = f"lambda data, seed: (gm.fit('{outcome} ~ time', data), {{'clock': time.perf_counter()}})"
        analysis = eval(text, {"gm": gm, "time": time})
        options = {"n": 50, "seed": 1, "jobs": 1, "store": tmp_path / "s.sqlite"}
        return gm.study(population, None, analysis, replications=replications, **options)

    first = run_study("y", 2)
    assert run_study("y", 3).fits["clock"][:2].equals(first.fits["clock"])
    with pytest.raises(gm.DataError, match="does not reproduce its stored replication 1"):
        run_study("I(1.01 * y)", 4)
