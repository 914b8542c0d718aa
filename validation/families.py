"""Error rates over two hemispheres, several contrasts, small volumes and conjunctions."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel as nib
import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage
from scipy import ndimage, spatial, stats

import glmfmri as gf
from glmfmri.thresholds.tables import Clusters
from validation.page import Default, Section, markdown_table
from validation.permutations import ALPHA, FORMING_P, PERMUTATIONS, TESTS
from validation.rates import Verdict

STUDIES, SIDE, SUBJECTS, FWHM_VERTICES = 400, 20, 14, 3
ROW, COLUMN = np.divmod(np.arange(SIDE**2), SIDE)
PATCH = (ROW - 7) ** 2 + (COLUMN - 7) ** 2 < 25
TAIL_Z = stats.norm.isf(0.001 / 2)
METHODS = ["FDR", "Bonferroni", *TESTS.values(), "Bounds"]


class Studies:
    """Groups on a flat mesh whose vertices' areas differ about tenfold."""

    def __init__(self, folder: Path) -> None:
        flat = np.column_stack([ROW, COLUMN])
        points = np.column_stack([(flat + 2) ** 1.5, 0 * ROW]).astype(np.float32)
        faces = spatial.Delaunay(flat).simplices.astype(np.int32)
        arrays = [GiftiDataArray(points, "pointset"), GiftiDataArray(faces, "triangle")]
        self.mesh = folder / "flat.surf.gii"
        nib.save(GiftiImage(darrays=arrays), self.mesh)
        maps = [GiftiImage(darrays=[GiftiDataArray(np.float32(ROW + k))]) for k in (1, 2, 4)]
        self.space = gf.fit_group(maps).space

    def noise(self, rng: np.random.Generator, maps: int) -> np.ndarray:
        """(maps, subjects, vertices). A subject's maps correlate at 0.2."""
        noise = rng.normal(size=(maps, SUBJECTS, SIDE, SIDE))
        noise += 0.5 * rng.normal(size=noise.shape[1:])
        noise = ndimage.gaussian_filter(noise, FWHM_VERTICES / 2.355, mode="wrap", axes=(2, 3))
        return noise.reshape(maps, SUBJECTS, -1) / noise.std()

    def errors(self, maps: np.ndarray, seed: int, join: Callable = list, mask=None) -> list[bool]:
        """Whether each of `METHODS` finds anything, then the share of tests with p < 0.001.

        `join` makes a family of the contrasts.
        """
        fits = [gf.fit_group(one) for one in maps]
        family = join([replace(fit.contrast("mean"), space=self.space) for fit in fits])
        permutables = [fit.permutable("mean") for fit in fits]
        fdr, bonferroni = (gf.threshold(family, way, mask=mask) for way in ("fdr", "bonferroni"))
        permuted = gf.threshold(
            family,
            permutable=permutables if len(family) == len(fits) else [permutables],
            mask=mask,
            mesh=self.mesh,
            permutations=PERMUTATIONS,
            tfce=True,
            cluster_threshold=FORMING_P,
            seed=seed,
        )
        return [
            *(any(result.survives.any() for result in results) for results in (fdr, bonferroni)),
            *(any(np.nanmin(result.p[test]) <= ALPHA for result in permuted) for test in TESTS),
            any(result.min_active_share(ROW >= 0) > 0 for result in fdr),
            np.mean([np.abs(c.z[ROW >= 0 if mask is None else mask]) > TAIL_Z for c in family]),
        ]

    def one_of_each(self, seed: int) -> dict[str, list]:
        rng = np.random.default_rng(seed)
        one_real = self.noise(rng, 2) + np.array([5, 0])[:, None, None]
        return {
            "Two hemispheres": self.errors(self.noise(rng, 2), seed),
            "Four contrasts": self.errors(self.noise(rng, 4), seed),
            "A small mask, with an effect all around it": self.errors(
                self.noise(rng, 1) + ~PATCH, seed, mask=PATCH
            ),
            "A conjunction, with one of two effects everywhere": self.errors(
                one_real, seed, lambda parts: [gf.conjunction(parts)]
            ),
        }

    def bounds(self, seed: int) -> tuple[bool, float]:
        """With an effect in the patch: whether any cluster's bound is too high, and the patch's."""
        (maps,) = self.noise(np.random.default_rng([1, seed]), 1) + 1.2 * PATCH
        contrast = replace(gf.fit_group(maps).contrast("mean"), space=self.space)
        result = gf.threshold(contrast, "uncorrected", alpha=FORMING_P, mesh=self.mesh)
        found = Clusters.of(result.member, result.survives)
        truth = np.bincount(found.labels, PATCH[found.columns]) / result.clusters["size"]
        is_wrong = (result.clusters["min_active_share"] > truth + 1e-9).any()
        return is_wrong or result.min_active_share(~PATCH) > 0, result.min_active_share(PATCH)


def validate() -> Section:
    with TemporaryDirectory() as folder:
        studies = Studies(Path(folder))
        outcomes = [studies.one_of_each(seed) for seed in range(STUDIES)]
        too_high, shares = np.transpose([studies.bounds(seed) for seed in range(STUDIES)])
    verdict, rows = Verdict(), []
    for name in outcomes[0]:
        *findings, tails = np.transpose([outcome[name] for outcome in outcomes])
        cells = [
            verdict.rate(f"{name}, {method}", hits, ALPHA)
            for method, hits in zip(METHODS, findings, strict=True)
        ]
        rows.append([name, *cells, verdict.spread_rate(f"{name}, tail", tails, 0.001, SIDE**2)])
    text = f"""
## Families, small volumes, conjunctions and bounds

A family is all the tests that are corrected together. Each row has {STUDIES} simulated groups of
{SUBJECTS} subjects, on an uneven mesh of {SIDE**2} vertices. Cells give the percentage of groups
with any false finding at 5%. "Bounds" are the lower bounds on the share of a cluster that is
active. The last column is a percentage of vertices.

{markdown_table(["Family", *METHODS, "p < 0.001"], rows)}

With an effect of 1.2 SD in one patch, some bound was too high in
{verdict.rate("a bound is too high", too_high, ALPHA)}% of groups. The bound for the patch itself,
which is wholly active, averaged {shares.mean():.0%}.
"""
    rates = np.nan, verdict.mean("hemispheres, tail"), verdict.mean("hemispheres, FDR")
    default = Default("Two hemispheres as one family", "Simulated surfaces", rates)
    return Section(text, [default], verdict.missed())
