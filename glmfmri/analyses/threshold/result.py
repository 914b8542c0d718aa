"""A thresholded map, and the table of its clusters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.errors import OptionError, suggestion
from glmfmri.glm.contrast import ImageSpace
from glmfmri.inference.permutation import PermutationResult
from glmfmri.io.geometry import Geometry


@dataclass(frozen=True, eq=False, repr=False)
class Thresholded:
    """What survives a threshold. Each array has a value per column of the space."""

    z: np.ndarray
    """z where it survives, 0 where it does not, and NaN where nothing was tested."""
    survives: np.ndarray
    cutoff: float | None
    """How far from 0 z must be. None for cluster mass and TFCE, which do not cut z itself."""
    method: str
    """fdr, bonferroni, uncorrected, fweVoxel, fweCluster or fweTfce."""
    label: str
    """The threshold in words, for a caption."""
    clusters: pd.DataFrame | None
    """A row per cluster, the highest peak first. None for a surface without a mesh."""
    space: ImageSpace
    permutation: PermutationResult | None = None
    notices: tuple[str, ...] = ()

    @property
    def p(self) -> dict[str, np.ndarray]:
        """Family-wise p-values by voxel, cluster and tfce, of the permutation tests that ran."""
        tests = self.permutation.tests if self.permutation else {}
        return {name: test.p for name, test in tests.items()}

    def image(self, name: str = "z") -> Any:
        """The thresholded z, or the family-wise p of voxel, cluster or tfce."""
        maps = {"z": self.z} | self.p
        if name not in maps:
            raise OptionError(f"This result has no {name!r} map. {suggestion(name, maps)}")
        return self.space.to_image(maps[name], "z" if name == "z" else "p")

    def __repr__(self) -> str:
        tested = np.count_nonzero(~np.isnan(self.z))
        clusters = "" if self.clusters is None else f", clusters: {len(self.clusters):,}"
        return f"<Thresholded, {self.label}: {self.survives.sum():,} of {tested:,}{clusters}>"


def cluster_table(
    columns: np.ndarray,
    labels: np.ndarray,
    strength: np.ndarray,
    geometry: Geometry,
    at_peak: dict[str, np.ndarray],
) -> pd.DataFrame:
    """`labels` numbers the cluster of each of `columns`. Other arrays have a value per column."""
    order = np.argsort(-strength[columns], kind="stable")
    firsts = order[np.sort(np.unique(labels[order], return_index=True)[1])]
    peaks, ranked = columns[firsts], labels[firsts]
    table = {"cluster": np.arange(1, len(peaks) + 1), "size": np.bincount(labels)[ranked]}
    for name, extents in geometry.extents.items():
        table[name] = np.bincount(labels, extents[columns])[ranked].round(3)
    for name, values in geometry.fields.items():
        table[name] = values[peaks].round(3) + 0.0 if name.endswith("_mm") else values[peaks]
    if "vertex" in table:
        table["vertex"] = pd.array(table["vertex"], "Int64")  # a CIFTI voxel has none
    return pd.DataFrame(table | {name: values[peaks] for name, values in at_peak.items()})
