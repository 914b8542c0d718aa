"""Voxels turned to the nearest right, anterior and superior axes, with a background behind them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from nibabel import orientations
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from glmfmri.errors import InputError
from glmfmri.io.grid import Grid
from glmfmri.io.series import open_stack
from glmfmri.report import template
from glmfmri.table import signed

_BACKGROUND_MM = 2.0
_MOST_ZOOM = 8
_LEAST_DICE = 0.85
_LEAST_INSIDE = 0.7
_MNI_CODE = 4
_MNI_NAMES = ("MNI152", "MNI305", "MNIColin", "IXI549")
_BOX_CENTRE_MM = (0, -18)
_TEMPLATE_GREYS = np.append(255, 35 + 0.85 * np.arange(1, 256)).astype(np.uint8)


@dataclass(frozen=True, eq=False, repr=False)
class Volume:
    """Maps are never resampled, so an oblique grid is shown in its own planes."""

    columns: np.ndarray
    """(x, y, z): each voxel's column of the space, or −1."""
    affine: np.ndarray
    background: np.ndarray
    """uint8 grey, 255 where there is nothing, with `zoom` values per voxel along each axis."""
    kind: str
    """What the background is: template, mean or mask."""
    is_oriented: bool = True
    """If not, the axes are the file's, and `affine` only scales its voxel indices."""
    is_own: bool = False
    """Whether the subject's own anatomy has replaced that background."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.columns.shape

    @property
    def zoom(self) -> np.ndarray:
        return np.array(self.background.shape) // self.shape

    @cached_property
    def voxel_mm(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def planes(self) -> list[int]:
        """The axes across which a slice is a picture and not a line."""
        wide = [axis for axis in range(3) if min(np.delete(self.shape, axis)) > 1]
        return wide or [int(np.argmin(self.shape))]

    @cached_property
    def is_oblique(self) -> bool:
        return not _is_square(self.affine)

    def fill(self, values: np.ndarray) -> np.ndarray:
        """A value for each column, as a volume with NaN elsewhere."""
        return np.append(values.astype(np.float32), np.float32(np.nan)).take(self.columns)

    def slice_mm(self, axis: int, index: int) -> float:
        """Of an oblique slice, the coordinate of its centre."""
        centre = (np.array(self.shape) - 1) / 2
        centre[axis] = index
        return float(apply_affine(self.affine, centre)[axis])

    def slice_name(self, axis: int, index: int) -> str:
        mm = self.slice_mm(axis, index)
        if not self.is_oriented:
            return f"{'ijk'[axis]} = {round(mm / self.voxel_mm[axis])}"
        return f"{'xyz'[axis]} {'≈' if self.is_oblique else '='} {signed(mm)} mm"


def make_volume(
    grid: Grid, columns: np.ndarray, mean: np.ndarray | None = None, space_name: str | None = None
) -> Volume:
    """`columns` has the grid's shape, and `mean` a value for each column of the space."""
    if not grid.is_oriented:
        return _on_own_image(columns, np.diag([*grid.voxel_mm, 1.0]), mean, is_oriented=False)
    turn = orientations.io_orientation(grid.mm_affine)
    affine = grid.mm_affine @ orientations.inv_ornt_aff(turn, grid.shape)
    columns = np.ascontiguousarray(orientations.apply_orientation(columns, turn))
    inside, brain = columns >= 0, None
    if _is_square(affine) and (space_name is None or space_name.startswith(_MNI_NAMES)):
        brain = template.mni152_on(Grid(inside.shape, affine)) > 0
    # A BIDS name decides. Headers are often wrong, so without one the voxels must fit too.
    if brain is None or not (space_name or _fits(inside, brain, affine, grid.sform_code)):
        return _on_own_image(columns, affine, mean, is_oriented=True)
    zoom = np.clip(np.rint(voxel_sizes(affine) / _BACKGROUND_MM), 1, _MOST_ZOOM).astype(int)
    t1 = template.mni152_on(_finer(inside.shape, affine, zoom))
    box, affine = _box(inside | brain, affine)
    t1 = t1[tuple(slice(k * side.start, k * side.stop) for k, side in zip(zoom, box, strict=True))]
    return Volume(columns[box].copy(), affine, _TEMPLATE_GREYS[t1], "template")


