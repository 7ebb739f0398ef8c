"""One replication: a simulated data set and every analysis of it. This is the task that a worker runs."""

import builtins
import time
import warnings
from collections.abc import Callable, Iterator, Set
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import cloudpickle
import pandas as pd

from growthmix.studies import scoring
from growthmix.studies.analyses import Procedure
from growthmix.studies.conditions import Condition
from growthmix.studies.identity import derive_seed, format_condition_key
from growthmix.support.errors import GrowthMixWarning
from growthmix.support.version import __version__

MAX_ATTEMPTS = 100  # per replication of an analysis with replace=True

# Errors of the environment, independent of the data. Resuming a study retries them.
_TRANSIENT_TYPES = (MemoryError, OSError, BrokenExecutor)
_TRANSIENT_NAMES = {"BrokenExecutor", "BrokenProcessPool", "TerminatedWorkerError"} | {
    name
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, _TRANSIENT_TYPES)
}


class AttemptResult(NamedTuple):
    """One fit: its row in the table of fits, and its rows in the table of estimates."""

    fit: dict[str, Any]
    estimates: list[scoring.Estimate]


@dataclass(frozen=True, eq=False)
class StudyCell:
    """A condition with its procedures, and the study's contrasts and seed."""

    condition: Condition
    procedures: dict[str, Procedure]
    contrasts: dict[str, str]
    seed: int

    @cached_property
    def key(self) -> str:
        return format_condition_key(self.condition.labels)

    def select_analyses(self, names: Set[str]) -> StudyCell:
        """Return the cell with only the analyses in ``names``."""
        procedures = {name: procedure for name, procedure in self.procedures.items() if name in names}
        return self if procedures == self.procedures else replace(self, procedures=procedures)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker deserializes each cell once, and so reuses its population's cached values."""
        return _deserialize_cell, (self._serialized,)

    @cached_property
    def _serialized(self) -> bytes:
        return bytes(cloudpickle.dumps((self.condition, self.procedures, self.contrasts, self.seed)))

    def run_replication(self, replication: int) -> list[AttemptResult]:
        """Return a record for each attempt of each analysis."""
        draw_sample, replication_key = (
            lru_cache(4)(self.condition.draw_sample),
            {"condition": self.key, "replication": replication},
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GrowthMixWarning)
            return [
                record
                for name in self.procedures
                for record in self._run_attempts(name, replication_key, draw_sample)
            ]

    def _run_attempts(
        self, name: str, replication_key: dict[str, Any], draw_sample: Callable[[int, bool], pd.DataFrame]
    ) -> Iterator[AttemptResult]:
        procedure = self.procedures[name]
        for attempt in range(1, 1 + (MAX_ATTEMPTS if procedure.rules.replace else 1)):
            seed = derive_seed(self.seed, *replication_key.values(), attempt)
            row = replication_key | {
                "analysis": name,
                "attempt": attempt,
                "seed": seed,
                "version": __version__,
                "converged": False,
                "counted": False,
            }
            try:
                results, estimates = self._analyze_sample(
                    procedure, draw_sample(seed, procedure.rules.complete), seed + 1
                )
            except Exception as error:  # recorded, so that the other fits continue
                results, estimates = {"error": _format_error(error)}, []
            yield AttemptResult(row | results, estimates)
            if results.get("counted") or is_transient_error(results.get("error")):
                return

    def _analyze_sample(self, procedure: Procedure, data: pd.DataFrame, seed: int) -> AttemptResult:
        population, start_time = self.condition.population, time.perf_counter()
        fit, extras = procedure.fit_sample(data, seed)
        row = {"seconds": time.perf_counter() - start_time, "extras": extras}
        true_classes = scoring.get_true_classes(fit, data, population)
        if procedure.rules.align:
            fit = scoring.align_classes(fit, true_classes, population.n_classes)
        row |= scoring.describe_fit(fit, true_classes, population) | {
            "counted": procedure.rules.is_accepted(fit)
        }
        return AttemptResult(row, scoring.describe_parameters(fit, population, self.contrasts))


def is_transient_error(error_text: str | None) -> bool:
    """Whether the ``error`` column of a fit starts with the name of a transient error type."""
    return (error_text or "").partition(":")[0] in _TRANSIENT_NAMES


def _format_error(error: Exception) -> str:
    """Return "Type: message", prefixed by the transient type that the error or a cause derives from."""
    text, chain = f"{type(error).__name__}: {error}", list[BaseException]([error])
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    bases = [base for base in _TRANSIENT_TYPES if any(isinstance(link, base) for link in chain)]
    return f"{bases[0].__name__}: {text}" if bases and not is_transient_error(text) else text


@lru_cache(maxsize=256)
def _deserialize_cell(serialized: bytes) -> StudyCell:
    return StudyCell(*cloudpickle.loads(serialized))
