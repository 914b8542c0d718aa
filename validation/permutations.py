"""Family-wise error of the permutation tests over null studies, simulated and real.

The real maps are those of Wager et al. (2008), under GLMFMRI_TEST_DATA.

They are thinned 3×3×2-fold, and keep their missing values. Simulated maps are smooth, and have
missing slices. So few rearrangements as PERMUTATIONS make 5% attainable exactly.
"""

from collections.abc import Callable
from functools import partial

import nibabel as nib
import numpy as np
from scipy import ndimage, special, stats

from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.options import InferenceOptions
from glmfmri.inference.permutation import Permutable, permutation_test
from validation.data import data_folder
from validation.page import Default, Section, markdown_table
from validation.rates import Verdict, any_finding

ALPHA, PERMUTATIONS, FORMING_P = 0.05, 19, 0.01
STUDIES, SHAPE, FWHM_VOXELS = 600, (10, 10, 8), 3
TESTS = {"voxel": "Maximum", "cluster": "Cluster mass", "tfce": "TFCE"}

Study = Callable[[np.random.Generator], Permutable]


def smooth(rng: np.random.Generator, maps: int) -> np.ndarray:
    """Smooth noise. A tenth of the maps lack the lowest slice, and another tenth two."""
    noise = rng.standard_normal((maps, *SHAPE), np.float32)
    noise = ndimage.gaussian_filter(noise, FWHM_VOXELS / 2.355, mode="wrap", axes=(1, 2, 3))
    lost = rng.choice(3, (maps, 1, 1, 1), p=[0.8, 0.1, 0.1])
    return np.where(np.arange(SHAPE[2]) < lost, np.nan, noise / noise.std()).reshape(maps, -1)


def one_sample(data: np.ndarray) -> Permutable:
    return Permutable(data, np.ones((len(data), 1)), np.ones((1, 1)), "t")


def between(data: np.ndarray, sizes: tuple[int, ...]) -> Permutable:
    group, weights = np.repeat(range(len(sizes)), sizes), np.diff(np.eye(len(sizes)), axis=0)
    kind = "t" if len(sizes) == 2 else "F"
    return Permutable(data, np.eye(len(sizes))[group], weights, kind, equal_variances=True)


def mean(rng: np.random.Generator) -> Permutable:
    return one_sample(smooth(rng, 16) * rng.lognormal(0, 0.5, (16, 1)))


def mean_beside_covariate(rng: np.random.Generator) -> Permutable:
    age = stats.zscore(rng.normal(size=(20, 1)))
    return Permutable(smooth(rng, 20) + age, np.hstack([age**0, age]), np.eye(2)[:1], "t")


def groups(rng: np.random.Generator) -> Permutable:
    return between(1 + smooth(rng, 30), (8, 22))


def slope_at_sites(rng: np.random.Generator) -> Permutable:
    site, age = np.arange(24) % 3, rng.normal(size=24)
    score = age + site + rng.normal(size=24)
    data = smooth(rng, 24) * 2.0 ** site[:, None] + (age + site)[:, None]
    design = np.column_stack([score, age, np.eye(3)[site]])
    return Permutable(data, design, np.eye(5)[:1], "t", blocks=site)


def repeated(rng: np.random.Generator) -> Permutable:
    person, level = np.divmod(np.arange(36), 3)
    data = smooth(rng, 36) * 2.0 ** level[:, None] + 3 * np.nan_to_num(smooth(rng, 12))[person]
    design = np.hstack([np.eye(3)[level, 1:], np.eye(12)[person]])
    return Permutable(data, design, np.eye(14)[:2], "F", subjects=person)


def split(maps: np.ndarray, rng: np.random.Generator) -> Permutable:
    return between(rng.permutation(maps), (10, 20))


def own_covariate(maps: np.ndarray, rng: np.random.Generator) -> Permutable:
    """Each subject keeps their score and their noise, and a random sign removes any effect."""
    folder = data_folder() / "group-wager2008"
    score = np.loadtxt(folder / "Wager_2008_emotionreg_behavioral_data.txt", skiprows=1)[:, -1]
    design, complete = np.column_stack([score**0, score]), np.isfinite(maps).all(axis=0)
    residuals = np.where(complete, maps - design @ np.linalg.pinv(design) @ maps, np.nan)
    return Permutable(residuals * rng.choice([-1, 1], (len(maps), 1)), design, [[0, 1]], "t")


