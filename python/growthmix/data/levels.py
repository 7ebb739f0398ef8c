"""Validation of factor levels: missing-value strings, spelling variants and levels of one subject."""

import re
from collections.abc import Iterator

import numpy as np

from growthmix.data.columns import MISSING_STRINGS, SPREADSHEET_ERROR, normalize_text
from growthmix.data.subjects import SubjectIndex
from growthmix.data.table import ModelTable
from growthmix.data.value_labels import get_value_labels, is_nonresponse_label
from growthmix.formula.values import Factor
from growthmix.support.arrays import Bools
from growthmix.support.diagnostics import Diagnostic, SubjectDetail
from growthmix.support.errors import DataError, DataWarning

_MIN_SUBJECTS_PER_LEVEL = 10  # on average; below this, levels of one subject are not reported
_NEGATIVE_CODE = re.compile(r"-(9+[789]|7{2,}|8{2,})")
_MISSING_LEVELS = {word.casefold() for word in MISSING_STRINGS} | {"?", "-", "--", "n.a.", "missing"}


def check_levels(table: ModelTable, subjects: SubjectIndex, observed: Bools) -> list[DataWarning]:
    """Raise DataError for a probable typo or missing value among the levels; warn of a level of one subject.

    A level that the formula quotes is exempt, as is a column that ``na`` maps to an empty list.
    """
    spec, na, warnings = table.spec, table.spec.options.na, []
    for name, column in table.columns.items():
        declared = na.get(name) if isinstance(na, dict) else None
        if not isinstance(column, Factor) or declared == ():
            continue
        labels = set(get_value_labels(table.frame, name).values())
        analysed = Factor(np.where(observed & (subjects.codes >= 0), column.codes, -1), column.levels)
        for code, reason, is_error in _find_suspect_levels(
            analysed, subjects, labels, name != spec.options.known
        ):
            level = column.levels[code]
            if f'"{level}"' in spec.text:
                continue
            location = SubjectDetail(f" in {table.format_row(int(np.argmax(analysed.codes == code)))}")
            message = (
                t"The column {name!r} has {level!r}{location}, {reason}. If it means missing, pass "
                t"na={{{name!r}: {[*(declared or ()), level]}}}; if it is a typo, correct it."
            )
            if is_error:
                raise DataError(f"{Diagnostic(message)} If it is a valid level, pass na={{{name!r}: []}}.")
            warnings.append(
                DataWarning(t"{message} It was analysed as a separate level.", code="suspect-level")
            )
    return warnings


def _find_suspect_levels(
    factor: Factor, subjects: SubjectIndex, labels: set[str], checks_rare_levels: bool
) -> Iterator[tuple[int, str, bool]]:
    """Yield ``(code, reason, is_error)`` for each suspect level. ``labels`` are the column's value labels."""
    rows = np.flatnonzero(factor.codes >= 0)
    codes, subject_codes, levels = factor.codes[rows], subjects.codes[rows], factor.levels
    counts = factor.count_levels()
    used_codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    levels_by_key: dict[str, str] = {}
    for code in used_codes:
        key = "".join(normalize_text(levels[code]).split())
        if key in _MISSING_LEVELS or SPREADSHEET_ERROR.fullmatch(key) or _NEGATIVE_CODE.fullmatch(key):
            yield code, "which usually denotes a missing value", True
        elif levels[code] in labels and is_nonresponse_label(levels[code]):
            yield code, "which the file labels as non-response", True
        elif (common_level := levels_by_key.setdefault(key, levels[code])) != levels[code]:
            yield code, f"which differs from {common_level!r} only in letter case or whitespace", True
    if not checks_rare_levels or len(subjects.ids) < _MIN_SUBJECTS_PER_LEVEL * len(used_codes):
        return
    last_subjects = np.zeros(len(levels), np.int64)
    last_subjects[codes] = subject_codes
    is_shared = np.bincount(codes[subject_codes != last_subjects[codes]], minlength=len(levels)) > 0
    for code in (code for code in used_codes if not is_shared[code]):
        if counts[code] == 1 and np.count_nonzero(subject_codes == last_subjects[code]) > 1:
            yield code, "and in no other row", True
        else:
            yield code, "and for no other subject", False
