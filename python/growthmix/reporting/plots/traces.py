"""Trace plots of a Bayesian fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from growthmix.reporting.plots.canvas import (
    MUTED_COLOR,
    Canvas,
    check_names,
    get_series_color,
    set_integer_ticks,
    set_title,
)
from growthmix.results.bayes import BayesResult
from growthmix.results.fit import FitResult
from growthmix.support.errors import GrowthMixError

_DEFAULT_PARAMETER_COUNT = 6
_MAX_DRAWS_PER_CHAIN = 1000


def plot_traces(fit: FitResult, canvas: Canvas, *, params: str | Sequence[str] | None = None) -> Any:
    """Plot the chains of each of ``params``, which default to the parameters with the highest R-hat."""
    if not isinstance(fit, BayesResult):
        raise GrowthMixError(f"A fit by {fit.method} has no chains to plot. Refit with method='bayes'.")
    table, parameter_names = fit.params, fit.model.names
    if params is None:
        highest_rhat = (
            table[~fit.model.is_fixed]
            .sort_values("rhat", ascending=False, na_position="first")
            .index[:_DEFAULT_PARAMETER_COUNT]
        )
        params = [name for name in parameter_names if name in highest_rhat]
    names = check_names("params", params, parameter_names)
    chains, length, _ = fit.named_draws.shape
    step = -(-length // _MAX_DRAWS_PER_CHAIN)
    axes = canvas.create_panels(
        len(names), min(len(names), 2), height=1.7 if len(names) > 1 else 3, shared=False
    )
    for ax, name in zip(axes, names, strict=True):
        for chain, draws in enumerate(fit.named_draws[:, ::step, parameter_names.index(name)]):
            color = get_series_color(chain)
            ax.plot(range(0, length, step), draws, color=color, linewidth=0.5, alpha=0.7, rasterized=True)
        set_title(ax, name, fontsize="small")
        if np.isfinite(rhat := table["rhat"][name]):
            ax.set_title(
                f"R-hat {rhat:.3f}, ESS {table['ess'][name]:,.0f}",
                loc="right",
                fontsize="x-small",
                color=MUTED_COLOR,
            )
        ax.margins(x=0)
        set_integer_ticks(ax.xaxis)
    canvas.set_axis_labels("Draw", "")
    thinned = f" One draw in {step} is shown." * (step > 1)
    canvas.add_footnote(f"Each colour is a chain ({chains} in all), after warm-up and relabelling.{thinned}")
    return np.array(axes)
