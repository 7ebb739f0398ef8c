"""Warnings in a saved fit. Each field keeps its type, so a loaded fit can omit or renumber it."""

from collections.abc import Iterable

from growthmix.storage.arrays import require_valid
from growthmix.storage.schema import DiagnosticRecord, FieldType, MessageFieldRecord, Severity
from growthmix.support import errors
from growthmix.support.diagnostics import ClassNumber, MessageField, MessagePart, ParameterName, SubjectDetail

_WARNING_TYPES: dict[Severity, type[errors.GrowthMixWarning]] = {
    "data": errors.DataWarning,
    "convergence": errors.ConvergenceWarning,
    "boundary": errors.BoundaryWarning,
    "solution": errors.SolutionWarning,
    "other": errors.GrowthMixWarning,
}
_FIELD_TYPES: dict[FieldType, type[str | ClassNumber]] = {
    "subject": SubjectDetail,
    "parameter": ParameterName,
    "class": ClassNumber,
    "text": str,  # last, since the other text types derive from it
}


def encode_diagnostics(warnings: Iterable[errors.GrowthMixWarning]) -> list[DiagnosticRecord]:
    return [
        DiagnosticRecord(
            code=warning.code,
            severity=next(name for name, cls in _WARNING_TYPES.items() if isinstance(warning, cls)),
            parts=[_encode_part(part) for part in warning.parts],
        )
        for warning in warnings
    ]


def _encode_part(part: MessagePart) -> str | MessageFieldRecord:
    if isinstance(part, str):
        return str(part)
    field_type = next(name for name, cls in _FIELD_TYPES.items() if isinstance(part.value, cls))
    return MessageFieldRecord(part.name, field_type, str(part.value))


def decode_diagnostics(records: list[DiagnosticRecord], path: str) -> tuple[errors.GrowthMixWarning, ...]:
    return tuple(
        _WARNING_TYPES[record.severity]([_decode_part(part, path) for part in record.parts], record.code)
        for record in records
    )


def _decode_part(part: str | MessageFieldRecord, path: str) -> MessagePart:
    if isinstance(part, str):
        return part
    if part.type == "class":
        require_valid(part.value.isdecimal() and len(part.value) < 10, path, "has an invalid class number")
    return MessageField(part.name, _FIELD_TYPES[part.type](part.value))
