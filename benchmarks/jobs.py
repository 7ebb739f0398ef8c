"""The definition of a speed benchmark. Each ``speed_*.py`` lists its ``JOBS``, and ``speed.py`` runs them."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd


@dataclass(frozen=True)
class Job:
    """One call to time against a peer program.

    ``run`` returns a log-likelihood to compare with the peer's, an effective sample size if the peer is a
    sampler, or None. ``peer`` is a key of ``peers.PEERS``. With one thread the time is CPU time, and with
    more it is elapsed time. The median of ``repeats`` runs is reported; ``run`` receives the run's number.
    """

    name: str
    run: Callable[[int], float | None]
    peer: str
    threads: int = 1
    repeats: int = 5


def get_reference_directory() -> Path:
    if "GROWTHMIX_REFERENCE" not in os.environ:
        raise SystemExit("Set GROWTHMIX_REFERENCE to the directory of reference results.")
    return Path(os.environ["GROWTHMIX_REFERENCE"])


@cache
def read_reference_data(name: str) -> pd.DataFrame:
    return pd.read_csv(get_reference_directory() / "data" / f"{name}.csv")
