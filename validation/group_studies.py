"""Error rates of planned group tests: `python -m validation.group_studies`.

The resting scans are under GLMFMRI_TEST_DATA.
"""

import argparse
import os
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, stats

import glmfmri as gf
from validation.noise_trials import random_events
from validation.page import markdown_table, write_section

ALPHA, LIMIT = 0.05, 0.06
SUBJECTS = 6, 12, 40
FACTORS = (3,), (8,), (2, 3), (3, 8)
REST_TR = 0.72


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
            for test in ("auto", "univariate"):
                fit = gf.fit_group(maps, within=within, within_test=test)
                contrast = fit.contrast(":".join(within))
                rows.append((kind, test, np.mean(contrast.p < ALPHA)))
            dofs = contrast.numerator_dof, contrast.numerator_dof * (subjects - 1)
            rows.append((kind, "uncorrected", np.mean(stats.f.sf(contrast.stat, *dofs) < ALPHA)))
    return pd.DataFrame(rows, columns=["noise", "test", "rate"])


def conjunctions(rng, studies):
    """Rates where one of two effects, whose errors correlate by 0.5, is present in 16 subjects."""
    rates = []
    for size in (0.5, 1, 3):
        shared, first, second = rng.normal(size=(3, 16, studies)) / np.sqrt(2)
        parts = [gf.fit_group(shared + y).contrast() for y in (first + size, second)]
        rates.append(np.mean(two_sided(gf.conjunction(parts)) < ALPHA))
    return rates


def small_groups(rng, studies):
    """Rates at p < 0.001 for a few subjects against 54, with equal and with trebled SDs."""
    rates = []
    for few, sd in product((2, 3, 4), (1, 3)):
        group = np.repeat(["a", "b"], [54, few])
        y = rng.normal(size=(len(group), studies)) * np.where(group == "b", sd, 1)[:, None]
        contrast = gf.fit_group(y, {"group": group}, "group").contrast("a - b")
        rates.append(np.mean(two_sided(contrast) < 0.001))
    return rates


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
    for spec in ("a - b", "a"):
        fit = gf.fit_group([each.contrast(spec) for each in fits])
        mean = fit.contrast("mean")
        flipped = gf.threshold(mean, permutable=fit.permutable("mean"))
        results = flipped, gf.threshold(mean, "bonferroni"), gf.threshold(mean, "fdr")
        found.append([result.survives.any() for result in results])
    return found


def span(rates, digits=1):
    return f"{100 * min(rates):.{digits}f}–{100 * max(rates):.{digits}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=20_000)
    parser.add_argument("--designs", type=int, default=200)
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    within = repeated_measures(rng, given.studies)
    both, few = conjunctions(rng, given.studies), small_groups(rng, 5 * given.studies)
    blocked = blocks(rng, given.studies // 10)
    folder = Path(os.environ["GLMFMRI_TEST_DATA"]) / "rest-hcp-parcels"
    scans = [np.load(path)["bold"] for path in sorted(folder.glob("*.npz"))]
    rest = np.mean([resting_study(scans, number) for number in range(given.designs)], axis=0)
    low, high = np.divide(stats.binom.interval(0.95, given.designs, ALPHA), given.designs)

    tests = {"univariate": "Greenhouse–Geisser", "auto": "Default", "uncorrected": "Plain F"}
    rows = [
        [noise, *(span(rates["rate"][rates["test"] == test]) for test in tests)]
        for noise, rates in within.groupby("noise", sort=False)
    ]
    findings = [
        [name, *(f"{rate:.1%}" for rate in rates)]
        for name, rates in zip(
            ("One condition less another", "One against rest"), rest, strict=True
        )
    ]
    text = f"""
## Planned group tests

`python -m validation.group_studies`. F tests within 6–40 subjects and 3–24 cells reject these
percentages of {given.studies:,} true nulls at 5%. The limit is 6%; the plain F assumes sphericity.

{markdown_table(["Errors", *tests.values()], rows)}

- A conjunction of an absent effect and one with Cohen's d of 0.5–3 rejects {span(both)}%.
- Groups of 2–4 against 54, with up to three times the SD, reject {span(few, 2)}% at 0.1%.
- With sites as `blocks`, 8 subjects with twice the SD against 22 have a family-wise error of
  {blocked:.1%} in {given.studies // 10:,} studies.

From the resting scans of {len(scans)} subjects (HCP parcels), the group test finds something in
these shares of {given.designs} made-up designs. Chance gives {low:.1%}–{high:.1%}.

{markdown_table(["Contrast", "Sign flips, maximum", "Bonferroni", "FDR"], findings)}
"""
    print(text)
    if not given.no_write:
        write_section("group_studies", text)
    corrected = within["rate"][within["test"] != "uncorrected"]
    targets = {
        "F tests within subjects reject at most 6%": corrected.max() <= LIMIT,
        "conjunctions reject at most 6%": max(both) <= LIMIT,
        "very small groups reject at most 0.2% at 0.1%": max(few) <= 0.002,
        "blocks hold the family-wise error": blocked <= 0.065,
        "resting scans agree with 5%": low <= rest[:, 0].min() and rest.max() <= high,
    }
    for target, is_met in targets.items():
        print(f"{'Met' if is_met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
