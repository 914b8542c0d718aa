"""Decode between subjects and test groups, on subjects who are simulated from BOLD onwards.

Each subject has three runs of 64 voxels, and studies are drawn from their `fit_trials` patterns.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd

import glmfmri as gf
from glmfmri.datasets import simulate_study
from glmfmri.parallel import thread_count
from validation.decoding import work_alone
from validation.page import markdown_table, write_section

SHAPE, AFFINE = (4, 4, 4), np.diag([3.0, 3.0, 3.0, 1.0])
ATLAS = nib.Nifti1Image(np.repeat(np.arange(1, 5, dtype=np.int16), 16).reshape(SHAPE), AFFINE)
PERMUTATIONS, GROUP, COHORT, GROUPS = 39, 12, 60, 1000
BETWEEN = {
    "unequal": "20 patients and 40 controls",
    "site": "The same, with most patients at a site of other means and variances",
    "age": "The same, with older patients and an effect of age",
    "regression": "Age, which differs between such sites",
    "own codes": "Trials of 8 subjects, each with a code of their own",
}
PREVALENCES = (0.25, 0.5, 0.75, 1.0)


def trial_patterns(seed):
    study = simulate_study(
        seed=seed, subjects=1, runs=3, volumes=100, columns=64, design="event", effect=0,
        artefacts=False,
    )  # fmt: skip
    images = [nib.Nifti1Image(run.data.T.reshape(*SHAPE, -1), AFFINE) for run in study.runs(1)]
    runs = [
        gf.Run(image, run.events, tr=2.0) for image, run in zip(images, study.runs(1), strict=True)
    ]
    return gf.fit_trials(runs, np.ones(SHAPE, bool))


def with_code(patterns, rng):
    """A pattern of the subject's own, which tells the classes apart in the first region."""
    code = np.append(rng.standard_normal(16), np.zeros(48)) * patterns.data.std(axis=0)
    is_second = pd.factorize(patterns.table["trial_type"], sort=True)[0]
    return replace(patterns, data=patterns.data + np.outer(is_second, code).astype(np.float32))


def subject(seed):
    """The patterns, and their decoding: in regions, in spheres, and in regions with a code."""
    patterns, options = trial_patterns(seed), {"permutations": PERMUTATIONS, "seed": seed}
    coded = with_code(patterns, np.random.default_rng(seed))
    noise, signal = (gf.decode(p, atlas=ATLAS, alpha=16, **options) for p in (patterns, coded))
    return patterns, noise, gf.searchlight(patterns, radius=3, **options), signal


def between(pool, design, seed):
    """The score less chance, and whether its test rejects."""
    rng = np.random.default_rng(seed)
    chosen = [pool[k] for k in rng.choice(len(pool), COHORT, replace=False)]
    if design == "own codes":
        result = gf.decode(
            [with_code(p, rng) for p in chosen[:8]], alpha=64, permutations=19, seed=seed
        )
        return result.score - 0.5, result.p <= 0.05
    maps = np.array([p.data[p.table["usable"]].mean(axis=0) for p in chosen])
    maps, ill = maps / maps.std(), np.arange(COHORT) % 3 == 0
    north = rng.random(COHORT) < np.where(ill, 0.8, 0.25)
    age = rng.normal(45, 10, COHORT) + 10 * (ill if design == "age" else north)
    if design in ("site", "regression"):
        maps[north] = 1.5 * maps[north] + rng.standard_normal(64)
    if design == "age":
        maps += np.outer(age / 20, rng.standard_normal(64))
    table = pd.DataFrame({"id": range(COHORT), "ill": ill, "site": north, "age": age})
    covariates = {"unequal": None, "age": "age"}.get(design, "site")
    result = gf.decode(
        maps, "age" if design == "regression" else "ill", table=table, subjects="id",
        covariates=covariates, permutations=19, seed=seed,
    )  # fmt: skip
    return result.score - (result.balanced_chance or 0), result.p <= 0.05


