"""Execution of replications: in this process, on local worker processes, or on a Dask cluster."""

import importlib
import logging
import pickle
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

lazy import joblib
lazy from distributed import as_completed
lazy from joblib.externals.loky.process_executor import TerminatedWorkerError

from growthmix.studies.replication import AttemptResult, StudyCell
from growthmix.support.errors import FitError, GrowthMixError
from growthmix.support.version import __version__

Task = tuple[StudyCell, int]  # a cell and a replication number

_MIN_PENDING_TASKS = 100  # lets an adaptive cluster scale up from zero workers
_PENDING_TASKS_PER_THREAD = 4
_RESUME_HINT = "With a store, run the study again to resume it"


def execute_tasks(tasks: Iterable[Task], jobs: int | None) -> Generator[list[AttemptResult]]:
    """Yield the records of each task in order of completion, using joblib's active backend."""
    backend, default_jobs = joblib.parallel.get_active_backend()
    try:
        # joblib's Dask backend never reports a failed task, so only its client and options are used.
        if hasattr(backend, "client"):
            yield from _execute_on_cluster(tasks, backend.client, backend.submit_kwargs)
        else:
            yield from _execute_locally(tasks, jobs or default_jobs or -1)
    except pickle.PicklingError as error:
        raise GrowthMixError(
            "A function of the study references an object that cannot be sent to a worker, such as an open "
            "file or a connection. Open it within the function, or use jobs=1 without a cluster."
        ) from error


def _execute_locally(tasks: Iterable[Task], jobs: int) -> Generator[list[AttemptResult]]:
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", max_nbytes=None)
    try:
        yield from parallel(joblib.delayed(cell.run_replication)(number) for cell, number in tasks)
    except TerminatedWorkerError as error:
        raise FitError(
            f"A worker was killed, possibly for lack of memory. {_RESUME_HINT}; fewer jobs need less memory."
        ) from error


def _execute_on_cluster(
    tasks: Iterable[Task], client: Any, submit_options: Mapping[str, Any]
) -> Generator[list[AttemptResult]]:
    """Keep a bounded number of tasks submitted. Pending tasks wait for workers without a timeout."""
    run_task, options = _create_worker_function(), {**submit_options, "pure": False}
    payloads = (_serialize_task(task) for task in tasks)
    pending = set[Any]()
    completed: Any = as_completed(loop=client.loop)  # type: ignore[no-untyped-call]
    try:
        _check_connected_workers(client, run_task)
        while True:
            limit = max(_MIN_PENDING_TASKS, _PENDING_TASKS_PER_THREAD * sum(client.nthreads().values()))
            for payload in islice(payloads, max(limit - len(pending), 0)):
                pending.add(future := client.submit(run_task, payload, **options))
                completed.add(future)
            if not pending:
                return
            for future in sorted(completed.next_batch(), key=lambda done: done.status != "finished"):
                pending.remove(future)
                yield _get_records(future)
    except (OSError, CancelledError) as error:
        raise FitError(f"The connection to the Dask cluster failed ({error!r}). {_RESUME_HINT}.") from error
    finally:
        for future in pending:
            future.release()


def _create_worker_function() -> Callable[[bytes | None], tuple[str, Any]]:
    """Return a function that reports a worker's version, and runs a task if that version is the client's.

    A closure is pickled by value, so it runs on workers that have another growthmix or none.
    """
    client_version = __version__

    def run_task(payload: bytes | None) -> tuple[str, Any]:
        version = importlib.import_module("growthmix").__version__
        if payload is None or version != client_version:
            return version, None
        cell, number = pickle.loads(payload)
        return version, cell.run_replication(number)

    return run_task


def _serialize_task(task: Task) -> bytes:
    try:
        return pickle.dumps(task)
    except TypeError as error:
        raise pickle.PicklingError(str(error)) from error


def _check_connected_workers(client: Any, run_task: Callable[[bytes | None], tuple[str, Any]]) -> None:
    for version, _ in client.run(run_task, None, on_error="ignore").values():
        _check_worker_version(version)
    if not client.nthreads():
        logging.getLogger("growthmix").warning("The study is waiting for a Dask worker to connect.")


def _check_worker_version(version: str) -> None:
    if version != __version__:
        raise GrowthMixError(
            f"A Dask worker has growthmix {version}, but this process has {__version__}. Install the same "
            f"version on every machine and restart the workers. {_RESUME_HINT}."
        )


def _get_records(future: Any) -> list[AttemptResult]:
    try:
        version, records = future.result()
    except Exception as error:
        raise FitError(
            f"A Dask task failed with {type(error).__name__}: {error}\nCheck the workers' logs and memory "
            f"limit, and that they have growthmix {__version__} and the study's own modules. {_RESUME_HINT}."
        ) from error
    _check_worker_version(version)
    return list(records)
