# Simulates panel.csv and stores what lme4, nlme and lavaan make of it in figures.json.
# Run it in this folder: Rscript figures.R
suppressMessages({library(lme4); library(nlme); library(lavaan)})
set.seed(1)
n <- 200
subject <- data.frame(id = 1:n, group = sample(1:2, n, TRUE, c(.6, .4)), x = round(rnorm(n), 2),
                      weight = sample(1:3, n, TRUE), site = sample(1:40, n, TRUE))
site <- rnorm(40, sd = .6)
full <- do.call(rbind, lapply(1:n, function(i) {
  s <- subject[i, ]; time <- 0:4; w <- round(rnorm(5), 2)
  noise <- t(chol(.35^abs(outer(time, time, "-")))) %*% rnorm(5) * (.7 + .06 * time) * sqrt(rchisq(1, 8) / 8)
  y <- c(1, 3.5)[s$group] + site[s$site] + rnorm(1) + .4 * s$x + .3 * w + .04 * time^2 +
    (c(.3, -.2)[s$group] + rnorm(1, sd = .25 * s$group)) * time + noise
  data.frame(s, time, age = round(time + runif(5, -.4, .4), 2), w, y = round(y, 3),
             gap = runif(5) < .06 * time, row.names = NULL)
}))
full$complete <- full$y
full$y[full$gap] <- NA
full$gap <- NULL
write.csv(full, "panel.csv", row.names = FALSE, na = "")
d <- transform(na.omit(full), index = time + 1, occasion = factor(time))

fixed <- function(beta, v) setNames(Map(c, beta, sqrt(diag(as.matrix(v)))), sub("(Intercept)", "Intercept", names(beta), fixed = TRUE))
random <- function(psi, slope = "time") {
  if (nrow(psi) == 1) return(list("var(Intercept)" = psi[1, 1]))
  setNames(as.list(psi[c(1, 2, 4)]), sprintf(c("var(Intercept)%.0s", "cov(Intercept,%s)", "var(%s)"), slope))
}
result <- function(m, ...) list(loglik = c(logLik(m)), n_params = attr(logLik(m), "df"), ...)

from_lme4 <- function(formula, data, REML, slope = "time") {
  m <- lmer(formula, data, REML = REML, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10)))
  result(m, fixed = fixed(fixef(m), vcov(m)), variances = c(random(VarCorr(m)$id, slope), resid = sigma(m)^2))
}
lme4 <- list(
  group1 = from_lme4(y ~ time + x + (time | id), subset(d, group == 1), FALSE),
  group2 = from_lme4(y ~ time + x + (time | id), subset(d, group == 2), FALSE),
  groups_equal = from_lme4(y ~ 0 + factor(group) + factor(group):time + x + (time | id), d, FALSE),
  reml = from_lme4(y ~ time + x + w + (time | id), d, TRUE),
  reml_age = from_lme4(y ~ age + I(age^2) + factor(group) + (age | id), d, TRUE, "age"),
  reml_intercept = from_lme4(y ~ time + (1 | id), d, TRUE))

from_nlme <- function(effects, cor, by_occasion = FALSE, time = "time", method = "ML", data = d) {
  structure <- switch(cor, ar1 = if (time == "age") corCAR1(.4, ~ age | id) else corAR1(.4, ~ index | id),
                      cs = corCompSymm(.3, ~ 1 | id), toeplitz = corARMA(form = ~ index | id, p = 4),
                      unstructured = corSymm(form = ~ index | id))
  arguments <- list(reformulate(c(time, "x"), "y"), data = data, correlation = structure, method = method,
                    weights = if (by_occasion) varIdent(form = ~ 1 | occasion))
  control <- list(msMaxIter = 500, msMaxEval = 2000, apVar = FALSE)
  m <- if (is.null(effects)) do.call(gls, c(arguments, list(control = control)))
       else do.call(lme, c(arguments, list(random = as.formula(paste("~", effects, "| id")), control = control)))
  rho <- unname(coef(m$modelStruct$corStruct, unconstrained = FALSE))
  pairs <- combn(0:4, 2)
  rho <- switch(cor, toeplitz = setNames(ARMAacf(rho, lag.max = 4)[-1], sprintf("rho[%d]", 1:4)),
                unstructured = setNames(rho, sprintf("rho[%d,%d]", pairs[1, ], pairs[2, ])), c(rho = rho))
  resid <- c(resid = m$sigma^2)
  if (by_occasion) {
    ratios <- coef(m$modelStruct$varStruct, unconstrained = FALSE, allCoef = TRUE)
    resid <- setNames((m$sigma * ratios)^2, sprintf("resid[%s]", names(ratios)))
  }
  result(m, formula = sprintf("y ~ %s + x + (%s | id)", time, if (is.null(effects)) "0" else effects),
         options = c(list(cor = cor, resid = if (by_occasion) "time" else "equal", reml = method == "REML"),
                     if (time == "age" && by_occasion) list(wave = "time")),
         fixed = fixed(if (is.null(effects)) coef(m) else fixef(m), vcov(m)),
         variances = c(if (!is.null(effects)) random(getVarCov(m), time), as.list(resid), as.list(rho)))
}
nlme <- list(
  gls_ar1 = from_nlme(NULL, "ar1"), gls_ar1_by_occasion = from_nlme(NULL, "ar1", TRUE),
  gls_car1 = from_nlme(NULL, "ar1", time = "age"), gls_car1_by_occasion = from_nlme(NULL, "ar1", TRUE, "age"),
  gls_cs = from_nlme(NULL, "cs"), gls_cs_by_occasion = from_nlme(NULL, "cs", TRUE),
  gls_toeplitz = from_nlme(NULL, "toeplitz"), gls_toeplitz_by_occasion = from_nlme(NULL, "toeplitz", TRUE),
  gls_unstructured = from_nlme(NULL, "unstructured"),
  gls_unstructured_by_occasion = from_nlme(NULL, "unstructured", TRUE),
  gls_unstructured_reml = from_nlme(NULL, "unstructured", TRUE, method = "REML"),
  lme_ar1 = from_nlme("1", "ar1"), lme_ar1_slope = from_nlme("1 + time", "ar1"),
  lme_ar1_by_occasion = from_nlme("1", "ar1", TRUE),
  lme_ar1_reml = from_nlme("1 + time", "ar1", method = "REML"),
  lme_car1 = from_nlme("1 + age", "ar1", time = "age"),
  lme_car1_by_occasion = from_nlme("1 + age", "ar1", TRUE, "age"))