def null_groups(regions, spheres, rng):
    """For each test, the share of noise that it rejects."""
    found = []
    for seed in range(GROUPS):
        chosen = rng.choice(len(regions), GROUP, replace=False)
        table = gf.decode_group([regions[k] for k in chosen], draws=199, seed=seed).regions
        maps = gf.decode_group([spheres[k] for k in chosen], draws=199, seed=seed).maps[""]
        found.append(
            {
                (place, test): rate
                for place, tests in (("Regions", table), ("Spheres", maps))
                for test, rate in {
                    "Mean, at each place": np.mean(tests["p"] <= 0.05),
                    "Mean, family-wise": np.any(tests["p_fwe"] <= 0.05),
                    "Prevalence above 0, family-wise": np.any(tests["prevalence"] > 0),
                }.items()
            }
        )
    return pd.DataFrame(found).mean()


def planted(noise, signal, share, rng):
    """The mean estimate and bound, and how often the bound is too high or shows a majority."""
    found = []
    for seed in range(GROUPS // 5):
        chosen = rng.choice(len(noise), GROUP, replace=False)
        group = [(signal if rng.random() < share else noise)[k] for k in chosen]
        row = gf.decode_group(group, draws=999, seed=seed).regions.iloc[1]
        bound = row["prevalence"]
        found.append([row["prevalence_estimate"], bound, bound > share, bound > 0.5])
    return np.mean(found, axis=0)


def report(count, studies, of_between, of_null, of_planted):
    rows = [
        [
            BETWEEN[name],
            f"{f[:, 0].mean():+.3f}±{error(f[:, 0]):.3f}",
            f"{100 * f[:, 1].mean():.1f}",
        ]
        for name, f in of_between.items()
    ]
    nulls = [
        [test, *(f"{100 * of_null[place, test]:.1f}" for place in ("Regions", "Spheres"))]
        for test in dict.fromkeys(test for _, test in of_null.index)
    ]
    shares = [
        [share, f"{estimate:.2f}", f"{bound:.2f}", f"{100 * over:.1f}", f"{100 * most:.1f}"]
        for share, (estimate, bound, over, most) in of_planted.items()
    ]
    outside = of_null[~of_null.between(0.03, 0.07)].index
    missed = "; ".join(f"{test} ({place.lower()})" for place, test in outside)
    return f"""
## Decoding in groups

`python -m validation.group_decoding` draws studies from {count} subjects of noise, and tests at 5%.
Between subjects, each row is {studies} studies, with confounds named as covariates.

{markdown_table(["Study", "Score − chance", "Rejected, %"], rows)}

Of {GROUPS:,} groups of {GROUP}, with {PERMUTATIONS} permutations each, these percentages reject:

{markdown_table(["Test", "4 regions and the mask", "64 spheres"], nulls)}

Outside 3–7%: {missed or "none"}.
With a code planted in a share of the population ({GROUPS // 5} groups each):

{markdown_table(["Share", "Estimate", "Lower bound", "Bound too high, %", "Majority, %"], shares)}
"""


def error(values):
    return values.std(ddof=1) / np.sqrt(len(values))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", type=int, default=300)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    with ProcessPoolExecutor(thread_count(), initializer=work_alone) as workers:
        subjects = workers.map(subject, range(arguments.subjects), chunksize=10)
        pool, noise, spheres, signal = zip(*subjects, strict=True)
        seeds = range(arguments.studies)
        of_between = {
            name: np.array([*workers.map(partial(between, pool, name), seeds, chunksize=50)])
            for name in BETWEEN
        }
    work_alone()
    of_null = null_groups(noise, spheres, rng)
    of_planted = {share: planted(noise, signal, share, rng) for share in PREVALENCES}
    text = report(len(pool), len(seeds), of_between, of_null, of_planted)
    print(text)
    if not arguments.no_write:
        write_section("group-decoding", text)
    targets = {
        f"{name}: at chance": abs(f[:, 0].mean()) <= 3 * error(f[:, 0])
        for name, f in of_between.items()
    }
    rates = {name: f[:, 1].mean() for name, f in of_between.items()} | dict(of_null)
    for name, rate in rates.items():
        targets[f"{name}: rejects 3–7%"] = 3 <= 100 * rate <= 7
    targets |= {
        f"a prevalence of {share} is recovered and bounded": abs(estimate - share) < 0.05 >= over
        for share, (estimate, _, over, _) in of_planted.items()
    }
    for target, is_met in targets.items():
        print(f"{'Met' if is_met else 'MISSED'}: {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
