"""Bias of regions defined by function, and error rates across regions, on noise."""

import numpy as np
import pandas as pd
from scipy import signal, stats

import glmfmri as gf
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict, margin

FITS, VOLUMES, VOXELS, BEST = 200, 80, 300, 15
STUDIES, SUBJECTS, REGIONS, ALPHA = 600, 14, 30, 0.05
IDS = [f"sub-{k:02}" for k in range(SUBJECTS)]
PEOPLE = pd.DataFrame({"participant_id": IDS, "arm": ["x"] * 5 + ["y"] * (SUBJECTS - 5)})


def functional(seed: int) -> list[float]:
    """One subject's a − b and a in the best voxels for a − b, and a − b chosen on all runs."""
    rng, runs = np.random.default_rng([1, seed]), []
    for _ in range(2 + seed % 2):
        kinds = rng.permutation([*"aaaabbbb"])
        events = pd.DataFrame({"onset": 6 + 18 * np.arange(8), "duration": 4, "trial_type": kinds})
        white = rng.normal(size=(VOLUMES, VOXELS)) + 0.3 * rng.normal(size=(VOLUMES, 1))
        runs.append(gf.Run(100 + signal.lfilter([1], [1, -0.4], white, axis=0), events, tr=2))
    fit = gf.fit_glm(runs)
    best = {"best": {"parcel": "all", "contrast": "a - b", "best": BEST}}
    regions = gf.Regions(masks={"all": np.ones(VOXELS, bool)}, functional=best)
    held_out = gf.region_table(fit, regions, ["a - b", "a"]).query("region == 'best'")
    contrast = fit.contrast("a - b")
    return [*held_out["effect"], contrast.effect[np.argsort(contrast.z)[-BEST:]].mean()]


def null_group(seed: int) -> dict[str, list[bool]]:
    """For each kind of test, whether any region is found, and how many have p < 0.05 and 0.001."""
    rng = np.random.default_rng([2, seed])

    def tests(correlation: float, spread: np.ndarray | float = 1, **options) -> list[bool]:
        shared, own = rng.normal(size=(SUBJECTS, 1)), rng.normal(size=(SUBJECTS, REGIONS))
        values = spread * (np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)
        values[rng.integers(SUBJECTS), :3] = np.nan
        frame = pd.DataFrame(values).rename_axis(columns="region").assign(participant_id=IDS)
        found = gf.region_tests(frame.melt("participant_id", value_name="effect"), **options)
        misses = (found["ci_low"] > 0) | (found["ci_high"] < 0)
        return [(found["p_fwe"] <= ALPHA).any(), misses.mean(), (found["p"] < 0.001).mean()]

    unequal = np.where(PEOPLE["arm"] == "x", 2, 1)[:, None]
    return {
        "Mean, independent regions, Holm": tests(0),
        "Mean, regions correlated at 0.6, permutations": tests(0.6, permutations=199, seed=seed),
        "5 against 9 with twice the SD, correlated at 0.3, default": tests(
            0.3, unequal, table=PEOPLE, formula="arm", contrasts="x - y"
        ),
    }


def validate() -> Section:
    effects, verdict, rows = np.transpose([functional(seed) for seed in range(FITS)]), Verdict(), []
    same, other, circular = (f"{row.mean():.3f}±{stats.sem(row):.3f}" for row in effects)
    for name, held_out in zip(("a - b", "a"), effects, strict=False):
        verdict.targets[f"{name} is unbiased"] = abs(held_out.mean()) <= margin(held_out, 4)
    outcomes = [null_group(seed) for seed in range(STUDIES)]
    for name in outcomes[0]:
        findings, excluding, tails = np.transpose([outcome[name] for outcome in outcomes])
        rows.append(
            [
                name,
                verdict.spread_rate(f"{name}, intervals", excluding, ALPHA, REGIONS),
                verdict.spread_rate(f"{name}, tail", tails, 0.001, REGIONS),
                verdict.rate(f"{name}, any finding", findings, ALPHA),
            ]
        )
    text = f"""
## Regions

A region that is defined by a contrast could bias that contrast. In {FITS} subjects of noise, the
region is the best {BEST} of {VOXELS} voxels for `a - b`. Its mean effect is {same} for
`a - b`, and {other} for `a`. If it were chosen on the runs that it is measured on, the
first would be {circular}.

Each row below has {STUDIES} null groups of {SUBJECTS} subjects with {REGIONS} regions.

{markdown_table(["Test", "95% intervals without 0", "p < 0.001", "Any finding"], rows)}
"""
    rates = [verdict.mean(word) for word in ("intervals", "tail", "any finding")]
    default = Default("A group's regions", f"{REGIONS} simulated regions", rates)
    return Section(text, [default], verdict.missed())
