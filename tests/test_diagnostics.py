"""Diagnostics render, anonymize and relabel by the types of their fields."""

import pickle

import growthmix as gm
from growthmix.support.diagnostics import ClassNumber, SubjectDetail, join_templates, list_parameters


def create_warning():
    row_count, detail = 1200, SubjectDetail(", first in row 'A{7}'")
    return gm.DataWarning(t"Found {row_count:,} duplicate rows{detail}. Check them.", code="duplicate-rows")


def test_message_is_rendered_from_fields():
    warning = create_warning()
    assert str(warning) == "Found 1,200 duplicate rows, first in row 'A{7}'. Check them."
    assert (warning.code, warning.severity, warning.fields["row_count"]) == (
        "duplicate-rows",
        "data",
        "1,200",
    )


def test_nested_subject_details_are_omitted():
    inner = create_warning()
    outer = inner.replace_message(t"fiml: {inner}").anonymize()
    assert str(outer) == "fiml: Found 1,200 duplicate rows. Check them."
    assert type(outer) is gm.DataWarning


def test_pickling_keeps_field_types():
    copy = pickle.loads(pickle.dumps(create_warning()))
    assert (copy.code, str(copy.anonymize())) == ("duplicate-rows", "Found 1,200 duplicate rows. Check them.")


def test_only_typed_class_numbers_are_mapped():
    level, classes = "class 1", join_templates(" and ", [t"class {ClassNumber(k)}" for k in (1, 2)])
    warning = gm.SolutionWarning(t"{level!r}: {classes}; {list_parameters('abc', 2)}")
    swapped = warning.map_fields(ClassNumber, lambda k: ClassNumber(3 - k))
    assert str(swapped) == "'class 1': class 2 and class 1; 'a', 'b' and 1 more"
