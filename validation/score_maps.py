"""Group tests of whole-brain maps of scores, where FDR reads p near one in a million.

One searchlight of pure noise gives a score's null values. Each study draws its subjects' maps from
those, less their mean, so places are independent. The designs are those whose scores are least
normal: few patterns, few conditions, and a model that rests on one pair.
"""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.inference.cutoffs import benjamini_hochberg, p_of
from validation.page import Default, Section, markdown_table
from validation.rates import FALSE_DISCOVERY_RATE, Verdict, any_finding

PLACES, STUDIES, SUBJECTS, SHAPE, RADIUS_MM = 70_000, 40, (10, 16, 40), (30, 30, 30), 4.3
RESPONDING, EFFECT_IN_ERRORS = 700, 6


def null_maps(trials: list[int], runs: int, kinds: str, rng: np.random.Generator) -> list:
    """Three subjects' results. `kinds` has a letter for each condition, or none for decoding."""
    conditions = np.repeat(np.arange(len(trials)), trials)
    results = []
    for _ in range(3):
        labels = np.concatenate([rng.permutation(conditions) for _ in range(runs)])
        table = pd.DataFrame({"trial_type": labels.astype(str)})
        table["run"] = np.repeat(np.arange(runs) + 1, len(conditions))
        noise = rng.standard_normal((*SHAPE, len(table)), np.float32)
        image = nib.Nifti1Image(noise, np.diag([3.0, 3, 3, 1]))
        if kinds:
            table["kind"] = np.array([*kinds])[labels]
            results.append(gf.rsa(image, "kind", table=table, searchlight=RADIUS_MM, noise="none"))
        else:
            results.append(gf.searchlight(gf.Patterns.open(image, table), radius=RADIUS_MM))
    return results


DESIGNS = {
    "Accuracy, 2 classes in 4 runs": ([1, 1], 4, ""),
    "Accuracy, 4 classes in 4 runs": ([1] * 4, 4, ""),
    "Accuracy, 8 classes in 3 runs": ([1] * 8, 3, ""),
    "RSA, 3 conditions, two alike": ([1] * 3, 6, "xxy"),
    "RSA, 4 conditions, two alike": ([1] * 4, 6, "xxyz"),
    "The same, and those two rare": ([1, 1, 8, 8], 6, "xxyz"),
}


def findings(fit: gf.GroupFit, subjects: int, rng: np.random.Generator) -> np.ndarray:
    """(studies, 2, 3): with the floor and without, any finding on one side, on two, and power."""
    pool = fit.effects[np.isfinite(fit.effects)]
    pool -= pool.mean()
    design = gf.fit_group(rng.normal(size=(subjects, 2))).design
    figures = []
    for _ in range(STUDIES):
        values = rng.choice(pool, (subjects, PLACES + RESPONDING))
        values[:, PLACES:] += EFFECT_IN_ERRORS * pool.std() / np.sqrt(subjects)
        contrast = replace(fit, design=design, effects=values).contrast("mean")
        for z in (contrast.z, replace(contrast, allowance=None).z):
            above, either = p_of(z, "positive"), p_of(z, "two")
            power = np.mean(benjamini_hochberg(above)[PLACES:] <= FALSE_DISCOVERY_RATE)
            figures.append([any_finding(above[:PLACES]), any_finding(either[:PLACES]), power])
    return np.reshape(figures, (STUDIES, 2, 3))


def validate() -> Section:
    rng, verdict, rows = np.random.default_rng(0), Verdict(), []
    for name, (trials, runs, kinds) in DESIGNS.items():
        results = null_maps(trials, runs, kinds, rng)
        fit = gf.fit_group(results, map_name="rsa kind" if kinds else None)
        figures = np.vstack([findings(fit, subjects, rng) for subjects in SUBJECTS])
        for side, hits in zip(("one side", "two sides"), figures[:, 0].T, strict=False):
            verdict.rate(f"{name}, {side}", hits, FALSE_DISCOVERY_RATE)
        floored, plain = 100 * figures.mean(axis=0)
        rows.append([name, *(f"{a:.0f} ({b:.0f})" for a, b in zip(floored, plain, strict=True))])
    text = f"""
## Whole-brain maps of scores

A group's mean of searchlight scores is tested with
[a floor on the variance](methods/groups.md#maps-of-scores). Each row has {STUDIES} null studies of
{PLACES:,} independent places for each of {", ".join(map(str, SUBJECTS))} subjects. The designs are
those whose scores are least normal. Cells give the percentage of studies with any finding by FDR,
and the percentage found of {RESPONDING} further places whose effect is {EFFECT_IN_ERRORS} standard
errors. The plain t test is in brackets. Real scores are bounded, so the floor costs more where
many subjects have the best possible one.

{markdown_table(["Scores", "Any, one-sided", "Any, two-sided", "Power"], rows)}
"""
    rates = np.nan, np.nan, verdict.mean("one side")
    default = Default("A group's whole-brain scores", "Searchlights of few patterns", rates)
    return Section(text, [default], verdict.missed())
