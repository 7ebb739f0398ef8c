# The peers of features.py: Rscript features.R DATA.csv CALL STARTS SECONDS
# CALL is one of the functions below, each of which returns a function that runs one start and gives its
# log-likelihood. Prints "start", CPU seconds and log-likelihood for each start that ends within SECONDS in all.
arguments <- commandArgs(TRUE)
long <- read.csv(arguments[1])

# One-class estimates in lcmm's order. They only speed up lcmm's one-class fit.
get_initial_estimates <- function(fixed, random) {
  model <- update(fixed, paste("~ . + (", deparse1(random[[2]]), "| id)"))
  fit <- lme4::lmer(model, long, control = lme4::lmerControl(calc.derivs = FALSE))
  psi <- lme4::VarCorr(fit)$id
  unname(c(lme4::fixef(fit), psi[upper.tri(psi, TRUE)], sigma(fit)))
}

# A start of lcmm's grid search: 15 iterations from a draw around the one-class fit, which is not timed.
create_lcmm_start <- function(fixed, random, classes, ...) {
  suppressMessages(library(lcmm))
  model <- list(fixed = fixed, random = random, subject = "id", data = long, verbose = FALSE)
  model <- c(model, eval(substitute(alist(...))))
  initial <- if (!...length()) list(B = get_initial_estimates(fixed, random))
  one_class_fit <<- do.call("hlme", c(model, initial))
  mixture <- list(mixture = fixed[-2], ng = classes, B = quote(random(one_class_fit)), maxiter = 15)
  function() do.call("hlme", c(model, mixture))$loglik
}

# A start to convergence, without standard errors. Every class has its own variances, by occasion.
create_openmx_start <- function(classes, degree = 1, compound = FALSE) {
  suppressMessages(library(OpenMx))
  mxOption(NULL, "Number of Threads", 1)
  mxOption(NULL, "Calculate Hessian", "No")
  mxOption(NULL, "Standard Errors", "No")
  times <- sort(unique(long$time))
  wide <- as.data.frame(tapply(long$y, long[c("id", "time")], identity))
  names(wide) <- paste0("y", seq_along(times))
  wide <- wide[rowSums(!is.na(wide)) > 0, ]
  n <- length(times)
  q <- degree + 1
  curve <- unname(coef(lm(y ~ poly(time, degree, raw = TRUE), long)))
  effect_sd <- sd(long$y, na.rm = TRUE) / max(times)^(0:degree)
  create_covariance <- function(name) {
    if (compound) return(list(
      mxMatrix("Full", 1, 1, TRUE, effect_sd[1]^2 / 4, lbound = 1e-4, name = "theta"),
      mxMatrix("Stand", n, n, TRUE, .3, paste0(name, "rho"), -1 / n, .999, name = "R"),
      mxAlgebra(theta %x% R, name = "Sigma")
    ))
    list(
      mxMatrix("Lower", q, q, TRUE, diag(.4 * effect_sd), name = "L"),
      mxMatrix("Diag", n, n, TRUE, effect_sd[1]^2 / 8, lbound = 1e-4, name = "Theta"),
      mxAlgebra(Z %*% L %*% t(L) %*% t(Z) + Theta, name = "Sigma")
    )
  }
  create_class_model <- function(name) mxModel(
    name, create_covariance(name),
    mxMatrix("Full", n, q, FALSE, outer(times, 0:degree, "^"), name = "Z"),
    mxMatrix("Full", 1, q, TRUE, curve + .7 * effect_sd * rnorm(q), name = "beta"),
    mxAlgebra(beta %*% t(Z), name = "mu"),
    mxExpectationNormal("Sigma", "mu", dimnames = names(wide)), mxFitFunctionML(vector = TRUE)
  )
  labels <- paste0("c", seq_len(classes))
  function() {
    model <- mxModel(
      "mixture", lapply(labels, create_class_model), mxData(wide, "raw"),
      mxMatrix("Full", 1, classes, seq_len(classes) > 1, 0, name = "logit"),
      mxExpectationMixture(labels, "logit", scale = "softmax"), mxFitFunctionML()
    )
    -suppressWarnings(mxRun(model, silent = TRUE))$output$fit / 2
  }
}

# Maximum likelihood, without the derivatives that lme4 takes only to check convergence.
create_lme4_start <- function(formula) {
  suppressMessages(library(lme4))
  function() logLik(lmer(formula, long, REML = FALSE, control = lmerControl(calc.derivs = FALSE)))
}

set.seed(1)
start <- eval(parse(text = arguments[2]))
# The peers' compiled code ignores R's time limits, so the starts run in a child under a CPU time rlimit.
child <- parallel::mcparallel(mc.set.seed = FALSE, {
  system2("prlimit", c("--pid", Sys.getpid(), paste0("--cpu=", arguments[4])))
  for (number in seq_len(as.integer(arguments[3]))) {
    timing <- system.time(loglik <- start(), gcFirst = FALSE)
    cat(sprintf("start %.3f %.4f\n", timing[1] + timing[2], loglik))
    flush(stdout())
  }
})
outcome <- suppressWarnings(parallel::mccollect(child))[[1]]
if (inherits(outcome, "try-error")) stop(outcome)
