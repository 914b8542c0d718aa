"""Corrected error rates and power of group tests whose subjects differ in their noise.

A cell is one design, one kind of noise and one kind of data. Its STUDIES go through the default
group test, FDR and Bonferroni, and the three permutation tests. Rates are judged in each cell, and
more closely in the cells of each design and of each kind of data together.

So few studies cannot tell a rate of 9% from chance. A rate over SUSPECT is therefore measured again
in FRESH_STUDIES new ones, and must hold in those alone. They had no part in choosing it, so their
limit is the usual one for that many rates. The page gives the first studies' rates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import ndimage, special

import glmfmri as gf
from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import permutation_test
from validation.page import Default, Section, markdown_table
from validation.permutations import ALPHA, FORMING_P, PERMUTATIONS, TESTS, wager_maps
from validation.rates import Verdict, any_finding, percent

SUBJECTS, SHAPE, FWHM_VOXELS = 30, (14, 14, 10), 2.5
STUDIES, SUSPECT, FRESH_STUDIES = 200, 0.08, 600
POWER_STUDIES = 20  # of whole maps; a few regions need all their studies
TABLES = 100  # studies take turns with this many draws of their covariates
EFFECT = 4.4  # in true standard errors, which Student's t finds at p < 0.001 about 75% of the time
NOISES = {"equal": 0.0, "everywhere": 1.0, "a fifth": 0.2}
SMALLEST = "5 v 25", "equal"
FINDINGS = ["FDR", "Bonferroni", *TESTS.values()]
LEVELS = {"p < 0.05": 0.05, "p < 0.001": 0.001}
POWERS = ["power", "welch", "sandwich"]


@dataclass(frozen=True)
class Design:
    """A table, what is tested of it, and each subject's SD where the noise is unequal."""

    table: dict[str, np.ndarray]
    formula: str
    contrast: str
    deviations: np.ndarray
    sessions: int = 1


def groups(sizes, rng, sessions=1):
    group = np.repeat([*"abc"[: len(sizes)]], sizes)
    contrast = "group:session" if sessions > 1 else "group" if len(sizes) > 2 else "a - b"
    formula = "group * session" if sessions > 1 else "group"
    return Design({"group": group}, formula, contrast, 1.0 + (group == "a"), sessions)


def slope(rng, power=0.5):
    score = rng.lognormal(size=SUBJECTS)
    return Design({"score": score}, "score", "score", score**power)


def slopes_of_groups(rng):
    table = {"group": np.repeat([*"ab"], [10, 20]), "age": rng.normal(size=SUBJECTS)}
    return Design(table, "group * age", "a:age - b:age", 1.0 + (table["group"] == "a"))


DESIGNS = {
    "5 v 25": partial(groups, (5, 25)),
    "6 v 24": partial(groups, (6, 24)),
    "8 v 22": partial(groups, (8, 22)),
    "15 v 15": partial(groups, (15, 15)),
    "F of 5, 10 and 15": partial(groups, (5, 10, 15)),
    "Slope of a skewed score": slope,
    "Slopes of 10 v 20": slopes_of_groups,
    "F of 8 v 22 by 3 sessions": partial(groups, (8, 22), sessions=3),
}


@dataclass(frozen=True)
class Data:
    draw: Callable[[np.random.Generator, int], np.ndarray]
    """Gives that many null maps, (maps, places)."""
    neighbours: Neighbours | None = None
    deviation: np.ndarray | float = 1.0
    """Each place's SD."""
    most_maps: float = np.inf
    only: tuple[str, str] | None = None
    """The one design and noise that it is tried with, if not with all."""


def smooth(rng, maps):
    noise = rng.standard_normal((maps, *SHAPE), np.float32)
    noise = ndimage.gaussian_filter(noise, FWHM_VOXELS / 2.355, mode="wrap", axes=(1, 2, 3))
    return noise.reshape(maps, -1) / noise.std()


def regions(count, rng, maps):
    """They correlate at 0.2."""
    return (2 * rng.normal(size=(maps, count)) + rng.normal(size=(maps, 1))) / np.sqrt(5)


def kinds_of_data():
    maps, brain = wager_maps()
    maps = maps - np.nanmean(maps, axis=0)
    return {
        "Smooth noise": Data(smooth, Neighbours.of_voxels(np.argwhere(np.ones(SHAPE)))),
        "Wager's maps": Data(
            lambda rng, _: rng.permutation(maps), brain, np.nanstd(maps, axis=0), len(maps)
        ),
        "3 regions": Data(partial(regions, 3)),
        "30 regions": Data(partial(regions, 30)),
        "Accuracies near 100%": Data(
            lambda rng, maps: rng.binomial(20, 0.95, (maps, 300)) - 19.0,
            None,
            0.95**0.5,
            only=SMALLEST,
        ),
        "t noise on 3 dof": Data(
            lambda rng, maps: rng.standard_t(3, (maps, 300)), None, 3**0.5, only=SMALLEST
        ),
    }


