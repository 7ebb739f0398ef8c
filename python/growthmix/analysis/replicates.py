"""Runs replicates in parallel, each with an independent random stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from growthmix.core.pool import map_in_order
from growthmix.core.running import create_progress_bar, resolve_seed, resolve_thread_count
from growthmix.formula import Options
from growthmix.results.fit import FitResult


@dataclass(frozen=True)
class ReplicateRunner:
    """The seed, threads and progress bar of a resampling method."""

    seed: int
    threads: int
    progress: bool | None

    @classmethod
    def from_fit(cls, fit: FitResult, seed: int | None, threads: int | None, progress: bool | None) -> Self:
        """Validate the given settings, and take the others from the fit's options."""
        requested = Options(seed=seed, threads=threads, progress=progress)
        options = replace(fit.model.spec.options, **requested.get_specified())
        return cls(resolve_seed(options.seed), resolve_thread_count(options.threads), options.progress)

    def run[T](
        self,
        task: Callable[[np.random.Generator], T],
        count: int,
        should_stop: Callable[[list[T]], bool] = lambda results: False,
    ) -> list[T]:
        """The results of ``task(rng)``, in order, until there are ``count`` or ``should_stop`` is true."""

        def run_replicate(index: int) -> T:
            return task(np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(index,))))

        results: list[T] = []
        with (
            create_progress_bar(self.progress, "draw") as progress,
            map_in_order(run_replicate, count, self.threads) as finished,
        ):
            for result in finished:
                results.append(result)
                if progress:
                    progress(len(results), count)
                if should_stop(results):
                    break
        return results
