# Writes model_matrices.json: R's model matrices on a small simulated data set, and on new rows.
# Run in this directory: Rscript model_matrices.R
library(splines)
set.seed(1)
data <- data.frame(
  id = rep(1:6, each = 4), time = rep(c(0, 1, 2, 5), 6) + rep(c(0, 0, 0, 0.5, 1, 2), each = 4),
  y = round(rnorm(24), 2), x = round(runif(24, 1, 9), 2), my.w = round(rnorm(24), 2),
  g = rep(c("b", "a", "c"), each = 8), h = rep(c("u", "v"), 12), k = rep(c(10, 2, 2, 1, 10, 1), each = 4),
  f = rep(c(TRUE, FALSE, FALSE), 8), m = rep(c(1, NA, 2, 3, NA, 1), 4)
)
new <- data.frame(
  time = c(-1, 0.3, 9), x = c(0.5, 4, 12), my.w = c(0, 1, -1), g = c("c", "b", "a"), h = "v", k = c(2, 10, 1),
  f = c(TRUE, FALSE, TRUE), m = c(NA, 1, 3)
)
formulas <- c(
  "time + I(time^2) + I(time^3)", "0 + time", "time*x - 1", "time:x + my.w", "(time + x + my.w)^2",
  "time*x*my.w - time:x:my.w", "poly(time, 3)", "poly(time, 2, raw=TRUE)", "poly(time, degree=1)",
  "poly(time, 2)*h", "bs(time, df=5)", "bs(time, knots=c(1, 3), degree=1)", "bs(x, degree=2)",
  "0 + bs(x, df=5, intercept=TRUE)", "bs(time, knots=2, Boundary.knots=c(-1, 8))", "ns(time, df=3)", "ns(x, 1)",
  "ns(time, knots=c(1, 2.5))", "0 + ns(x, df=4, intercept=TRUE)", "ns(x, 3, Boundary.knots=c(3, 8))",
  "scale(x)", "scale(x, scale=FALSE)", "scale(x, center=FALSE)", "g", "0 + g", "0 + time + g + h", "g*h",
  "0 + g:h", "time + time:g", "time:g", "g/time", "g + h %in% g", "0 + time:g + h", "time*g*h", "factor(k)",
  "factor(k, levels=c(10, 1, 2))", "factor(k, levels=c(1, 2, 10), labels=c('lo', 'mid', 'hi'))",
  "relevel(factor(g), ref='b')", "relevel(factor(k), 3)", "log(x) + sqrt(x) + exp(-x) + log(x + 1, 2)",
  "pmin(time, 2) + pmax(time - 2, 0)", "ifelse(time > 2, x, 0)", "I(time >= 2)", "x:I(g == 'a')",
  "ifelse(g != 'a' & !(x < 3) | time == 0, 'yes', 'no')", "I(g %in% c('a', 'c'))", "I(k %in% 1:2)",
  "I(-x^2 + 2^-time/3)", "I((time - 1)*x) + I(x%%2) + I(x%/%2)", "as.numeric(time > 1) + abs(my.w) + round(x)",
  "f*time", "f/time", "time:f", "0 + f + time", "0 + f:g", "factor(f)", "relevel(factor(f), ref='TRUE')",
  "I(f == 'TRUE')", "I(f %in% TRUE)", "I((x > 4) %in% 1)", "I(k %in% TRUE)", "I(k %in% '10')", "I(m %in% 1:2)",
  "I(m %in% c(1, NA))", "pmax(m, 2, na.rm=TRUE)", "x:ifelse(time > 1, TRUE, FALSE)", "cos(2*pi*time/12)",
  "I(x*T + F)", "pmin(x, Inf)", "round(x, 1) + round(x/2, 2)",
  "0 + (h + f):g", "0 + time:h/g"
)
format_array <- function(items) paste0("[", paste(items, collapse = ", "), "]")
format_values <- function(x) {
  text <- if (is.character(x)) encodeString(x, quote = '"') else if (is.logical(x)) tolower(x) else sprintf("%.12g", x)
  format_array(ifelse(is.na(x), "null", text))
}
format_table <- function(d) paste0("{", paste0('"', names(d), '": ', sapply(d, format_values), collapse = ", "), "}")
format_case <- function(formula) {
  model <- lm(as.formula(paste("y ~", formula)), data)
  predictors <- delete.response(terms(model))
  new_matrix <- suppressWarnings(model.matrix(predictors, model.frame(predictors, new, xlev = model$xlevels)))
  sprintf(
    '"%s": {"names": %s, "X": %s, "new": %s}', formula, format_values(colnames(new_matrix)),
    format_values(t(model.matrix(model))), format_values(t(new_matrix))
  )
}
writeLines(sprintf(
  '{"data": %s,\n"new": %s,\n"cases": {\n%s\n}}', format_table(data), format_table(new),
  paste(sapply(formulas, format_case), collapse = ",\n")
), "model_matrices.json")
