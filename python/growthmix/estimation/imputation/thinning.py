"""Thinning of a Markov chain to nearly independent draws."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from growthmix.support.arrays import Floats

_MIN_STEPS = 60  # for estimating the autocorrelation
_MAX_DOUBLINGS = 4


def thin_chain[T](
    steps: Iterator[tuple[T, Floats]], count: int, burn_in: int, spacing: int
) -> tuple[list[T], bool]:
    """``count`` thinned draws, and whether the chain mixed.

    Each step yields a draw and monitored parameters. While any of these is autocorrelated at lag ``spacing``,
    the steps so far count as burn-in and ``spacing`` is doubled.
    """
    for _ in islice(steps, burn_in):
        pass
    for _ in range(_MAX_DOUBLINGS + 1):
        draws, trace = [], []
        for step, (draw, monitored) in enumerate(
            islice(steps, max(count * spacing, 20 * spacing, _MIN_STEPS)), 1
        ):
            trace.append(monitored)
            if step % spacing == 0:
                draws.append(draw)
        if _compute_max_autocorrelation(np.array(trace), spacing) < 0.1 + 3 / np.sqrt(len(trace)):
            return draws[-count:], True
        spacing *= 2
    return draws[-count:], False


def _compute_max_autocorrelation(trace: Floats, lag: int) -> float:
    """The maximum autocorrelation at ``lag`` over the non-constant columns."""
    varying = trace[:, trace.std(axis=0) > 1e-9]
    centred = varying - varying.mean(axis=0)
    return float(((centred[lag:] * centred[:-lag]).sum(axis=0) / (centred**2).sum(axis=0)).max(initial=0))