def pairs(maps: np.ndarray, rng: np.random.Generator) -> Permutable:
    first, second = np.split(rng.permutation(maps), 2)
    return one_sample(first - second)


def wager_maps() -> tuple[np.ndarray, Neighbours]:
    """The thinned maps (subjects, voxels), and which of their voxels touch."""
    paths = sorted((data_folder() / "group-wager2008").glob("*.hdr"))
    images = np.array([nib.load(path).get_fdata()[::3, ::3, ::2, 0] for path in paths])
    images[images == 0] = np.nan
    inside = np.isfinite(images).mean(axis=0) >= 0.5
    return images[:, inside], Neighbours.of_voxels(np.argwhere(inside))


def scenarios() -> dict[str, tuple[Study, Neighbours]]:
    simulated = {
        "Mean of 16 with unequal variances": mean,
        "Mean of 20 beside a covariate": mean_beside_covariate,
        "8 against 22, equal variances": groups,
        "Slope beside a correlated covariate, 3 sites as blocks": slope_at_sites,
        "F of 3 repeated measures of 12, not spherical": repeated,
    }
    maps, brain = wager_maps()
    real = {
        "Wager maps, 10 against 20, equal variances": partial(split, maps),
        "Wager maps on their own covariate, residuals flipped": partial(own_covariate, maps),
        "Wager maps, 15 differences of random pairs": partial(pairs, maps),
    }
    box = Neighbours.of_voxels(np.argwhere(np.ones(SHAPE)))
    return {name: (study, box) for name, study in simulated.items()} | {
        name: (study, brain) for name, study in real.items()
    }


def table_row(
    name: str, study: Study, neighbours: Neighbours, seeds: range, verdict: Verdict
) -> list[str]:
    """The scheme; the share of studies with a finding by each test and by FDR; and the tail."""
    findings, maps = [], []
    for seed in seeds:
        options = InferenceOptions(
            permutations=PERMUTATIONS, tfce=True, cluster_threshold=FORMING_P, seed=seed
        )
        permutable = study(np.random.default_rng([1, seed]))
        result = permutation_test(permutable, options, neighbours)
        findings.append([np.nanmin(result.tests[test].p) <= ALPHA for test in TESTS])
        maps.append(2 * special.ndtr(-np.abs(result.z[np.isfinite(result.z)])))
    row = [name, result.scheme]
    for title, hits in zip(TESTS.values(), np.transpose(findings), strict=True):
        row.append(verdict.rate(f"{name}, {title}", hits, ALPHA))
    if permutable.kind == "F":  # the plain F of repeated measures is only compared with its flips
        return [*row, "", ""]
    tails = [np.mean(p < 0.001) for p in maps]
    return [
        *row,
        verdict.rate(f"{name}, FDR", [*map(any_finding, maps)], ALPHA),
        verdict.spread_rate(f"{name}, p < 0.001", tails, 0.001, len(maps[0])),
    ]


def validate() -> Section:
    verdict = Verdict()
    rows = [
        table_row(name, *design, range(number * STUDIES, (number + 1) * STUDIES), verdict)
        for number, (name, design) in enumerate(scenarios().items())
    ]
    text = f"""
## Permutation tests of groups

Each row has {STUDIES:,} null studies, of simulated maps or of the 30 real maps of Wager et al.
(2008). Cells give the percentage of studies with any two-sided finding at 5%. Clusters are formed
at p = {FORMING_P}. The last two columns are for the same maps without permutations, and the very
last is a percentage of voxels.

{markdown_table(["Design", "Scheme", *TESTS.values(), "FDR", "p < 0.001"], rows)}
"""
    rates = np.nan, np.nan, verdict.mean("Maximum")
    default = Default("A group's permutation test", "Simulated and real maps", rates)
    return Section(text, [default], verdict.missed())
