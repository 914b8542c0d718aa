"""Error rates of beyond and within at their edges, and the coverage of ICCs and pilots' effects."""

from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

import glmfmri as gf
from glmfmri.inference.intraclass import intraclass
from glmfmri.inference.power import pilot_effect
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict

SHAPE, ALPHA, TAIL, PERMUTATIONS = (8, 8, 6), 0.05, 0.001, 199
DESIGNS = {"Mean of 7": (7,), "Mean of 20": (20,), "6 noisier against 12": (6, 12)}
HYPOTHESES = [("beyond", 0.3), ("beyond", 2), ("within", 2)]
"""Sizes are in units of the noise's standard deviation."""
STUDIES, PLACES = 400, 20_000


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


def validate() -> Section:
    rng, verdict, rates = np.random.default_rng(0), Verdict(), {}
    corrections = ["FDR", "Bonferroni", "Maximum statistic", "Cluster mass", "p < 0.001"]
    for (name, groups), (test, size) in product(DESIGNS.items(), HYPOTHESES):
        outcomes = np.array([errors_at_edges(groups, test, size, seed) for seed in range(STUDIES)])
        rates[name, f"`{test}` {size:g}"] = outcomes.mean(axis=0)
        *findings, tails = outcomes.T
        for correction, hits in zip(corrections, findings, strict=False):
            if np.isfinite(hits).all():
                verdict.rate(f"{name}, {test} {size:g}, {correction}", hits, ALPHA)
        verdict.spread_rate(f"{name}, {test} {size:g}, tail", tails, TAIL, np.prod(SHAPE))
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
    pilots = [pilot_coverage(test, 2 * STUDIES, rng) for test in ("mean", "groups", "correlation")]
    for test, covered in zip(("mean", "groups", "correlation"), pilots, strict=True):
        verdict.rate(f"pilots of a {test}", 1 - covered, ALPHA, 2 * STUDIES)
    for cohort, covered in zip(cohorts, iccs.min(axis=1), strict=True):
        verdict.rate(f"ICCs of {cohort}", 1 - covered, ALPHA, PLACES)
    text = f"""
## Sizes, reliability and sample size

`beyond` and `within` test an effect against a size, and err most where the truth is just that size.
So each of {np.prod(SHAPE)} smooth voxels has that effect, in patches of both signs. Sizes are in
SDs of the noise. Cells give the share of {STUDIES} simulated groups with any finding at 5%, and the
last column a share of voxels.

{markdown_table(["Group", "Test", *corrections], rows)}

The 95% intervals of the ICC have this coverage in {PLACES:,} places, at the worst of true
consistencies of 0, 0.4 and 0.8, with and without a shift of half a standard deviation from each
session to the next.

{markdown_table(["Subjects", "Sessions", "Later ones lost", "Consistency", "Agreement"], of_iccs)}

In {2 * STUDIES:,} pilots of 12 subjects (a group), the interval of the effect held the truth in
{pilots[0]:.1%} for a mean, {pilots[1]:.1%} for two groups and {pilots[2]:.1%} for a correlation.
"""
    of_maps = np.nan, verdict.mean("tail"), verdict.mean("FDR")
    default = Default("`beyond` and `within`", "Simulated maps at the size itself", of_maps)
    return Section(text, [default], verdict.missed())
