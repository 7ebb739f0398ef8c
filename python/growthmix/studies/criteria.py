"""The model that each information criterion selects among the fits to one data set."""

import pandas as pd

from growthmix.studies.measures import REPLICATION_KEY, CellRows, average_cells, create_mean_measure
from growthmix.support.errors import GrowthMixError
from growthmix.support.text import format_list

_IS_MAXIMIZED = {"aic": False, "bic": False, "abic": False, "icl": False, "entropy": True}


def compute_selection_rates(fits: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return how often each criterion selects the true model, and each analysis."""
    if (
        fits.empty
        or fits["loglik"].isna().any()
        or (fits.groupby(REPLICATION_KEY)["likelihood_of"].nunique() > 1).any()
    ):
        raise GrowthMixError(
            "Criteria compare maximum likelihood fits to the same data, but the analyses "
            f"{format_list(fits['analysis'].unique()) or 'named'} are not all such fits. Name some in among=."
        )
    selected = pd.concat([_select_best_fits(fits, criterion) for criterion in _IS_MAXIMIZED])
    selected["criterion"] = pd.Categorical(selected["criterion"], list(_IS_MAXIMIZED))
    indicators = {
        f"picks {name}": selected["analysis"] == name for name in fits["analysis"].unique().sort_values()
    }
    rates = {name: create_mean_measure(name) for name in ("true_k", "true_var", *indicators)}
    cells = CellRows(selected.assign(**indicators), ["condition", "criterion"])
    return average_cells(cells, [*by, "criterion"], rates, "replications")


def _select_best_fits(fits: pd.DataFrame, criterion: str) -> pd.DataFrame:
    ranked = fits.dropna(subset=criterion).sort_values(
        criterion, ascending=not _IS_MAXIMIZED[criterion], kind="stable"
    )
    return ranked.drop_duplicates(REPLICATION_KEY).assign(criterion=criterion)
