"""Anatomical names for clusters and peaks, and a bound on each region's active share."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.errors import InputError
from glmfmri.inference.resolutions import ActiveBounds
from glmfmri.io.regions import RegionColumns, Regions
from glmfmri.io.space import Space
from glmfmri.notices import as_notice

_MOST_PARTS = 4
_LEAST_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class PlacedAtlas:
    """An atlas on the columns of one space."""

    regions: RegionColumns
    title: str
    notices: tuple[str, ...] = ()

    @classmethod
    def of(cls, atlas: Any, space: Space) -> "PlacedAtlas | None":
        """Place an atlas on the data, to name clusters by.

        With no `atlas`, data in MNI space get one that has been fetched, or else None. The user did
        not ask for that one, so it never raises or warns.
        """
        if atlas is None:
            with suppress(InputError):
                if fetched := Regions.from_cache(space):
                    return cls(fetched.on(space), fetched.title)
            return None
        regions = Regions.of(atlas)
        placed = regions.on(space, may_be_elsewhere=True)
        notices = (notice for notice in placed.notices if as_notice(notice).code != "empty_regions")
        return cls(placed, regions.title, tuple(notices))

    def names_at(self, columns: np.ndarray) -> Any:
        """The region of each column. Unnamed labels stay whole numbers beside missing ones."""
        are_numbers = all(isinstance(name, int) for name in self.regions.names)
        names = self.regions.names_at(columns)
        return pd.array(names.tolist(), "Int64") if are_numbers else names

    def active_shares(
        self, z: np.ndarray, survives: np.ndarray, bounds: ActiveBounds
    ) -> pd.DataFrame:
        """A row for each region: its tested and surviving columns, and its least active share."""
        rows = []
        for name, columns in self.regions:
            if len(tested := columns[~np.isnan(z[columns])]):
                least = bounds.least_active(z[tested], np.zeros(len(tested), int))[0]
                rows.append((name, len(tested), survives[tested].sum(), least / len(tested)))
        return pd.DataFrame(rows, columns=["region", "voxels", "surviving", "min_active_share"])

    def make_up(self, columns: np.ndarray, labels: np.ndarray) -> list[str]:
        """For each cluster its largest parts, as in "Insula (62%); no label (30%)"."""
        codes, known = pd.factorize(self.regions.names_at(columns), use_na_sentinel=False)
        pairs, counts = np.unique(labels * len(known) + codes, return_counts=True)
        clusters, regions = np.divmod(pairs, max(len(known), 1))
        shares = counts / np.bincount(labels)[clusters]
        parts: list[list[str]] = [[] for _ in range(labels.max(initial=-1) + 1)]
        for k in np.argsort(-shares, kind="stable"):
            of_cluster, name = parts[clusters[k]], known[regions[k]]
            if not of_cluster or (len(of_cluster) < _MOST_PARTS and shares[k] >= _LEAST_SHARE):
                of_cluster.append(f"{'no label' if pd.isna(name) else name} ({shares[k]:.0%})")
        return ["; ".join(of_cluster) for of_cluster in parts]
