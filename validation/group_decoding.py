"""Decode between subjects and test groups, on subjects who are simulated from BOLD onwards.

Each subject has three runs of COLUMNS independent voxels, and so many independent spheres. Studies
are drawn from their `fit_trials` patterns, and groups from their spheres' scores.
"""

import numpy as np
import pandas as pd
from scipy import stats

import glmfmri as gf
from glmfmri.decoding.group import run_group_test
from glmfmri.decoding.task import make_task
from validation.page import Default, Section, markdown_table
from validation.patterns import (
    COLUMN_HEADINGS,
    FAMILY,
    LEAST_RATE,
    PERMUTATIONS,
    SPHERE,
    noise_patterns,
    pooled_trials,
    sphere_cells,
    sphere_rates,
    sphere_statistics,
    sphere_tests,
)
from validation.rates import Verdict

SUBJECTS, STUDIES = 24, 50
COLUMNS, MASK, GROUP, COHORT, GROUPS, OWN_PERMUTATIONS = 4096, 64, 12, 60, 1000, 99
# What each study is, and its options.
BETWEEN = {
    "unequal": ("20 patients and 40 controls", {"target": "ill"}),
    "site": (
        "The same, with most patients at a site of other means and variances",
        {"target": "ill", "covariates": "site"},
    ),
    "age": (
        "The same, with older patients and an effect of age",
        {"target": "ill", "covariates": "age"},
    ),
    "regression": (
        "Age, which differs between such sites",
        {"target": "age", "covariates": "site"},
    ),
    "held out": ("The same, with whole sites held out", {"target": "age", "groups": "site"}),
    "own codes": ("Trials of 8 subjects, each with a code of their own", {}),
}
PREVALENCES = (0.25, 0.5, 0.75, 1.0)


def with_code(patterns, columns, rng):
    """(trials, columns), with a pattern of the subject's own that tells the classes apart."""
    data = patterns.data[:, rng.choice(COLUMNS, columns, replace=False)]
    is_second = pd.factorize(patterns.table["trial_type"], sort=True)[0]
    return data + np.outer(is_second, rng.standard_normal(columns) * data.std(axis=0))


def cohort(subjects, design, columns, rng):
    """The patterns and table of a study in which the target cannot be decoded."""
    if design == "own codes":
        chosen = [subjects[k] for k in rng.choice(len(subjects), 8, replace=False)]
        table = pd.concat([p.table.assign(id=k) for k, p in enumerate(chosen)], ignore_index=True)
        return np.vstack([with_code(p, columns, rng) for p in chosen]), table
    means = subjects[rng.integers(len(subjects))].data.mean(axis=0)
    maps, ill = rng.choice(means, (COHORT, columns)) / means.std(), np.arange(COHORT) % 3 == 0
    north = rng.random(COHORT) < np.where(ill, 0.8, 0.25)
    age = rng.normal(45, 10, COHORT) + 10 * (ill if design == "age" else north)
    if design == "age":
        maps += np.outer(age / 20, rng.standard_normal(columns))
    elif design != "unequal":
        maps[north] = 1.5 * maps[north] + rng.standard_normal(columns)
    return maps, pd.DataFrame({"id": range(COHORT), "ill": ill, "site": north, "age": age})


def between_rows(subjects, studies, verdict, rng):
    """A row of the table for each of BETWEEN, and one for all."""
    every = []
    for design, (title, options) in BETWEEN.items():
        whole, spheres, has_trials = [], [], design == "own codes"
        for seed in range(studies):
            data, table = cohort(subjects, design, MASK if has_trials else 2 * MASK * SPHERE, rng)
            given = options | {"subjects": "id", "seed": seed}
            fixed = {"alpha": MASK} if has_trials else {}
            result = gf.decode(data[:, :MASK], table=table, permutations=19, **given, **fixed)
            whole.append([result.score - (result.balanced_chance or 0), result.p])
            task = make_task(table, gf.DecodingOptions(permutations=PERMUTATIONS, **given))
            spheres.append(sphere_tests(data, task))
        excess, p = np.transpose(whole)
        every += [*p]
        verdict.targets[f"{design}, at chance"] = abs(excess.mean()) <= 3.3 * stats.sem(excess)
        yield [
            title,
            f"{excess.mean():+.3f}±{stats.sem(excess):.3f}",
            verdict.rate(f"{design}, masks", p <= 0.05, 0.05),
            *sphere_cells(verdict, design, spheres, reaches_tail=not has_trials),
        ]
    rejected = verdict.rate("all masks", np.array(every) <= 0.05, 0.05, least=LEAST_RATE)
    yield ["All", "", rejected, "", "", ""]


