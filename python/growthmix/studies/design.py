"""The schema of a stored design, and its comparison with the requested one."""

from collections.abc import Mapping
from typing import Any

import msgspec

from growthmix.studies.identity import NO_USER_CODE, Fingerprint
from growthmix.support.text import format_list

FORMAT_1_SOURCE = "format 1"  # a `Fingerprint.source` whose ``values`` also cover bytecode, if there is any


class StudyDesign(msgspec.Struct, frozen=True):
    """The JSON document in a store's table ``study``.

    ``data`` is keyed by condition key and ``analyses`` by name.
    """

    seed: int
    factors: dict[str, list[Any]]
    contrasts: dict[str, str]
    data: dict[str, Fingerprint]
    analyses: dict[str, Fingerprint]


def describe_difference(stored: StudyDesign, requested: StudyDesign) -> str | None:
    """Describe the first difference that the designs' fields and fingerprints prove, or return None."""
    if stored.seed != requested.seed:
        return f"its seed is {stored.seed}, not {requested.seed}"
    if stored.data.keys() != requested.data.keys():
        return f"its conditions are {stored.factors}"
    if changed := _select_keys(stored.data, requested.data, is_equal=False):
        return f"its simulated data differ where the factors are {changed[0]}"
    if stored.analyses.keys() != requested.analyses.keys():
        return f"its analyses are {format_list(stored.analyses)}"
    if changed := _select_keys(stored.analyses, requested.analyses, is_equal=False):
        return (
            f"the analysis {format_list(changed)} has changed, in its options, its code or a variable that "
            "it reads"
        )
    return f"its contrasts are {stored.contrasts}" if stored.contrasts != requested.contrasts else None


def find_unverified_analyses(stored: StudyDesign, requested: StudyDesign) -> set[str]:
    """Return the analyses whose fingerprints, or those of their data, cannot be compared."""
    if _select_keys(stored.data, requested.data, is_equal=None):
        return set(requested.analyses)
    return set(_select_keys(stored.analyses, requested.analyses, is_equal=None))


def _select_keys(
    stored: Mapping[str, Fingerprint], requested: Mapping[str, Fingerprint], is_equal: bool | None
) -> list[str]:
    return [key for key in requested if _compare_fingerprints(stored[key], requested[key]) is is_equal]


def _compare_fingerprints(stored: Fingerprint, requested: Fingerprint) -> bool | None:
    """Return whether both identify the same thing, or None if the fingerprints cannot decide that."""
    if stored.source == FORMAT_1_SOURCE:
        return stored.values == requested.values if requested.source == NO_USER_CODE else None
    if stored.values != requested.values:
        return False
    return None if None in (stored.source, requested.source) else stored.source == requested.source
