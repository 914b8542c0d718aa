"""False positives and power of group models: `python -m validation.group`.

Each subject's variance is log-normal with a median of 1, and is estimated on FIRST_LEVEL_DOF
degrees of freedom. Tests are two-sided.
"""

import argparse
import sys
from itertools import product

import numpy as np
import pandas as pd

from glmfmri.design.group.design import build_group_design
from glmfmri.design.group.formula import parse_formula
from glmfmri.glm.group.fit import GroupMaps
from validation.page import markdown_table, write_section

SUBJECTS, BETWEEN, SPREADS = (8, 12, 20, 50), (0, 0.25, 1, 4), (0.5, 1.0, 1.5)
FIRST_LEVEL_DOF = 200
LIMITS = {"ols": 0.06, "mixed": 0.07}


def simulate(rng, shape, between, spread):
    """Null effects and their estimated variances, (maps, studies). The median variance is 1."""
    within = np.exp(spread * rng.normal(size=shape))
    effects = rng.normal(size=shape) * np.sqrt(within + between)
    return effects, within * rng.chisquare(FIRST_LEVEL_DOF, shape) / FIRST_LEVEL_DOF


def rejected(effects, variances, formula="1", spec="mean", subject=None, equal=False, **columns):
    """The share of studies with two-sided p < 0.05; by mixed effects if there are variances."""
    labels = [str(k) for k in (range(len(effects)) if subject is None else subject)]
    table = pd.DataFrame(columns, index=range(len(effects)))
    design = build_group_design(table, labels, parse_formula(formula))
    fit = GroupMaps(design, effects, variances, None, "", equal)
    contrast = fit.test(fit.hypothesis(spec))
    p = 2 * np.minimum(contrast.p, 1 - contrast.p) if contrast.kind == "t" else contrast.p
    return float(np.mean(p[np.isfinite(p)] < 0.05))


def one_sample(rng, studies):
    rows = []
    for subjects, between, spread in product(SUBJECTS, BETWEEN, SPREADS):
        effects, variances = simulate(rng, (subjects, studies), between, spread)
        rates = rejected(effects, None), rejected(effects, variances)
        rows.append((subjects, *rates))
    return pd.DataFrame(rows, columns=["subjects", "ols", "mixed"])


def power(rng, studies):
    """The effect is twice the standard error of the plain mean."""
    rows = []
    for subjects, between, spread in product((8, 20, 50), (0, 1), (0.5, 1.5)):
        effects, variances = simulate(rng, (subjects, studies), between, spread)
        effects += 2 * np.sqrt((between + np.exp(spread**2 / 2)) / subjects)
        rates = rejected(effects, None), rejected(effects, variances)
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
        ("F test of groups of 12, 10 and 8", effects, "group", "group", three),
    ]
    for name, values, formula, spec, labels in cases:
        model = {"formula": formula, "spec": spec, "group": labels, "age": age}
        both = rejected(values, None, **model), rejected(values, variances, **model)
        yield name, *both, rejected(values, None, equal=True, **model)
    sessions = rng.normal(size=(3, 30, studies)) * np.array([1, 1, 3])[:, None, None]
    sessions = (sessions * np.where(group == "b", 2, 1)[:, None] + effects).reshape(90, -1)
    model = {"subject": np.tile(range(30), 3), "time": np.repeat([*"xyz"], 30)}
    model |= {"formula": "group * time", "group": np.tile(group, 3)}
    for name, spec in [("F test of three sessions", "time"), ("Group by session", "group:time")]:
        rates = [rejected(sessions, None, spec=spec, equal=equal, **model) for equal in (0, 1)]
        yield name, rates[0], None, rates[1]


def percent(rate):
    return "" if rate is None else f"{100 * rate:.1f}"


def report(null, found, others, studies):
    ranges = [
        [subjects, *(f"{percent(own[m].min())}–{percent(own[m].max())}" for m in LIMITS)]
        for subjects, own in null.groupby("subjects")
    ]
    powers = [
        [subjects, *(f"{percent(row.ols)}, {percent(row.mixed)}" for row in own.itertuples())]
        for subjects, own in found.groupby("subjects")
    ]
    settings = dict.fromkeys(f"{row.between}, {row.spread}" for row in found.itertuples())
    designs = [[name, *map(percent, rates)] for name, *rates in others]
    return f"""
## Group models

`python -m validation.group` simulates {studies:,} studies for each setting. These percentages of
true nulls are rejected at 5% by the one-sample test, over between-subject variances of 0–4 and SDs
of subjects' log variances of 0.5–1.5. The limits are 6% and 7%.

{markdown_table(["Subjects", "OLS (default)", "Mixed effects"], ranges)}

Power of OLS, then mixed effects, for an effect of two standard errors, by that variance and SD:

{markdown_table(["Subjects", *settings], powers)}

False positives where the group of 8, or the third session, has three times the others' SD:

{markdown_table(["Design", "Default", "Mixed effects", "With `equal_variances`"], designs)}
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=50_000)
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    null, found = one_sample(rng, arguments.studies), power(rng, arguments.studies)
    others = list(other_designs(rng, arguments.studies))
    text = report(null, found, others, arguments.studies)
    print(text)
    if not arguments.no_write:
        write_section("group", text)
    wide = found[found["spread"] == max(SPREADS)]
    targets = {
        "OLS rejects at most 6%": max(*null["ols"], *(row[1] for row in others)) <= LIMITS["ols"],
        "mixed effects reject at most 7%": (
            max(*null["mixed"], *(row[2] or 0 for row in others)) <= LIMITS["mixed"]
        ),
        "mixed effects have more power where variances differ widely": (
            (wide["mixed"] > wide["ols"]).all()
        ),
    }
    for target, is_met in targets.items():
        print(f"{'Met' if is_met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
