# Makes table.tsv, which is made up, and lmerTest's answers for it. Run in this folder:
#     Rscript make.R
# The stored files are from lme4 1.1-31 and lmerTest 3.1-3.
suppressMessages(library(lmerTest))
set.seed(1)

subject <- rep(1:30, sample(2:7, 30, TRUE))
family <- c(rep(1:3, each = 3), rep(4:10, each = 2), 11:17)[subject]
rows <- length(subject)
table <- data.frame(
  participant_id = paste0("s", subject),
  family = paste0("f", family),
  site = paste0("c", c(1:5, 1:4, 1:3, 1:5)[family]),
  stimulus = paste0("i", sample(12, rows, TRUE, 1:12 + 4)),
  group = c("a", "b", "c")[1 + subject %% 3],
  age = round(runif(30, 20, 60))[subject],
  months = round(ave(runif(rows, 2, 8), subject, FUN = cumsum), 1),
  score = round(rnorm(rows) + rnorm(30)[subject], 2)
)

# The SDs of subjects, their slopes, families, sites and stimuli. Zeros make singular fits.
sds <- rbind(
  c(1, .1, 1, 1, 1), c(0, 0, 0, 0, 0), c(2, 0, 0, .5, 0), c(0, .1, 1, 0, .3),
  c(10, 2, 5, 5, 5), c(1, .1, 1, 1, 1), c(.5, .03, .5, .5, .5)
)
draw <- function(column) rnorm(rows)[as.integer(factor(table[[column]]))]
outcomes <- paste0("y", seq_len(nrow(sds)))
for (k in seq_along(outcomes)) {
  parts <- cbind(
    draw("participant_id"), draw("participant_id") * table$months,
    draw("family"), draw("site"), draw("stimulus")
  )
  table[[outcomes[k]]] <- round(100 + .3 * table$score + parts %*% sds[k, ] + rnorm(rows), 3)[, 1]
}
table$y2 <- round(table$y2 - .8 * ave(table$y2, subject), 3)
table$y6[sample(rows, 25)] <- NA
table$y7[table$family %in% c("f1", "f12") | table$stimulus == "i3"] <- NA
write.table(table, "table.tsv", sep = "\t", quote = FALSE, row.names = FALSE, na = "n/a")

random <- c(
  "(1 | participant_id)",
  "(1 + months | participant_id)",
  "(1 + months || participant_id)",
  "(1 | site/participant_id)",
  "(1 | participant_id) + (1 | stimulus)",
  "(1 + months | participant_id) + (1 | family) + (1 | site)",
  "(1 + months + score | participant_id) + (1 | stimulus)"
)
tests <- list(
  "age" = "age", "score" = "score", "b:months - a:months" = "groupb:months",
  "group:months" = c("groupb:months", "groupc:months")
)

# lme4 stops early by default, and some optimisers stop at a false zero. The best of three counts.
controls <- list(
  lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5)),
  lmerControl("Nelder_Mead", optCtrl = list(FtolAbs = 1e-11, maxfun = 1e5)),
  lmerControl(optCtrl = list(xtol_abs = 1e-10, ftol_abs = 1e-12, xtol_rel = 0))
)
answers <- NULL
for (terms in random) for (outcome in outcomes) {
  formula <- paste("group * months + age + score +", terms)
  fits <- suppressWarnings(suppressMessages(lapply(controls, function(control) {
    lmer(as.formula(paste(outcome, "~", formula)), table, control = control)
  })))
  fit <- fits[[which.min(sapply(fits, REMLcrit))]]
  variances <- paste(signif(sort(as.data.frame(VarCorr(fit))$vcov), 6), collapse = " ")
  for (test in names(tests)) {
    weights <- 1 * outer(tests[[test]], names(fixef(fit)), "==")
    joint <- contest(fit, weights, joint = TRUE)
    first <- contest(fit, weights[1, ], joint = FALSE)
    numbers <- c(effect = first$Estimate, se = first$`Std. Error`, F = joint$`F value`, dof = joint$DenDF)
    answers <- rbind(answers, data.frame(
      terms, outcome, test, t(signif(numbers, 7)), singular = isSingular(fit),
      variances = if (test == "age") variances else ""
    ))
  }
}
write.table(answers, "answers.tsv", sep = "\t", quote = FALSE, row.names = FALSE)
