# Writes the fixtures beside it, with R's glmnet 4.1: Rscript record.R
library(glmnet)
set.seed(1)
n <- 30
X <- round(sweep(matrix(rnorm(n * 6), n) + rnorm(n), 2, c(1, 10, 0.1, 3, 1, 50), "*") + 2, 3)
X <- cbind(X, 4) # a constant column, which glmnet leaves out even without an intercept
y <- round(drop(X[, 1:3] %*% c(8, -0.5, 40)) + 6 * rnorm(n) + 20, 3)
write.table(cbind(y, X), "data.csv", sep = ",", row.names = FALSE, col.names = FALSE)

settings <- expand.grid(alpha = c(1, 0.4, 0), standardize = 1:0, intercept = 1:0, thresh = 1e-22)
settings <- rbind(settings, c(1, 1, 1, 1e-7), c(0.4, 1, 1, 1e-7)) # glmnet's default
paths <- lapply(seq_len(nrow(settings)), function(row) {
  s <- settings[row, ]
  fit <- glmnet(X, y, alpha = s$alpha, standardize = s$standardize, intercept = s$intercept,
                thresh = s$thresh, nlambda = 6, lambda.min.ratio = 1e-3, maxit = 1e7)
  cbind(s, lambda = signif(fit$lambda, 12), signif(t(as.matrix(fit$beta)), 12), row.names = NULL)
})
write.csv(do.call(rbind, paths), "paths.csv", row.names = FALSE)