def sphere_scores(patterns, data, seed):
    """(spheres, labellings): a subject's scores less chance."""
    options = gf.DecodingOptions(permutations=OWN_PERMUTATIONS, seed=seed)
    return sphere_statistics(data, make_task(patterns.table, options)) - 0.5


def group_test(members, places, draws, rng):
    """The test of subjects' (spheres, labellings), each of whom brings any `places` spheres."""
    drawn = [scores[rng.choice(len(scores), places, replace=False)] for scores in members]
    subjects = [scores.T[None] for scores in drawn]
    return run_group_test(subjects, draws, 0.05, int(rng.integers(2**31)))


def null_rows(noise, verdict, rng):
    """For each test of a group, the share of noise that it rejects."""

    def tests(count, places, draws):
        groups = (rng.choice(len(noise), GROUP, replace=False) for _ in range(count))
        return [group_test([noise[k] for k in group], places, draws, rng) for group in groups]

    p = np.concatenate([test.p for test in tests(GROUPS // 10, len(noise[0]), 999)])
    families = tests(GROUPS, FAMILY, 199)
    rates = [
        ("Mean, at 5%", p <= 0.05, 0.05, 1, LEAST_RATE),
        ("Mean, at 0.1%", p <= 0.001, 0.001, 1, 0),
        ("Mean, any finding", [t.p_fwe.min() <= 0.05 for t in families], 0.05, FAMILY, LEAST_RATE),
        ("Any prevalence above 0", [t.prevalence.max() > 0 for t in families], 0.05, FAMILY, 0),
    ]
    for name, hits, nominal, places, least in rates:
        trials = pooled_trials(nominal, len(hits), len(noise) * len(noise[0]), GROUP, places)
        yield [name, verdict.rate(name, hits, nominal, trials, least)]


def planted_rows(noise, signal, verdict, rng):
    """The mean estimate and bound, and how often the bound is too high or shows a majority."""
    for share in PREVALENCES:
        tests = []
        for _ in range(GROUPS // 5):
            chosen = rng.choice(len(noise), GROUP, replace=False)
            members = [(signal if rng.random() < share else noise)[k] for k in chosen]
            tests.append(group_test(members, 1, 999, rng))
        estimate, bound = np.hstack([[t.prevalence_estimate, t.prevalence] for t in tests])
        verdict.targets[f"a prevalence of {share} is recovered"] = (
            abs(estimate.mean() - share) < 0.05
        )
        too_high = verdict.rate(f"the bound of {share}", bound > share, 0.05)
        means = (f"{values.mean():.2f}" for values in (estimate, bound))
        yield [share, *means, too_high, f"{100 * np.mean(bound > 0.5):.1f}"]


def validate() -> Section:
    rng, verdict = np.random.default_rng(0), Verdict()
    subjects = [noise_patterns(seed, COLUMNS) for seed in range(SUBJECTS)]
    noise = [sphere_scores(p, p.data, seed) for seed, p in enumerate(subjects)]
    signal = [sphere_scores(p, with_code(p, 512, rng), seed) for seed, p in enumerate(subjects)]
    between = markdown_table(
        ["Study", "Score − chance", *COLUMN_HEADINGS],
        between_rows(subjects, STUDIES, verdict, rng),
    )
    nulls = markdown_table(["Test", "Rejected, %"], null_rows(noise, verdict, rng))
    planted = markdown_table(
        ["Share", "Estimate", "Lower bound", "Bound too high, %", "Majority, %"],
        planted_rows(noise, signal, verdict, rng),
    )
    text = f"""
## Decoding in groups

Studies are drawn from {len(subjects)} simulated subjects of noise, in {COLUMNS:,} voxels.

**Between subjects**, each row has {STUDIES} studies in which the target cannot be decoded.
Confounds are named as covariates or groups. The columns are as [within a subject](#decoding).

{between}

**The group test of accuracies** has {GROUP} subjects with {OWN_PERMUTATIONS} permutations each, and
corrects over {FAMILY} spheres.

{nulls}

**Prevalence** is the share of the population that has a code. Each row has {GROUPS // 5} groups in
which it is known. The last column is how often the lower bound shows a majority.

{planted}
"""
    of_means = [verdict.mean(f"Mean, {word}") for word in ("at 5%", "at 0.1%", "any finding")]
    defaults = [
        Default("A group's accuracies", "Simulated subjects", of_means),
        Default("Decoding between subjects", "Simulated confounds", sphere_rates(verdict)),
    ]
    return Section(text, defaults, verdict.missed())
