"""A thread pool whose results are in task order, and whose tasks can be cancelled by Ctrl-C."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

from growthmix.core import native

_QUEUED_TASKS_PER_THREAD = 8


class _TaskCancelled(BaseException):
    """Unwinds a task whose result is no longer needed."""


@contextmanager
def map_in_order[T](task: Callable[[int], T], count: int, threads: int) -> Iterator[Iterator[T]]:
    """Yield an iterator over the results of ``task(0)`` to ``task(count - 1)``.

    On exit from the context, each running task is cancelled in its current or next call into the core.
    """
    if threads == 1:
        yield map(task, range(count))
        return
    cancelled = threading.Event()

    def raise_if_cancelled() -> None:
        if cancelled.is_set():
            raise _TaskCancelled

    pool = ThreadPoolExecutor(
        threads, initializer=native.set_cancellation_callback, initargs=(raise_if_cancelled,)
    )
    try:
        yield _iterate_results(pool, task, count, _QUEUED_TASKS_PER_THREAD * threads)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _iterate_results[T](
    pool: ThreadPoolExecutor, task: Callable[[int], T], count: int, max_queued: int
) -> Iterator[T]:
    queue = deque[Future[T]]()
    for index in range(count):
        unsubmitted = range(index + len(queue), min(count, index + max_queued))
        queue.extend(pool.submit(task, task_index) for task_index in unsubmitted)
        while not queue[0].done():
            wait([queue[0]], timeout=0.1)  # on Windows, Ctrl-C cannot interrupt a wait without a timeout
        yield queue.popleft().result()
