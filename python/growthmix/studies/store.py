"""A study's store: one SQLite file, to which each replication is added in one transaction.

``docs/studies.md`` describes the format. Only the process that runs the study writes to it.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
import pandas as pd

from growthmix.studies.design import StudyDesign
from growthmix.studies.migration import migrate_design
from growthmix.studies.replication import AttemptResult, is_transient_error
from growthmix.studies.scoring import ESTIMATE_COLUMNS
from growthmix.support.errors import DataError
from growthmix.support.writing import resolve_output_path

FORMAT = 2
_APPLICATION_ID = 0x676D7374  # "gmst"

BOOLEAN_COLUMNS = (
    "converged",
    "counted",
    "admissible",
    "negative_variance",
    "boundary",
    "recovered",
    "true_k",
    "true_var",
)
_FLOAT_COLUMNS = ("accuracy", "entropy", "loglik", "aic", "bic", "abic", "icl", "seconds")
FIT_COLUMNS = (
    {"condition": "TEXT", "replication": "INTEGER", "analysis": "TEXT", "attempt": "INTEGER", "error": "TEXT"}
    | dict.fromkeys(BOOLEAN_COLUMNS, "INTEGER")
    | dict.fromkeys(_FLOAT_COLUMNS, "REAL")
    | {"fitted_classes": "INTEGER", "fitted_var": "TEXT", "n_subjects": "INTEGER", "likelihood_of": "TEXT"}
    | {"seed": "INTEGER", "version": "TEXT", "extras": "TEXT"}
)
_SCHEMA = f"""
    PRAGMA application_id = {_APPLICATION_ID};
    CREATE TABLE study (design TEXT);
    CREATE TABLE fits (
        fit INTEGER PRIMARY KEY, {", ".join(f"{name} {kind}" for name, kind in FIT_COLUMNS.items())},
        UNIQUE (condition, replication, analysis, attempt)
    );
    CREATE TABLE estimates (
        fit INTEGER REFERENCES fits, parameter TEXT, truth REAL, estimate REAL, se REAL, lower REAL,
        upper REAL, testable INTEGER
    )