by_group <- lapply(c(group1 = 1, group2 = 2), function(g) from_nlme(NULL, "ar1", TRUE, data = subset(d, group == g)))

wide <- reshape(full[names(full) != "age"], direction = "wide", idvar = "id", timevar = "time", sep = "",
                v.names = c("y", "complete", "w"))
from_lavaan <- function(outcome, extra = "", estimator = "ML", slope = 0:4, ...) {
  y <- paste0(outcome, 0:4)
  model <- paste("i =~", paste0("1*", y, collapse = " + "), "\ns =~", paste0(slope, "*", y, collapse = " + "), "\n", extra)
  test <- if (estimator == "MLR") "yuan.bentler.mplus" else "standard"
  m <- growth(model, wide, estimator = estimator, test = test, missing = "ml", ...)
  measures <- fitMeasures(m)
  names <- c(chi_square = "chisq", df = "df", p = "pvalue", rmsea = "rmsea", rmsea_lower = "rmsea.ci.lower",
             rmsea_upper = "rmsea.ci.upper", p_close = "rmsea.pvalue", cfi = "cfi", tli = "tli",
             baseline_chi_square = "baseline.chisq", baseline_df = "baseline.df")
  if (estimator == "MLR") names <- c(sapply(names, paste0, ".scaled"), scaling = "chisq.scaling.factor")
  figures <- lapply(c(names, saturated_loglik = "unrestricted.logl"), function(name) measures[[name]])
  if (estimator == "MLR") {  # lavaan scales the df for these three; here they follow from the scaled statistic
    figures[c("rmsea_lower", "rmsea_upper")] <- lavaan:::lav_fit_rmsea_ci(figures$chi_square, figures$df, n)
    figures$p_close <- lavaan:::lav_fit_rmsea_closefit(figures$chi_square, figures$df, n)
  }
  list(model = m, figures = figures)
}
covariates <- paste("i + s ~ x\n", paste0("y", 0:4, " ~ b*w", 0:4, collapse = "\n"))
goodness <- list(
  complete = from_lavaan("complete"), missing = from_lavaan("y"), robust = from_lavaan("y", estimator = "MLR"),
  baseline_covariate = from_lavaan("y", "i + s ~ x"), covariates = from_lavaan("y", covariates),
  covariates_robust = from_lavaan("y", covariates, "MLR"), scores = from_lavaan("y", slope = c(0, 1, NA, NA, NA)),
  weights = from_lavaan("y", estimator = "MLR", sampling.weights = "weight"),
  cluster = from_lavaan("y", estimator = "MLR", cluster = "site"))

labelled <- "i ~ a*1\n s ~ b*1\n i ~~ v*i\n s ~~ u*s\n i ~~ k*s\n level := a + 4*b\n r := k / sqrt(u*v)"
m <- from_lavaan("y", labelled, "MLR")$model
defined <- subset(parameterEstimates(m), op == ":=")
hypotheses <- list(defined = setNames(Map(c, defined$est, defined$se), defined$lhs),
                   wald = lavTestWald(m, "a + 4*b == 3\n v == 12*u")[c("stat", "df", "p.value")])
survey <- lapply(goodness[c("weights", "cluster")], function(fit) {
  p <- subset(parameterEstimates(fit$model), paste(lhs, op, rhs) %in% c("i ~1 ", "s ~1 ", "i ~~ i", "s ~~ s"))
  setNames(Map(c, p$est, p$se), c("i ~1" = "Intercept", "s ~1" = "time", "i ~~" = "var(Intercept)", "s ~~" = "var(time)")[paste(p$lhs, p$op)])
})

versions <- sapply(c("lme4", "nlme", "lavaan"), function(name) format(packageVersion(name)), simplify = FALSE)
jsonlite::write_json(list(versions = versions, lme4 = lme4, nlme = nlme, nlme_by_group = by_group, survey = survey,
                          goodness = lapply(goodness, `[[`, "figures"), hypotheses = hypotheses),
                     "figures.json", auto_unbox = TRUE, digits = I(10), pretty = TRUE)
