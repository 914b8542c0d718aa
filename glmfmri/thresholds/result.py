"""A thresholded map, with its clusters and peaks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmfmri import display, hooks
from glmfmri.errors import InputError, OptionError, suggestion
from glmfmri.glm.contrast import ImageSpace
from glmfmri.inference.cutoffs import evidence
from glmfmri.inference.permutation import PermutationResult
from glmfmri.inference.resolutions import ActiveBounds
from glmfmri.io.regions import mask_columns
from glmfmri.public.arguments import checked
from glmfmri.saving import Savable
from glmfmri.table import Table
from glmfmri.thresholds.member import Member

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Thresholded(Savable):
    """What survives a threshold. Each array has a value per column of the space.

    >>> import glmfmri as gf, nibabel as nib, numpy as np
    >>> z = np.random.default_rng(0).normal(size=(10, 10, 10))
    >>> z[2:4, 2:4, 2:4] = 6
    >>> result = gf.threshold(nib.Nifti1Image(z, np.eye(4)), "bonferroni", statistic="z")
    >>> len(result.clusters), int(result.survives.sum())
    (1, 8)
    """

    z: np.ndarray
    """z where it survives, 0 where it does not, and NaN where nothing was tested."""
    survives: np.ndarray
    """True where the test is significant."""
    cutoff: float | None
    """How far from 0 z must be. None for cluster mass and TFCE, which do not cut z itself."""
    method: str
    """fdr, bonferroni, uncorrected, fweVoxel, fweCluster or fweTfce."""
    label: str
    """The threshold in words, for a caption."""
    space: ImageSpace
    """Where the columns lie. It turns arrays into images."""
    notices: tuple[str, ...]
    """What was decided or left out while thresholding."""
    member: Member
    """The map before it was thresholded. A result that was loaded from a folder has None."""
    bounds: ActiveBounds
    """What `min_active_share` needs to bound the share of truly active voxels in any set."""
    clusters: pd.DataFrame | None = None
    """A row per cluster, the highest peak first. None for a surface without a mesh."""
    peaks: pd.DataFrame | None = None
    """A row for each cluster's peak and sub-peaks, indexed by their columns. None as above."""
    permutation: PermutationResult | None = None
    """The permutation tests and their null distributions, if any were run."""
    regions: pd.DataFrame | None = None
    """With an atlas, each region's tested and surviving voxels, and its least active share."""
    atlas: str | None = None
    """The title of the atlas that gave the tables their column `region`."""
    p: dict[str, np.ndarray] = field(default_factory=dict)
    """Family-wise p-values by voxel, cluster and tfce, of the permutation tests that ran."""

    @checked
    def image(self, name: str = "z") -> Any:
        """The thresholded z, or the family-wise p of voxel, cluster or tfce."""
        maps = {"z": self.z} | self.p
        if name not in maps:
            raise OptionError(f"This result has no {name!r} map. {suggestion(name, maps)}")
        return self.space.to_image(maps[name], "z" if name == "z" else "p")

    def min_active_share(self, region: Any) -> float:
        """At least this share of the region's tested voxels is active, with 95% confidence.

        `region` is a mask, a sphere or `Regions`. It may be chosen after seeing the map, and any
        number may be tried. The confidence is 1 − `alpha` if a corrected threshold was given
        another `alpha`.
        """
        if self.member is None:
            raise InputError("A loaded result has no bounds. Threshold its contrast again.")
        z = self.member.z[mask_columns(region, self.member.space)[0]]
        z = z[~np.isnan(z)]
        if not len(z):
            raise InputError("Nothing was tested in the region. Give one in the data's space.")
        return float(self.bounds.least_active(z, np.zeros(len(z), int))[0] / len(z))

    @checked
    def plot(self, **options: Any) -> "Figure":
        """Draw what survives. The options are those of `glmfmri.report.plot_map`."""
        return hooks.plot("plot_map", self, **options)

    def _repr_html_(self) -> str:
        parts: list[str | Table] = [repr(self).strip("<>")]
        if self.peaks is not None:
            peaks = self.peaks.drop(columns=["standard_error", "t", "F"], errors="ignore")
            parts.append(Table(peaks, most=_MOST_ROWS))
        title = self.member.contrast.expression if self.member else "Thresholded map"
        return display.summary_html(title, parts, self.notices)

    def __repr__(self) -> str:
        tested = np.count_nonzero(~np.isnan(self.z))
        clusters = "" if self.clusters is None else f", clusters: {len(self.clusters):,}"
        return f"<Thresholded, {self.label}: {self.survives.sum():,} of {tested:,}{clusters}>"


def joint_tables(results: Sequence[Thresholded]) -> dict[str, pd.DataFrame]:
    """The `clusters` and `peaks` of both hemispheres, numbered anew with the highest peak first."""
    clusters = pd.concat({k: result.clusters for k, result in enumerate(results)})
    peaks = pd.concat({k: result.peaks for k, result in enumerate(results)})
    strength = evidence(clusters["peak_z"].to_numpy(float), results[0].member.sided)
    clusters = clusters.iloc[np.argsort(-strength, kind="stable")]

    def identities(table: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([table.index.get_level_values(0), table["cluster"]])

    peaks["cluster"] = identities(clusters).get_indexer(identities(peaks)) + 1
    peaks = peaks.sort_values(["cluster", "peak"], ignore_index=True)
    clusters = clusters.assign(cluster=np.arange(1, len(clusters) + 1)).reset_index(drop=True)
    clusters.insert(1, "hemisphere", peaks.loc[peaks["peak"] == 1, "hemisphere"].to_numpy())
    return {"clusters": clusters, "peaks": peaks}
