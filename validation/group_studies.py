"""Error rates of planned group tests.

The resting scans are under GLMFMRI_TEST_DATA.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy import ndimage, stats

import glmfmri as gf
from validation.data import data_folder
from validation.noise_trials import random_events
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict, null_rates, spell

ALPHA, VOXELS, BLOCKED_STUDIES, REST_DESIGNS = 0.05, 20_000, 500, 80
SUBJECTS = 6, 12, 40
FACTORS = (3,), (8,), (2, 3), (3, 8)
REST_TR, PLACES = 0.72, 100
REST_CONTRASTS = {"One condition less another": "a - b", "One against rest": "a"}
CORRECTIONS = ["Sign flips, maximum", "Bonferroni", "FDR"]


def two_sided(contrast):
    return contrast.p if contrast.kind == "F" else 2 * np.minimum(contrast.p, 1 - contrast.p)


def roots(cells):
    """Square roots of covariances of the cells that are far from spherical."""
    lags = np.abs(np.subtract.outer(range(cells), range(cells)))
    return {
        "Neighbouring cells correlate by 0.8": np.linalg.cholesky(0.8**lags),
        "SDs from 1 to 4": np.diag(np.linspace(1, 4, cells)),
        "One cell has 5 times the SD": np.diag([5] + [1] * (cells - 1)),
    }


def repeated_measures(rng, studies):
    """The rate at which each F rejects the highest term of a design within subjects."""
    rows = []
    for subjects, sizes in product(SUBJECTS, FACTORS):
        within = {f"f{k}": [f"{'ab'[k]}{n}" for n in range(size)] for k, size in enumerate(sizes)}
        names = [*map("_".join, product(*within.values()))]
        for kind, root in roots(len(names)).items():
            y = root @ rng.normal(size=(subjects, len(names), studies))
            maps = {f"s{k}": dict(zip(names, cells, strict=True)) for k, cells in enumerate(y)}
            contrast = gf.fit_group(maps, within=within).contrast(":".join(within))
            setting = f"{subjects} subjects, cells {sizes}"
            rows.append((kind, "Default", setting, *null_rates(contrast.p, PLACES)))
            dofs = contrast.numerator_dof, contrast.numerator_dof * (subjects - 1)
            plain = null_rates(stats.f.sf(contrast.stat, *dofs), PLACES)
            rows.append((kind, "Plain F", setting, *plain))
    return pd.DataFrame(rows, columns=["noise", "test", "setting", "usual", "tail", "any"])


def conjunctions(rng, studies, verdict):
    """The highest rates where 16 subjects have one of two effects, whose errors correlate."""
    rates = []
    for size in (0.5, 1, 3):
        shared, first, second = rng.normal(size=(3, 16, studies)) / np.sqrt(2)
        parts = [gf.fit_group(shared + y).contrast() for y in (first + size, second)]
        rates.append(null_rates(two_sided(gf.conjunction(parts)), PLACES))
        verdict.null_rates(f"Conjunction with d = {size}", rates[-1], studies, PLACES)
    return np.max(rates, axis=0)


def small_groups(rng, studies, verdict):
    """The highest rates for a few subjects against 54, with equal and with trebled SDs."""
    rates = []
    for few, sd in product((2, 3, 4), (1, 3)):
        group = np.repeat(["a", "b"], [54, few])
        y = rng.normal(size=(len(group), studies)) * np.where(group == "b", sd, 1)[:, None]
        contrast = gf.fit_group(y, {"group": group}, "group").contrast("a - b")
        rates.append(null_rates(two_sided(contrast), PLACES))
        verdict.null_rates(f"{few} with SD {sd} against 54", rates[-1], studies, PLACES)
    return np.max(rates, axis=0)


def blocks(rng, studies):
    """Family-wise error for 8 subjects with twice the SD against 22, at two sites as blocks."""
    table = {"group": np.repeat(["a", "b"], [8, 22]), "site": np.arange(30) % 2}
    false = 0
    for seed in range(studies):
        y = ndimage.gaussian_filter1d(rng.normal(size=(30, 300)), 1)
        y = y * np.where(table["group"] == "a", 2, 1)[:, None] + table["site"][:, None]
        fit = gf.fit_group(y, table, "group", blocks="site")
        permutable = fit.permutable("a - b")
        found = gf.threshold(
            fit.contrast("a - b"), permutable=permutable, permutations=19, seed=seed
        )
        false += found.survives.any()
    return false / studies


def resting_study(scans, number):
    """(contrasts, corrections): whether anything is found in a made-up task that all share."""
    rng = np.random.default_rng([2, number])
    events = random_events(("block", "event")[number % 2], len(scans[0]) * REST_TR, rng)
    fits = [gf.fit_glm(gf.Run(scan, events, tr=REST_TR)) for scan in scans]
    found = []
    for spec in REST_CONTRASTS.values():
        fit = gf.fit_group([each.contrast(spec) for each in fits])
        mean = fit.contrast("mean")
        flipped = gf.threshold(mean, permutable=fit.permutable("mean"))
        results = flipped, gf.threshold(mean, "bonferroni"), gf.threshold(mean, "fdr")
        found.append([*(r.survives.any() for r in results), np.mean(two_sided(mean) < 0.001)])
    return found


def resting_rows(scans, verdict):
    outcomes = np.array([resting_study(scans, number) for number in range(REST_DESIGNS)])
    for name, (*findings, tails) in zip(REST_CONTRASTS, outcomes.transpose(1, 2, 0), strict=True):
        cells = [
            verdict.rate(f"Real rest, {name}, {correction}", hits, ALPHA)
            for correction, hits in zip(CORRECTIONS, findings, strict=True)
        ]
        places = scans[0].shape[1]
        yield [name, *cells, verdict.spread_rate(f"Real rest, {name}, tail", tails, 0.001, places)]


def validate() -> Section:
    rng, verdict = np.random.default_rng(0), Verdict()
    within = repeated_measures(rng, VOXELS)
    default = within[within["test"] == "Default"]
    for noise, _, setting, *rates in default.itertuples(index=False):
        verdict.null_rates(f"{noise}, {setting}", rates, VOXELS, PLACES)
    both, few = conjunctions(rng, VOXELS, verdict), small_groups(rng, 5 * VOXELS, verdict)
    blocked = verdict.rate("Blocks", blocks(rng, BLOCKED_STUDIES), ALPHA, BLOCKED_STUDIES)
    paths = sorted(data_folder().glob("rest-hcp-parcels/*.npz"))
    scans = [np.load(path)["bold"] for path in paths]
    worst = within.drop(columns="setting").groupby(["noise", "test"]).max()
    tests = ["Default", "Plain F"]
    rows = [
        [noise, *(spell(worst.loc[noise, test].to_numpy()) for test in tests)]
        for noise in within["noise"].unique()
    ]
    text = f"""
