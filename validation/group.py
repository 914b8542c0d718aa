"""False positives and power of group models.

Each subject's variance is log-normal with a median of 1, and is estimated on FIRST_LEVEL_DOF
degrees of freedom. Tests are two-sided.
"""

from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design.group.design import build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.glm.group.fit import GroupMaps
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict, null_rates, percent, spell

SUBJECTS, BETWEEN, SPREADS = (8, 12, 20, 50), (0, 0.25, 1, 4), (0.5, 1.0, 1.5)
FIRST_LEVEL_DOF = 200
PLACES = 100
METHODS = ("ols", "mixed")
VOXELS = 30_000


def simulate(rng, shape, between, spread):
    """Null effects and their estimated variances, (maps, studies). The median variance is 1."""
    within = np.exp(spread * rng.normal(size=shape))
    effects = rng.normal(size=shape) * np.sqrt(within + between)
    return effects, within * rng.chisquare(FIRST_LEVEL_DOF, shape) / FIRST_LEVEL_DOF


def rejected(effects, variances, formula="1", spec="mean", subject=None, equal=False, **columns):
    """The `null_rates` of a test, which is by mixed effects if there are variances."""
    labels = [str(k) for k in (range(len(effects)) if subject is None else subject)]
    table = pd.DataFrame(columns, index=range(len(effects)))
    design = build_group_design(table, labels, parse_formula(formula))
    fit = GroupMaps(design, effects, variances, None, "", equal)
    contrast = fit.test(fit.hypothesis(spec))
    p = 2 * np.minimum(contrast.p, 1 - contrast.p) if contrast.kind == "t" else contrast.p
    return null_rates(p, PLACES)


def one_sample(rng, studies):
    rows = []
    for subjects, between, spread in product(SUBJECTS, BETWEEN, SPREADS):
        effects, variances = simulate(rng, (subjects, studies), between, spread)
        for method, known in zip(METHODS, (None, variances), strict=True):
            rows.append((subjects, method, *rejected(effects, known)))
    return pd.DataFrame(rows, columns=["subjects", "method", "usual", "tail", "any"])


def power(rng, studies):
    """The effect is twice the standard error of the plain mean."""
    rows = []
    for subjects, between, spread in product((8, 20, 50), (0, 1), (0.5, 1.5)):
        effects, variances = simulate(rng, (subjects, studies), between, spread)
        effects += 2 * np.sqrt((between + np.exp(spread**2 / 2)) / subjects)
        rates = rejected(effects, None)[0], rejected(effects, variances)[0]
        rows.append((subjects, between, spread, *rates))
    return pd.DataFrame(rows, columns=["subjects", "between", "spread", "ols", "mixed"])


def other_designs(rng, studies):
    """Rows of a description and the rates of the default, mixed effects and equal variances."""
    group = np.repeat(["a", "b"], [22, 8])
    three = np.repeat(["a", "c", "b"], [12, 10, 8])
    age = rng.normal(size=30) + (group == "b")
    effects, variances = simulate(rng, (30, studies), np.where(group == "b", 9, 1)[:, None], 0.5)
    holes = np.where(rng.random(effects.shape) < 0.2, np.nan, effects)
    cases = [
        ("Groups of 22 and 8", effects, "group", "a - b", group),
        ("The same, with 20% of values missing", holes, "group", "a - b", group),
        ("The same, adjusted for a confounded age", effects, "group + age", "a - b", group),
        ("The slope of that age", effects, "group + age", "age", group),
        ("A group of 5, against 22", effects[:27], "group", "a - b", group[:27]),
        ("F test of groups of 12, 10 and 8", effects, "group", "group", three),
    ]
    for name, values, formula, spec, labels in cases:
        model = {"formula": formula, "spec": spec, "group": labels, "age": age[: len(labels)]}
        both = rejected(values, None, **model), rejected(values, variances[: len(labels)], **model)
        yield name, *both, rejected(values, None, equal=True, **model)
    sessions = rng.normal(size=(3, 30, studies)) * np.array([1, 1, 3])[:, None, None]
    sessions = (sessions * np.where(group == "b", 2, 1)[:, None] + effects).reshape(90, -1)
    model = {"subject": np.tile(range(30), 3), "time": np.repeat([*"xyz"], 30)}
    model |= {"formula": "group * time", "group": np.tile(group, 3)}
    for name, spec in [("F test of three sessions", "time"), ("Group by session", "group:time")]:
        rates = [rejected(sessions, None, spec=spec, equal=equal, **model) for equal in (0, 1)]
        yield name, rates[0], None, rates[1]


def report(null, found, others):
    worst = null.groupby(["subjects", "method"]).max()
    ranges = [[n, *(spell(worst.loc[n, m].to_numpy()) for m in METHODS)] for n in SUBJECTS]
    powers = [
        [subjects, *(f"{percent(row.ols)}, {percent(row.mixed)}" for row in own.itertuples())]
        for subjects, own in found.groupby("subjects")
    ]
    settings = dict.fromkeys(f"{row.between}, {row.spread}" for row in found.itertuples())
    designs = [
        [name, *("" if rates is None else spell(rates) for rates in by_method)]
        for name, *by_method in others
    ]
    return f"""
## Group models

Each setting has {VOXELS:,} independent simulated voxels, which are cut into maps of {PLACES}. Cells
give [the three rates](#how-to-read-this-page).

The test of a group's mean is tried with variances between subjects of 0 to 4, where a typical
subject's own variance is 1. Subjects differ in their own variances, whose logarithms have an SD of
0.5 to 1.5. These are the highest rates over those {len(BETWEEN) * len(SPREADS)} settings.

{markdown_table(["Subjects", "OLS (default)", "Mixed effects"], ranges)}

The next table gives the power of ordinary least squares (OLS) and then of mixed effects, for an
effect of two standard errors. Each column is headed by the variance between subjects and that SD.

{markdown_table(["Subjects", *settings], powers)}

In the designs below, the group of 8 or the third session has three times the others' SD. The last
column shows what happens if equal variances are wrongly assumed.

{markdown_table(["Design", "Default", "Mixed effects", "With `equal_variances`"], designs)}
"""


def validate() -> Section:
    rng, verdict = np.random.default_rng(0), Verdict()
    null, found = one_sample(rng, VOXELS), power(rng, VOXELS)
    others = list(other_designs(rng, VOXELS))
    for number, subjects, method, *rates in null.itertuples():
        verdict.null_rates(f"Mean of {subjects}, {method}, setting {number}", rates, VOXELS, PLACES)
    for name, *by_method in others:
        for method, rates in zip(METHODS, by_method, strict=False):
            if rates is not None:
                verdict.null_rates(f"{name}, {method}", rates, VOXELS, PLACES)
    wide = found[found["spread"] == max(SPREADS)]
    verdict.targets["mixed effects have more power where variances differ widely"] = (
        wide["mixed"] > wide["ols"]
    ).all()
    of_means = null[null["method"] == "ols"][["usual", "tail", "any"]].mean()
    default = Default("A group's mean", "8 to 50 simulated subjects", of_means.tolist())
    return Section(report(null, found, others), [default], verdict.missed())