def p_values(z, is_t):
    """Those of the places that were tested. They are two-sided for t."""
    z = z[np.isfinite(z)]
    return 2 * special.ndtr(-np.abs(z)) if is_t else special.ndtr(-z)


def powers(fit, hypothesis, design, contrast, deviations):
    """Power at p < 0.001 of the default, Welch's test and HC2 with Bell and McCaffrey's dof.

    A planted effect changes no residual, so it is simply added to the estimates.
    """
    if contrast.kind == "F":
        return [np.nan] * 3
    complete = np.isfinite(fit.effects).all(axis=0)
    weights = (hypothesis.as_written @ hypothesis.rows @ hypothesis.basis.T)[0]
    forming = np.eye(SUBJECTS) - hypothesis.basis @ hypothesis.basis.T
    effect = contrast.effect + EFFECT * np.sqrt(weights**2 @ deviations**2)
    loadings, squares = weights**2 / np.diag(forming), (forming @ fit.effects) ** 2
    shares = np.linalg.eigvalsh(forming * loadings @ forming)
    tests = [(contrast.variance, contrast.dof), (np.nan, np.nan)]
    tests.append((loadings @ squares, shares.sum() ** 2 / (shares**2).sum()))
    if design.formula == "group":
        members = design.table["group"] == np.array([["a"], ["b"]])
        parts = members * loadings @ squares
        error = (parts**2 / (members.sum(axis=1, keepdims=True) - 1)).sum(axis=0)
        tests[1] = parts.sum(axis=0), parts.sum(axis=0) ** 2 / error
    p = [2 * special.stdtr(dof, -np.abs(effect) / np.sqrt(variance)) for variance, dof in tests]
    return [np.mean(row[complete] < 0.001) if np.isfinite(row).any() else np.nan for row in p]


def null_study(make_design, share, data, seed):
    """Whether each of `FINDINGS` finds anything, the shares under `LEVELS`, places and `POWERS`."""
    rng = np.random.default_rng(seed)
    design = make_design(np.random.default_rng(seed[-1] % TABLES))
    maps = data.draw(rng, SUBJECTS * design.sessions)
    is_unequal = np.arange(maps.shape[1]) < np.ceil(share * maps.shape[1])
    deviations = np.where(is_unequal, design.deviations[:, None], 1)
    maps = maps * np.tile(deviations, (design.sessions, 1))
    if design.sessions > 1:  # subjects have their own means, and the last session is noisier
        maps[-SUBJECTS:] *= 2
        maps += np.tile(data.draw(rng, SUBJECTS), (design.sessions, 1))
    fit, hypothesis = template(design)
    fit = replace(fit, effects=maps)
    clusters = {"tfce": True, "cluster_threshold": FORMING_P} if data.neighbours else {}
    options = InferenceOptions(
        permutations=PERMUTATIONS, seed=int(rng.integers(1 << 30)), **clusters
    )
    permuted = permutation_test(fit.permutable(hypothesis), options, data.neighbours)
    tests, power = permuted.tests, [np.nan] * len(POWERS)
    flipped = [np.nanmin(tests[name].p) <= ALPHA if name in tests else np.nan for name in TESTS]
    # Without sessions the permuted statistic is the contrast's own, so the first studies check
    # that, and the others are spared learning the noise twice.
    is_t = hypothesis.weights.kind == "t"
    p = p_values(permuted.z, is_t)
    if design.sessions > 1 or seed[-1] < POWER_STUDIES or (is_t and len(p) < 10):
        contrast = fit.test(hypothesis)
        if design.sessions == 1:
            np.testing.assert_allclose(p, p_values(contrast.z, is_t), rtol=0.01)
        p = p_values(contrast.z, is_t)
        power = powers(fit, hypothesis, design, contrast, deviations * data.deviation)
    shares = [np.mean(p < level) for level in LEVELS.values()]
    return [any_finding(p), p.min() <= ALPHA / len(p), *flipped, *shares, len(p), *power]


_TEMPLATES = {}


def template(design):
    """A fit of the design, whose maps can be replaced, and its hypothesis."""
    key = design.formula, *(column.tobytes() for column in design.table.values())
    if key not in _TEMPLATES:
        table = pd.DataFrame(design.table).assign(participant_id=[f"s{k}" for k in range(SUBJECTS)])
        table = pd.concat([table.assign(session=name) for name in "xyz"[: design.sessions]])
        maps = np.random.default_rng(0).normal(size=(len(table), 2))
        fit = gf.fit_group(maps, table, design.formula, in_order=True)
        _TEMPLATES[key] = fit, fit.hypothesis(design.contrast)
    return _TEMPLATES[key]


def cells():
    """For each data, design and noise, the function from a range of seeds to their studies."""

    def studies(number, make_design, share, data, seeds):
        rows = [null_study(make_design, share, data, [number, seed]) for seed in seeds]
        return pd.DataFrame(rows, columns=[*FINDINGS, *LEVELS, "places", *POWERS], dtype=float)

    crossed = product(kinds_of_data().items(), DESIGNS.items(), NOISES.items())
    return {
        (data_name, name, noise): partial(studies, number, design, share, data)
        for number, ((data_name, data), (name, design), (noise, share)) in enumerate(crossed)
        if SUBJECTS * design(np.random.default_rng(0)).sessions <= data.most_maps
        and data.only in (None, (name, noise))
    }


