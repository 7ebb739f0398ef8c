"""The design in a store of format 1, which release 0.2.0 wrote, and its conversion to format 2."""

from typing import Any

import msgspec

from growthmix.studies.design import FORMAT_1_SOURCE, StudyDesign
from growthmix.studies.identity import Fingerprint


class StudyDesignV1(msgspec.Struct):
    """As `StudyDesign`, with one hash in place of each fingerprint."""

    seed: int
    factors: dict[str, list[Any]]
    contrasts: dict[str, str]
    data: dict[str, str]
    analyses: dict[str, str]


def migrate_design(text: str) -> StudyDesign:
    """Decode, validate and convert the JSON ``text`` of a format 1 design."""
    saved = msgspec.json.decode(text, type=StudyDesignV1)
    data, analyses = (
        {key: Fingerprint(value, FORMAT_1_SOURCE) for key, value in hashes.items()}
        for hashes in (saved.data, saved.analyses)
    )
    return StudyDesign(saved.seed, saved.factors, saved.contrasts, data, analyses)
