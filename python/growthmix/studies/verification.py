"""Verification of analyses that fingerprints cannot identify: stored replications must be reproduced."""

from collections.abc import Sequence, Set
from contextlib import closing
from typing import Any

import numpy as np

from growthmix.studies.execution import execute_tasks
from growthmix.studies.replication import AttemptResult, StudyCell, is_transient_error
from growthmix.studies.store import Store
from growthmix.support.errors import FitError

_MIN_REPLICATIONS = 20  # repeated in total, in equal numbers per condition
_SE_TOLERANCE = 1e-3  # of estimates and standard errors, as a fraction of the standard error
_RELATIVE_TOLERANCE = 1e-5
_MIN_SCALE = 1e-6  # of an estimate that has no standard error
_EXACT_COLUMNS = ("attempt", "counted", "fitted_classes", "fitted_var", "n_subjects")


def find_irreproducible_analysis(
    cells: Sequence[StudyCell], names: Set[str], store: Store, jobs: int | None
) -> str | None:
    """Repeat the first stored replications of the analyses in ``names``, and describe the first mismatch."""
    by_key, per_condition = {cell.key: cell for cell in cells}, -(-_MIN_REPLICATIONS // len(cells))
    tasks, counts = [], dict.fromkeys(((key, name) for key in by_key for name in names), 0)
    for (key, number), completed in sorted(store.get_completed_analyses().items()):
        for name in sorted(names & completed):
            counts[key, name] += 1
            if counts[key, name] <= per_condition:
                tasks.append((by_key[key].select_analyses({name}), number))
    with closing(execute_tasks(tasks, jobs)) as results:
        for records in results if tasks else ():
            key, number, name = (
                records[0].fit[column] for column in ("condition", "replication", "analysis")
            )
            if is_transient_error(error := records[-1].fit.get("error")):
                raise FitError(f"Checking the stored analysis {name!r} failed with {error}. Run it again.")
            stored = store.get_records(key, number, name)
            # Extras that vary between two runs on the same data, such as timings, are not compared.
            if not _are_records_equal(stored, records, records):
                (repeated,) = execute_tasks([(by_key[key].select_analyses({name}), number)], jobs)
                if not _are_records_equal(stored, records, repeated):
                    return (
                        f"the analysis {name!r} has changed, as it does not reproduce its stored replication "
                        f"{number} where the factors are {key}"
                    )
    return None


def _are_records_equal(
    stored: list[AttemptResult], actual: list[AttemptResult], repeated: list[AttemptResult]
) -> bool:
    return len(stored) == len(actual) == len(repeated) and all(
        _are_fits_equal(old.fit, new.fit, repetition.fit) and _are_estimates_equal(old, new)
        for old, new, repetition in zip(stored, actual, repeated, strict=True)
    )


def _are_fits_equal(stored: dict[str, Any], actual: dict[str, Any], repeated: dict[str, Any]) -> bool:
    """Errors are compared by type, since messages change between versions."""
    extras = [fit.get("extras") or {} for fit in (stored, actual, repeated)]
    stable = [name for name, value in extras[1].items() if value == extras[2].get(name)]
    exact, approximate = [], []
    for fit, values in zip((stored, actual), extras, strict=False):
        error_type = str(fit.get("error")).partition(":")[0]
        exact.append([error_type, sorted(values), *map(fit.get, _EXACT_COLUMNS)])
        approximate.append(np.array([fit.get("loglik"), *map(values.get, stable)], dtype=np.float64))
    return exact[0] == exact[1] and np.allclose(
        approximate[0], approximate[1], _RELATIVE_TOLERANCE, equal_nan=True
    )


def _are_estimates_equal(stored: AttemptResult, actual: AttemptResult) -> bool:
    """Compare truths, estimates and standard errors. On a boundary the last differ between versions."""
    old, new = ({row[0]: row[1:4] for row in record.estimates} for record in (stored, actual))
    if old.keys() != new.keys():
        return False
    expected, observed = (np.array([rows[n] for n in old], np.float64).reshape(-1, 3) for rows in (old, new))
    scale = np.where(expected[:, 2:] > 0, expected[:, 2:], np.abs(expected[:, 1:2]) + _MIN_SCALE)
    is_close = np.isclose(observed, expected, _RELATIVE_TOLERANCE, _SE_TOLERANCE * scale, equal_nan=True)
    return bool(is_close[:, : 2 if stored.fit["boundary"] else 3].all())
