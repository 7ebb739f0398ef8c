# Stores the results of R's survey package on panel.csv in survey_figures.json.
# Run it in this directory: Rscript survey_figures.R
suppressMessages(library(survey))
panel <- transform(read.csv("panel.csv"), stratum = site %% 5, psu = site %/% 5, region = site %% 12, zone = site %% 3)

summarize <- function(design, formula, design_df) {
  model <- svyglm(formula, design)
  list(estimate = unname(coef(model)), se = unname(SE(model)), df = design_df)
}
analyse <- function(design, df = degf(design)) list(
  incomplete = summarize(design, y ~ time + x, df), complete = summarize(design, complete ~ time, df))
declare <- function(ids, strata = NULL) svydesign(ids, strata = strata, weights = ~weight, data = panel, nest = TRUE)

figures <- list(
  version = as.character(packageVersion("survey")),
  strata = analyse(declare(~id, ~stratum)),
  strata_clusters = analyse(declare(~psu, ~stratum)),
  subpopulation = analyse(subset(declare(~id), x > 0)),
  subpopulation_strata = analyse(subset(declare(~id, ~stratum), x > 0)),
  subpopulation_clusters = analyse(subset(declare(~psu, ~stratum), x > -0.5 & site > 4)),
  few_clusters = analyse(declare(~region, ~zone)),
  jackknife = analyse(as.svrepdesign(declare(~region), type = "JK1", mse = TRUE)),
  jackknife_strata = analyse(as.svrepdesign(declare(~region, ~zone), type = "JKn", mse = TRUE)),
  jackknife_subpopulation = analyse(subset(as.svrepdesign(declare(~region, ~zone), type = "JKn", mse = TRUE), region > 1),
                                    # degf of replicate weights is their rank, which ignores the strata here
                                    degf(subset(declare(~region, ~zone), region > 1))))
writeLines(jsonlite::toJSON(figures, auto_unbox = TRUE, digits = 10), "survey_figures.json")
