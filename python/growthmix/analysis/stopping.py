"""The stopping rules of a Monte Carlo test, and the p-value under each."""

import math
from dataclasses import dataclass
from typing import Self

from growthmix.support import limits
from growthmix.support.arguments import check_integer
from growthmix.support.errors import GrowthMixError

FULL_DRAW_COUNT = 999
_SEQUENTIAL_DRAW_COUNT = 199
_SEQUENTIAL_EXCEEDANCE_COUNT = 10
_EARLY_STOP_RISK = 1e-3  # probability that early stopping changes the decision of infinitely many draws


@dataclass(frozen=True)
class StoppingRule:
    """Stops at ``max_draws``, at ``max_exceedances``, or once the decision at ``level`` is determined.

    The default is Besag and Clifford's (1991) sequential test, whose p-value is valid at every level.
    """

    max_draws: int = _SEQUENTIAL_DRAW_COUNT
    max_exceedances: int | None = _SEQUENTIAL_EXCEEDANCE_COUNT
    level: float | None = None

    @classmethod
    def from_arguments(cls, draws: int | None, early_stop: bool | float | None) -> Self:
        """The default rule if both arguments are None."""
        if draws is None and early_stop is None:
            return cls()
        max_draws = FULL_DRAW_COUNT if draws is None else check_integer("draws", draws, 1, limits.RESAMPLES)
        return cls(max_draws, None, _resolve_level(early_stop))

    def should_stop(self, exceedances: int, draws: int) -> bool:
        """With ``level``: whether rejection is impossible, or Robbins's confidence sequence excludes it."""
        if self.level is None:
            return exceedances == self.max_exceedances
        if (exceedances + 1) / (self.max_draws + 1) > self.level:
            return True
        others = draws - exceedances
        log_coefficient = math.lgamma(draws + 2) - math.lgamma(exceedances + 1) - math.lgamma(others + 1)
        log_likelihood = exceedances * math.log(self.level) + others * math.log1p(-self.level)
        return log_coefficient + log_likelihood <= math.log(_EARLY_STOP_RISK)

    def compute_p_value(self, exceedances: int, draws: int) -> float:
        return exceedances / draws if exceedances == self.max_exceedances else (exceedances + 1) / (draws + 1)


def _resolve_level(early_stop: bool | float | None) -> float | None:
    if early_stop is None or isinstance(early_stop, bool):
        return 0.05 if early_stop else None
    if not isinstance(early_stop, float) or not 0 < early_stop < 1:
        raise GrowthMixError(
            f"early_stop must be True, or the test's level such as 0.05, not {early_stop!r}."
        )
    return early_stop
