# Made expected.csv from studies.csv, with R 4.5.3, lme4 2.0.6 and lmerTest 3.2.1: Rscript fit.R
# studies.csv holds seeded normal deviates, in designs that the names describe.
library(lmerTest)
models <- c(
  balanced = "y ~ group * time + (1 | subject)",
  zero_variance = "y ~ group * time + (1 | subject)",
  missed_visits = "y ~ group * time + age + sex + (1 | subject)",
  three_groups = "y ~ group * time + (1 | subject)",
  one_group = "y ~ time + (1 | subject)",
  fellow_eyes = "y ~ group + age + (1 | subject)",
  eyes_in_time = "y ~ group * time + (1 | subject) + (1 | subject:eye) + (1 | subject:time)",
  own_rates = "y ~ group * time + (1 | subject)",
  no_visits = "y ~ group * day + (1 | subject)"
)
studies <- read.csv("studies.csv")
fit <- function(name) {
  rows <- transform(studies[studies$study == name, ], time = factor(day))
  model <- lmer(models[[name]], rows, control = lmerControl(optimizer = "bobyqa"))
  t <- coef(summary(model))[-1, , drop = FALSE]
  f <- anova(model)
  rbind(
    data.frame(study = name, test = "t", term = rownames(t), value = t[, 1], df = t[, 3], p = t[, 5]),
    data.frame(study = name, test = "F", term = rownames(f), value = f[, 5], df = f[, 4], p = f[, 6])
  )
}
write.csv(format(do.call(rbind, lapply(names(models), fit)), digits = 6, scientific = TRUE, trim = TRUE),
          "expected.csv", row.names = FALSE, quote = FALSE)