def with_anatomy(volume: Volume, image: Any) -> Volume:
    """The volume over an anatomical image on any grid. It is cut to the brain, so no face shows."""
    stack = open_stack(image, "background")
    if stack.grid is None or stack.grid.is_oriented != volume.is_oriented:
        raise InputError(
            f"{stack.name} cannot be placed under the map. Give a volume in its space."
        )
    anatomy = np.nan_to_num(stack.scaled().mean(axis=0)).reshape(stack.shape, order="F")
    zoom, inside = volume.zoom, volume.background < 255
    if volume.kind != "template":
        zoom = np.clip(np.ceil(volume.voxel_mm / _BACKGROUND_MM), 1, _MOST_ZOOM).astype(int)
        filled = ndimage.binary_fill_holes(ndimage.binary_dilation(inside))
        inside = np.kron(filled, np.ones(zoom, bool))
    grid = (
        stack.grid if volume.is_oriented else Grid(stack.shape, np.diag([*stack.grid.voxel_mm, 1]))
    )
    values = _finer(volume.shape, volume.affine, zoom).resample(anatomy, grid)[inside]
    if not values.any():
        raise InputError(f"{stack.name} has no values where the map is. Give one in its space.")
    grey = np.full(inside.shape, 255, np.uint8)
    grey[inside] = as_grey(values)
    return replace(volume, background=grey, is_own=True)


def _finer(shape: tuple[int, ...], affine: np.ndarray, zoom: np.ndarray) -> Grid:
    """The grid that divides each voxel into `zoom` parts along each axis."""
    finer = np.diag([*1 / zoom, 1.0])
    finer[:3, 3] = (1 / zoom - 1) / 2
    return Grid(tuple(shape * zoom), affine @ finer)


def _on_own_image(
    columns: np.ndarray, affine: np.ndarray, mean: np.ndarray | None, is_oriented: bool
) -> Volume:
    """A volume whose background is the mean image, or else the mask."""
    box, affine = _box(columns >= 0, affine)
    columns = columns[box]
    if mean is None or not np.isfinite(mean).any():
        grey = np.where(columns >= 0, 200, 255).astype(np.uint8)
        return Volume(columns, affine, grey, "mask", is_oriented)
    grey = np.append(as_grey(mean), np.uint8(255))[columns]
    return Volume(columns, affine, grey, "mean", is_oriented)


def as_grey(values: np.ndarray) -> np.ndarray:
    """uint8, short of black and white so that colours show on it."""
    low, high = np.nanpercentile(values, [1, 99.5])
    low = min(low, 0.5 * high)  # or a uniform image would be stretched into noise
    share = np.clip(np.nan_to_num((values - low) / (high - low or 1)), 0, 1)
    return (55 + 175 * share).astype(np.uint8)


def _is_square(affine: np.ndarray) -> bool:
    return bool(np.allclose(affine[:3, :3] / voxel_sizes(affine), np.eye(3), atol=1e-3))


def _fits(inside: np.ndarray, brain: np.ndarray, affine: np.ndarray, sform_code: int) -> bool:
    """Whether the voxels `inside` the mask lie where the template's `brain` does."""
    shared, count = np.count_nonzero(brain & inside), np.count_nonzero(inside)
    if sform_code == _MNI_CODE:
        return bool(shared >= _LEAST_INSIDE * count)
    whole = template.mni152_mm3() / voxel_sizes(affine).prod()
    # Unmasked maps have no brain's shape, but SPM, FSL and AFNI all centre their box at one place.
    centre = apply_affine(affine, (np.array(inside.shape) - 1) / 2)
    is_usual_box = np.abs(centre[:2] - _BOX_CENTRE_MM).max() <= voxel_sizes(affine).max()
    share = shared / whole if is_usual_box else 2 * shared / (count + whole)
    return bool(share >= _LEAST_DICE)


def _box(wanted: np.ndarray, affine: np.ndarray) -> tuple[tuple[slice, ...], np.ndarray]:
    """The smallest box around the wanted voxels, and its affine."""
    (box,), moved = ndimage.find_objects(wanted.view(np.uint8)), affine.copy()
    moved[:3, 3] = apply_affine(affine, [side.start for side in box])
    return box, moved