def misses(studies):
    """The rates of cells, of designs and of kinds of data that are beyond chance."""
    verdict = Verdict()
    for by in (["data", "design", "noise"], ["design"], ["data"]):
        for names, own in studies.groupby(by):
            name = ", ".join(names)
            for test, hits in own[FINDINGS].dropna(axis=1, how="all").items():
                verdict.rate(f"{name}, {test}", hits.dropna(), ALPHA)
            places = round(own["places"].mean())
            verdict.spread_rate(f"{name}, p < 0.001", own["p < 0.001"], 0.001, places)
    return verdict.missed()


def power_misses(means):
    """Maps and tens of regions must not lose to the sandwich, and must gain on Welch's test."""
    many = means.drop(index="3 regions")
    weak = many.index[many["power"] < many["sandwich"] - 0.05]
    headline = means.loc["Smooth noise"].loc[[("6 v 24", "equal"), ("8 v 22", "everywhere")]]
    return [f"power beside the sandwich, {cell}" for cell in weak] + [
        f"power beside Welch's test, {cell}" for cell in headline.query("power < 1.6 * welch").index
    ]


def report(means, repeated):
    def rates(by):
        for name, own in means.groupby(by, sort=False):
            yield [
                name,
                *(mean_and_highest(own[test].dropna(), ALPHA) for test in FINDINGS),
                mean_and_highest(own["p < 0.001"], 0.001),
            ]

    def mean_and_highest(shares, nominal):
        highest = f" ({percent(shares.max(), nominal)})" * (len(shares) > 1)
        return percent(shares.mean(), nominal) + highest

    def power(cell):
        shares = means.loc[cell, ["power", "sandwich", "welch"]].dropna()
        return ", ".join(f"{100 * share:.0f}" for share in shares)

    shown = [("Smooth noise", noise) for noise in NOISES]
    shown += [(data, "equal") for data in ("Wager's maps", "30 regions")]
    shown += [("3 regions", noise) for noise in NOISES]
    designs = means.dropna(subset="power").index.unique("design")
    powers = [
        [f"{data}, {noise}", *(power((data, design, noise)) for design in designs)]
        for data, noise in shown
    ]
    header, again = [*FINDINGS, "p < 0.001"], ""
    if repeated:
        again = f"""
Among so many cells, some rates are high by chance. The {len(repeated)} that were over {SUSPECT:.0%}
were measured again in {FRESH_STUDIES} new studies each, and came to {percent(min(repeated))}% to
{percent(max(repeated))}%.
"""
    return f"""
## Groups and slopes with unequal noise

Each of {len(DESIGNS)} designs has {SUBJECTS} subjects, and is tried on smooth noise, on the real
maps of Wager et al. (2008) dealt out at random, and on 3 and 30 regions. Subjects' noise is equal,
unequal everywhere, or unequal in a fifth of the places. Where it is unequal, the first group has
twice the SD, or the SD grows with the root of the score. Skewed accuracies and long-tailed noise
are tried with 5 subjects against 25.

That makes {len(means)} cells of {STUDIES} null studies each. The tables give the percentage of
studies with any finding at 5%, and in the last column that of places with p < 0.001. The mean over
cells comes first, and the highest cell is in brackets.

{markdown_table(["Design", *header], rates("design"))}

{markdown_table(["Data", *header], rates("data"))}
{again}
**Power** is the percentage of places with p < 0.001, for an effect of {EFFECT} standard errors.
Cells give the default, then the HC2 sandwich with Bell and McCaffrey's degrees of freedom, then
Welch's test. The default learns each subject's noise from all places, so it gains most in maps.
Three regions teach it little, and there it can have less power than the other two.

{markdown_table(["Data and noise", *designs], powers)}
"""


@np.errstate(invalid="ignore")
def validate() -> Section:
    simulators, names = cells(), ["data", "design", "noise"]
    studies = pd.concat(
        {cell: run(range(STUDIES)) for cell, run in simulators.items()}, names=names
    )
    means, fresh = studies.groupby(names, sort=False).mean(), Verdict()
    for cell, rates in means[FINDINGS].iterrows():
        if len(suspects := rates.index[rates > SUSPECT]):
            again = simulators[cell](range(STUDIES, STUDIES + FRESH_STUDIES))
            for test in suspects:
                fresh.rate(f"{', '.join(cell)}, {test}, in new studies", again[test], ALPHA)
    default = Default(
        "Groups compared, and slopes",
        "Simulated and real maps of unequal noise",
        means[[*LEVELS, "FDR"]].mean().tolist(),
    )
    text = report(means, [share for _, share, *_ in fresh.rates])
    return Section(text, [default], [*misses(studies), *fresh.missed(), *power_misses(means)])
