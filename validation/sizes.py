"""Error rates of beyond and within at their edges, and the coverage of ICCs and pilots' effects.

python -m validation.sizes [--studies N]
"""

import argparse
import os
import sys
import warnings
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

import glmfmri as gf
from glmfmri.inference.intraclass import intraclass
from glmfmri.inference.power import pilot_effect
from validation.page import markdown_table, write_section
from validation.rates import limit

SHAPE, ALPHA, TAIL, PERMUTATIONS = (8, 8, 6), 0.05, 0.001, 199
DESIGNS = {"Mean of 7": (7,), "Mean of 20": (20,), "6 noisier against 12": (6, 12)}
HYPOTHESES = [("beyond", 0.3), ("beyond", 2), ("within", 2)]
"""Sizes are in units of the noise's standard deviation."""
PLACES = 20_000


def smooth_noise(rng: np.random.Generator, maps: int) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=(*SHAPE, maps)), 1, mode="wrap", axes=(0, 1, 2))
    return noise / noise.std()


def errors_at_edges(groups: tuple[int, ...], test: str, size: float, seed: int) -> list[float]:
    """Whether each correction finds anything, and then the share of voxels with p < 0.001.

    Every voxel's true effect is +size or −size, in patches, so each finding is false.
    """
    rng = np.random.default_rng([seed, *groups, round(10 * size), len(test)])
    maps, table, spec = smooth_noise(rng, sum(groups)), None, "mean"
    if len(groups) > 1:
        maps[..., : groups[0]] *= 1.5
        table, spec = {"group": np.repeat(["a", "b"], groups)}, "a - b"
    maps[..., : groups[0]] += size * np.sign(smooth_noise(rng, 1))
    fit = gf.fit_group(nib.Nifti1Image(maps, np.eye(4)), table, "group" if table else "1")
    contrast, asked = fit.contrast(spec), {test: size}
    fdr = gf.threshold(contrast, **asked)
    p = stats.norm.sf(abs(fdr.member.z)) * 2 if test == "beyond" else stats.norm.sf(fdr.member.z)
    permuted = gf.threshold(
        contrast, permutable=fit.permutable(spec), permutations=PERMUTATIONS, seed=seed, **asked
    ).p
    by_cluster = permuted["cluster"].min() <= ALPHA if "cluster" in permuted else np.nan
    found = [fdr.survives.any(), p.min() * len(p) <= ALPHA, permuted["voxel"].min() <= ALPHA]
    return [*found, by_cluster, np.mean(p < TAIL)]


def icc_coverage(
    subjects: int, sessions: int, lost: float, rng: np.random.Generator
) -> list[float]:
    """For consistency and agreement, the lowest coverage over true consistencies and shifts."""
    subject, session = np.divmod(np.arange(subjects * sessions), sessions)
    kept = (session == 0) | (rng.random(len(session)) >= lost)
    covered = []
    for share, shift in product((0, 0.4, 0.8), (0, 0.5)):
        of_sessions = shift * np.arange(sessions)
        values = rng.normal(0, share**0.5, (subjects, PLACES))[subject] + of_sessions[session, None]
        values += rng.normal(0, (1 - share) ** 0.5, values.shape)
        for is_agreement in (False, True):
            truth = share / (1 + is_agreement * of_sessions.var(ddof=1))
            result = intraclass(values[kept], subject[kept], session[kept], is_agreement)
            covered.append(np.mean((result.ci_low <= truth) & (truth <= result.ci_high)))
    return np.reshape(covered, (-1, 2)).min(axis=0).tolist()


def pilot_coverage(test: str, pilots: int, rng: np.random.Generator) -> float:
    """The share of pilots of 12 (a group) whose interval holds the true effect of 0.5."""
    covered = 0
    for first, second in rng.normal(size=(pilots, 2, 12)):
        samples = {
            "mean": [first + 0.5],
            "groups": [first + 0.5, second],
            "correlation": [first, 0.5 * first + 0.75**0.5 * second],
        }
        _, low, high = pilot_effect(test, samples[test])
        covered += low <= 0.5 <= high
    return covered / pilots


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=400)
    count, rng = parser.parse_args().studies, np.random.default_rng(0)
    os.environ.setdefault("GLMFMRI_THREADS", "1")  # the studies are too small for threads
    warnings.simplefilter("ignore", gf.GlmfmriWarning)
    rates = {
        (name, f"`{test}` {size:g}"): np.mean(
            [errors_at_edges(groups, test, size, seed) for seed in range(count)], axis=0
        )
        for (name, groups), (test, size) in product(DESIGNS.items(), HYPOTHESES)
    }
    every = np.array([*rates.values()])
    highest = limit(ALPHA, count, int(np.isfinite(every[:, :-1]).sum()))
    rows = [
        [*names, *("Refused" if pd.isna(r) else f"{r:.1%}" for r in row[:-1]), f"{row[-1]:.3%}"]
        for names, row in rates.items()
    ]
    cohorts = [(10, 2, 0), (40, 2, 0), (40, 2, 0.3), (20, 4, 0.4)]
    iccs = np.array([icc_coverage(*cohort, rng) for cohort in cohorts])
    of_iccs = [
        [subjects, sessions, f"{lost:.0%}", *(f"{share:.1%}" for share in shares)]
        for (subjects, sessions, lost), shares in zip(cohorts, iccs, strict=True)
    ]
    pilots = [pilot_coverage(test, 2 * count, rng) for test in ("mean", "groups", "correlation")]
    corrections = ["FDR", "Bonferroni", "Maximum statistic", "Cluster mass", "p < 0.001"]
    text = f"""
### Sizes, reliability and sample size

`python -m validation.sizes` gives the share of {count:,} simulated groups with any finding at
5%, when each of {np.prod(SHAPE)} smooth voxels lies on an edge, in patches of both signs. Sizes
are in standard deviations of the noise. Chance allows {highest:.1%}.
The last column is a share of voxels.

{markdown_table(["Group", "Test", *corrections], rows)}

The 95% intervals of the ICC have this coverage in {PLACES:,} places, at the worst of true
consistencies of 0, 0.4 and 0.8, with and without a shift of half a standard deviation from each
session to the next.

{markdown_table(["Subjects", "Sessions", "Later ones lost", "Consistency", "Agreement"], of_iccs)}

In {2 * count:,} pilots of 12 subjects (a group), the interval of the effect held the truth in
{pilots[0]:.1%} for a mean, {pilots[1]:.1%} for two groups and {pilots[2]:.1%} for a correlation.
"""
    print(text)
    write_section("sizes", text)
    is_liberal = np.nanmax(every[:, :-1]) > highest or every[:, -1].max() > 1.5 * TAIL
    return int(is_liberal or iccs.min() < 0.93 or 1 - min(pilots) > limit(ALPHA, 2 * count, 3))


if __name__ == "__main__":
    sys.exit(main())