"""
_INSERT_FIT = (
    f"INSERT OR IGNORE INTO fits ({', '.join(FIT_COLUMNS)}) VALUES ({', '.join('?' * len(FIT_COLUMNS))})"
)
_INSERT_ESTIMATE = f"INSERT INTO estimates VALUES (?{', ?' * len(ESTIMATE_COLUMNS)})"
_SELECT_COMPLETED = (
    "SELECT condition, replication, analysis FROM fits GROUP BY 1, 2, 3 HAVING NOT max(is_transient(error))"
)
_SELECT_ESTIMATES = f"SELECT {', '.join(ESTIMATE_COLUMNS)} FROM estimates WHERE fit = ?"
_FROM_ATTEMPTS = "FROM fits WHERE (condition, replication, analysis) = (?, ?, ?)"


class Store:
    """An open store. ``design`` holds the study's seed and factors, and the fingerprints of its parts."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        connection.create_function("is_transient", 1, is_transient_error, deterministic=True)
        application_id, self._format = (
            connection.execute(f"PRAGMA {p}").fetchone()[0] for p in ("application_id", "user_version")
        )
        if application_id != _APPLICATION_ID:
            raise DataError(f"{name!r} is not the store of a study. Choose another file.")
        if self._format > FORMAT:
            raise DataError(
                f"{name!r} has format {self._format}, from a later growthmix. Upgrade to open it."
            )
        text = connection.execute("SELECT design FROM study").fetchone()[0]
        self.design = (
            msgspec.json.decode(text, type=StudyDesign) if self._format > 1 else migrate_design(text)
        )

    def get_completed_analyses(self) -> dict[tuple[str, int], set[str]]:
        """Return the analyses without a transient error, by condition key and replication number."""
        completed = defaultdict[tuple[str, int], set[str]](set)
        for condition, replication, analysis in self._connection.execute(_SELECT_COMPLETED):
            completed[condition, replication].add(analysis)
        return completed

    def get_records(self, condition: str, replication: int, analysis: str) -> list[AttemptResult]:
        """Return the stored attempts of one analysis in one replication."""
        records, query = [], f"SELECT fit, {', '.join(FIT_COLUMNS)} {_FROM_ATTEMPTS} ORDER BY attempt"
        for fit_id, *values in self._connection.execute(query, (condition, replication, analysis)):
            fit = dict(zip(FIT_COLUMNS, values, strict=True))
            estimates = self._connection.execute(_SELECT_ESTIMATES, [fit_id]).fetchall()
            records.append(AttemptResult(fit | {"extras": json.loads(fit["extras"] or "{}")}, estimates))
        return records

    def add_records(self, records: list[AttemptResult]) -> None:
        """Insert one replication's fits. They replace stored fits only of analyses with a transient error."""
        execute = self._connection.execute
        with self._connection:
            execute("BEGIN IMMEDIATE")
            for key in {(fit["condition"], fit["replication"], fit["analysis"]) for fit, _ in records}:
                if execute(f"SELECT 1 {_FROM_ATTEMPTS} AND is_transient(error)", key).fetchone():
                    execute(f"DELETE FROM estimates WHERE fit IN (SELECT fit {_FROM_ATTEMPTS})", key)
                    execute(f"DELETE {_FROM_ATTEMPTS}", key)
            for fit, estimates in records:
                row = fit | {"extras": json.dumps(fit["extras"]) if fit.get("extras") else None}
                cursor = execute(_INSERT_FIT, [row.get(name) for name in FIT_COLUMNS])
                if cursor.rowcount:
                    self._connection.executemany(
                        _INSERT_ESTIMATE, [(cursor.lastrowid, *e) for e in estimates]
                    )

    def read_tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the tables ``fits`` and ``estimates``, read in one transaction."""
        fit_dtypes = dict.fromkeys([*BOOLEAN_COLUMNS, *_FLOAT_COLUMNS], "float64")
        dtypes = dict.fromkeys(ESTIMATE_COLUMNS[1:-1], "float64") | {"fit": "int64", "testable": "bool"}
        with self._connection:
            self._connection.execute("BEGIN")
            fits = pd.read_sql("SELECT * FROM fits", self._connection, dtype=fit_dtypes)
            return fits, pd.read_sql("SELECT * FROM estimates", self._connection, dtype=dtypes)

    def migrate(self, design: StudyDesign) -> None:
        """Convert a store of an older format, whose results have been verified to belong to ``design``."""
        if self._format < FORMAT:
            with self._connection:
                self._connection.execute("DELETE FROM study")
                _write_design(self._connection, design)


@contextmanager
def open_for_reading(path: str | os.PathLike[str]) -> Generator[Store]:
    """Open an existing store without modifying it."""
    file = Path(path).expanduser().resolve()
    if not file.is_file():
        raise DataError(f"There is no file {os.fspath(path)!r}. Give the store that a study wrote.")
    with _connect_database(f"{file.as_uri()}?mode=ro", os.fspath(path)) as connection:
        yield Store(connection, os.fspath(path))


@contextmanager
def open_for_writing(
    path: str | os.PathLike[str] | None, design: StudyDesign, find_difference: Callable[[Store], str | None]
) -> Generator[Store]:
    """Open or create the store of ``design``, in memory if ``path`` is None.

    The store is refused, and left unmodified, if ``find_difference`` returns a description.
    """
    name, uri = (
        ("", "file::memory:") if path is None else (os.fspath(path), resolve_output_path(path).as_uri())
    )
    with _connect_database(uri, name) as connection:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
                _write_design(connection, design)
        store = Store(connection, name)
        if difference := find_difference(store):
            raise DataError(
                f"{name!r} holds a study of another design: {difference}. Choose another store, or restore "
                "the design. Only the number of replications may change."
            )
        store.migrate(design)
        # A write-ahead log commits without waiting for the disk, and no crash can corrupt it.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        try:
            yield store
        finally:
            with suppress(sqlite3.OperationalError):  # a reader is connected, and merges the log on closing
                connection.execute("PRAGMA journal_mode = DELETE")


def _write_design(connection: sqlite3.Connection, design: StudyDesign) -> None:
    """Write all that distinguishes the current format from format 1, within the caller's transaction."""
    connection.execute("INSERT INTO study VALUES (?)", [msgspec.json.encode(design).decode()])
    connection.execute("CREATE INDEX IF NOT EXISTS estimates_by_fit ON estimates (fit)")
    connection.execute(f"PRAGMA user_version = {FORMAT}")


@contextmanager
def _connect_database(uri: str, name: str) -> Generator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=60)) as connection:
            yield connection
    except (sqlite3.Error, pd.errors.DatabaseError, msgspec.DecodeError) as error:
        raise DataError(
            f"Cannot use {name!r} as the store of a study: {error}. Check the file and its disk, or choose "
            "another."
        ) from error
