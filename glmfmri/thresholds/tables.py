"""The tables of a thresholded map: a row for each cluster, and a row for each peak."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.inference.clusters import Neighbours
from glmfmri.inference.cutoffs import evidence, p_of
from glmfmri.inference.peaks import find_peaks
from glmfmri.inference.resolutions import ActiveBounds
from glmfmri.io.geometry import AXES, hemispheres
from glmfmri.thresholds.inputs import StatMap, ZMap
from glmfmri.thresholds.member import Member


@dataclass(frozen=True, eq=False, repr=False)
class Clusters:
    """The surviving `columns`, and their clusters, numbered from 0 with the highest peak first."""

    columns: np.ndarray
    labels: np.ndarray
    peaks: np.ndarray
    """The highest column of each cluster."""

    @classmethod
    def of(cls, member: Member, passing: np.ndarray) -> "Clusters":
        """A column that has no neighbours, such as a parcel, is a cluster of its own."""
        columns, neighbours = np.flatnonzero(passing), member.geometry.neighbours
        labels = np.arange(len(columns))
        if neighbours is not None:
            labels = neighbours.label(columns, member.z[columns] < 0)
        large = np.bincount(labels)[labels] >= member.options.min_cluster_size
        columns, labels = columns[large], labels[large]
        order = np.argsort(-evidence(member.z[columns], member.sided), kind="stable")
        firsts = order[np.sort(np.unique(labels[order], return_index=True)[1])]
        ranks = np.empty(labels.max(initial=-1) + 1, int)
        ranks[labels[firsts]] = np.arange(len(firsts))
        return cls(columns, ranks[labels], columns[firsts])


def cluster_table(member: Member, clusters: Clusters, bounds: ActiveBounds) -> pd.DataFrame:
    """A row for each cluster: its size, its peak, and the least share of it that is active."""
    columns, labels, peaks = clusters.columns, clusters.labels, clusters.peaks
    table: dict[str, Any] = {"cluster": np.arange(1, len(peaks) + 1), "size": np.bincount(labels)}
    for name, extents in member.geometry.extents.items():
        table[name] = np.bincount(labels, extents[columns]).round(3)
    table |= _places(member, peaks)
    table |= {f"peak_{name}": values for name, values in _statistics(member, peaks).items()}
    if member.permutation is not None:
        test = member.permutation.tests[member.options.familywise]
        if member.options.familywise == "cluster":
            table["mass"] = test.scores[peaks]
        table["p_fwe"] = test.p[peaks]
    table["min_active_share"] = bounds.least_active(member.z[columns], labels) / table["size"]
    if atlas := member.atlas:
        table |= {"region": atlas.names_at(peaks), "make_up": atlas.make_up(columns, labels)}
    return pd.DataFrame(table)


def peak_table(member: Member, clusters: Clusters, corrected_p: np.ndarray) -> pd.DataFrame:
    """Its index holds each peak's column of the space."""
    chosen = _choose_peaks(member, clusters)
    peaks, labels = clusters.columns[chosen], clusters.labels[chosen]
    table: dict[str, Any] = {
        "cluster": labels + 1,
        "peak": np.arange(1, len(peaks) + 1) - np.searchsorted(labels, labels),
        "size": np.bincount(clusters.labels)[labels],
    }
    if member.geometry.neighbours is not None or member.space.parcels:
        table["hemisphere"] = hemispheres(member.space, peaks)
    table |= _places(member, peaks)
    contrast = member.contrast
    if contrast.kind == "t" and not isinstance(contrast, StatMap):
        table["effect"] = contrast.effect[peaks]
        table["standard_error"] = np.sqrt(contrast.variance[peaks])
    table |= _statistics(member, peaks)
    if member.options.threshold != "uncorrected":
        table["p_corrected"] = corrected_p[peaks]
    if member.atlas:
        table["region"] = member.atlas.names_at(peaks)
    return pd.DataFrame(table, index=peaks)


def _choose_peaks(member: Member, clusters: Clusters) -> np.ndarray:
    """Choose the peaks that the table lists, as indices into the clusters' columns."""
    columns, geometry, grid = clusters.columns, member.geometry, member.space.grid
    if geometry.neighbours is None:
        return np.argsort(clusters.labels)
    if grid is None:
        around = geometry.neighbours.among(columns)
    else:  # with faces alone, every voxel of a slanting ridge would be a peak
        indices = np.unravel_index(member.space.voxels[columns], grid.shape, order="F")
        around = Neighbours.of_voxels(np.transpose(indices), 26)
    return find_peaks(
        evidence(member.z[columns], member.sided),
        clusters.labels,
        around.table,
        geometry.positions(columns),
        member.options.peaks_per_cluster,
        member.options.peak_distance,
    )


def _places(member: Member, columns: np.ndarray) -> dict[str, Any]:
    places: dict[str, Any] = {}
    for name, values in member.geometry.fields.items():
        # Adding 0 turns −0 into 0.
        places[name] = values[columns].round(3) + 0.0 if name in AXES else values[columns]
    if "vertex" in places:
        places["vertex"] = pd.array(places["vertex"], "Int64")  # a CIFTI voxel has none
    return places


def _statistics(member: Member, columns: np.ndarray) -> dict[str, np.ndarray]:
    z, is_z = member.z[columns], isinstance(member.contrast, ZMap)
    statistics: dict[str, np.ndarray] = {} if is_z else {member.contrast.kind: member.stat[columns]}
    return statistics | {"z": z, "p_uncorrected": p_of(z, member.sided)}