## Planned group tests

F tests of repeated measures are tried with 6 to 40 subjects and 3 to 24 cells, on {VOXELS:,}
independent voxels in maps of {PLACES}. The table gives the highest of
[the three rates](#how-to-read-this-page) over those settings. The plain F assumes that all
differences between cells are equally noisy, and is there for comparison.

{markdown_table(["Errors", *tests], rows)}

- A conjunction of an absent effect and one with Cohen's d of 0.5 to 3 gives at most {spell(both)}.
- Groups of 2 to 4 against 54, with up to three times the SD, give at most {spell(few)}.
- With sites as `blocks`, 8 subjects with twice the SD against 22 have a finding in
  {blocked}% of {BLOCKED_STUDIES} studies.

The whole chain from scans to a group's map is tried on the real rest of {len(scans)} subjects (HCP
parcels), who share a made-up design. Cells give the percentage of {REST_DESIGNS} designs with any
finding, and the last column that of parcels.

{markdown_table(["Contrast", *CORRECTIONS, "p < 0.001"], resting_rows(scans, verdict))}
"""
    of_rest = np.nan, verdict.mean("Real rest", "tail"), verdict.mean("Real rest", "FDR")
    of_repeats = default[["usual", "tail", "any"]].mean().tolist()
    defaults = [
        Default("Scans to a group's map", "Real rest of 10 subjects", of_rest),
        Default("F of repeated measures", "Simulated cells of unequal noise", of_repeats),
    ]
    return Section(text, defaults, verdict.missed())
