"""Where to cut a volume."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from glmfmri.errors import OptionError
from glmfmri.report.volumes import Volume

Cut = tuple[int, int]
"""An axis, and a voxel index along it."""

Wanted = Mapping[int, int | Sequence[float]]
"""For each axis, a number of slices or their positions in mm."""

_MOST_SLICES = 7
_FEWEST_SLICES = 4


def default_cuts(volume: Volume, values: np.ndarray, is_thresholded: bool) -> list[Cut]:
    """Axial slices. Where few of them show anything, the other planes through the peak lead."""
    *others, axial = volume.planes
    cuts = cuts_along(volume, axial, values, _MOST_SLICES, is_thresholded)
    if len(cuts) >= _FEWEST_SLICES or not is_thresholded:
        return cuts
    return chosen_cuts(volume, values, is_thresholded, dict.fromkeys(others, 1)) + cuts


def chosen_cuts(
    volume: Volume, values: np.ndarray, is_thresholded: bool, wanted: Wanted
) -> list[Cut]:
    cuts: list[Cut] = []
    for axis, places in wanted.items():
        if isinstance(places, int):
            cuts += cuts_along(volume, axis, values, places, is_thresholded)
        else:
            cuts += [(axis, _index_at(volume, axis, mm)) for mm in places]
    return cuts


def cuts_along(
    volume: Volume, axis: int, values: np.ndarray, most: int, is_thresholded: bool = False
) -> list[Cut]:
    """Up to `most` slices, of which one holds the peak. None misses a thresholded map."""
    strength = np.moveaxis(np.fmax(np.abs(values), 0), axis, 0)
    sizes = np.moveaxis(volume.columns >= 0, axis, 0).sum(axis=(1, 2))
    usable = np.flatnonzero(sizes >= 0.2 * sizes.max())
    apart = float(np.ptp(usable)) / (3 * most)
    if is_thresholded and strength.any():
        chosen, usable = _through_clusters(strength, most), np.flatnonzero(strength.any((1, 2)))
    else:
        chosen, apart = _through_peaks(strength, most, apart), 0
    while len(chosen) < most and (free := np.setdiff1d(usable, chosen)).size:
        # The ends of what is usable show little, so they count as taken.
        ends = np.setdiff1d([usable - 1, usable + 1], usable)
        room = np.abs(free[:, None] - np.append(ends, chosen)).min(axis=1)
        if room.max() <= apart:
            break
        chosen.append(int(free[room.argmax()]))
    return [(axis, index) for index in sorted(chosen)]


def _through_clusters(strength: np.ndarray, most: int) -> list[int]:
    """The slice of the peak, and then of each heavy cluster whose core no slice crosses yet."""
    labels = ndimage.label(strength, np.ones((3, 3, 3)))[0].ravel()
    voxels = np.flatnonzero(labels)
    voxels = voxels[np.argsort(-strength.flat[voxels], kind="stable")]
    labels, slices = labels[voxels], voxels // strength[0].size
    heaviest = np.argsort(-np.bincount(labels, strength.flat[voxels]), kind="stable")[:-1]
    chosen = [int(slices[0])]
    for label in heaviest:
        if len(chosen) == most:
            break
        of_cluster = slices[labels == label]
        areas = np.bincount(of_cluster, minlength=len(strength))
        if 2 * areas[chosen].max() < areas.max() and of_cluster[0] not in chosen:
            chosen.append(int(of_cluster[0]))
    return chosen


def _through_peaks(strength: np.ndarray, most: int, apart: float) -> list[int]:
    peaks, totals = strength.max(axis=(1, 2)), strength.sum(axis=(1, 2))
    beside = np.pad(peaks, 1)
    peaks = np.where(peaks >= np.maximum(beside[:-2], beside[2:]), peaks, 0)
    chosen: list[int] = []
    for index in np.lexsort((-totals, -peaks))[: np.count_nonzero(peaks)]:
        if len(chosen) < most and all(abs(index - other) > apart for other in chosen):
            chosen.append(int(index))
    return chosen


def _index_at(volume: Volume, axis: int, mm: float) -> int:
    """The slice along `axis` that is nearest to a position in mm."""
    if not volume.is_oriented:
        raise OptionError("This image has no coordinates. Give cuts a number of slices.")
    centres = np.array([volume.slice_mm(axis, index) for index in range(volume.shape[axis])])
    index = int(np.abs(centres - mm).argmin())
    if not abs(centres[index] - mm) <= volume.voxel_mm[axis]:
        raise OptionError(
            f"The cut {'xyz'[axis]} = {mm:g} misses the brain. Choose one from "
            f"{centres.min():.0f} to {centres.max():.0f} mm."
        )
    return index
