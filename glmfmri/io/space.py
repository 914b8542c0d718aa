"""The only place where images become columns and columns become images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import nibabel as nib
import numpy as np
from isal import isal_zlib
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.io.grid import Grid
from glmfmri.io.images import ImageLike, open_image, read_volume
from glmfmri.io.series import open_series

_INTENTS = {"t": "t test", "F": "f test", "z": "z score", "p": "p value", "effect": "estimate"}
_GZIP_WRAPPER = 31  # with no name and no time in it, so equal images give equal bytes


@dataclass(frozen=True, eq=False)
class Space:
    """The voxels that are analysed, and where they lie.

    `mask` is boolean, with the shape of `grid`, or 1-D for plain columns, which have no grid.
    Columns are in the order of `volume[mask]`, as in nilearn.
    """

    mask: np.ndarray = field(repr=False)
    grid: Grid | None = None

    @cached_property
    def voxels(self) -> np.ndarray:
        """For each column, its place in a volume as files store it: x changes fastest."""
        return np.ravel_multi_index(np.nonzero(self.mask), self.mask.shape, order="F")

    @property
    def n_columns(self) -> int:
        return len(self.voxels)

    @property
    def extension(self) -> str:
        """The ending of a file that holds what `encode` returns."""
        return ".nii.gz"

    def to_image(
        self, values: ArrayLike, intent: str | None = None, parameters: Sequence[float] = ()
    ) -> nib.Nifti1Image:
        """(columns,) or (k, columns) as a 3-D or 4-D float32 image, NaN outside the mask.

        `intent` is "t", "F", "z", "p", "effect" or any of nibabel's names for a NIfTI intent.
        `parameters` are its degrees of freedom: one for t, two for F, none where they vary.
        """
        grid, rows = self._require_grid(), np.asarray(values)
        if rows.ndim not in (1, 2) or rows.shape[-1] != self.n_columns:
            raise InputError(
                f"Values of shape {rows.shape} cannot fill a mask of {self.n_columns} voxels. "
                "Give one value per voxel, or a row of them for each volume."
            )
        volumes = np.full((*rows.shape[:-1], self.mask.size), np.nan, np.float32)
        with np.errstate(over="ignore"):
            volumes[..., self.voxels] = rows
        image = grid.image(volumes.reshape(*rows.shape[:-1], *grid.shape[::-1]).T)
        if intent is not None:
            image.header.set_intent(_INTENTS.get(intent, intent), tuple(parameters))
        return image

    def to_columns(self, image: ImageLike) -> np.ndarray:
        """An image on this grid as float64: (columns,) if it is 3-D, else (volumes, columns)."""
        grid = self._require_grid()
        opened, name = open_image(image, "map")
        if not grid.matches(own := Grid.of(opened, name)):
            raise InputError(f"{name} ({own}) is not on the data's grid ({grid}). Resample it.")
        if math.prod(opened.shape[3:]) == 1:
            return read_volume(opened, "map")[0][self.mask]
        series = open_series(opened)
        stored = [chunk.take(self.voxels, axis=1) for chunk in series.chunks()]
        return np.concatenate(stored, dtype=np.float64) * series.slope + series.intercept

    def mask_image(self) -> nib.Nifti1Image:
        """The mask as a uint8 image of 0 and 1."""
        return self._require_grid().image(self.mask.astype(np.uint8))

    def coordinates(self, column: int) -> tuple[float, float, float] | None:
        """Where a column lies, in mm; None for plain columns."""
        if self.grid is None:
            return None
        index = np.unravel_index(self.voxels[column], self.grid.shape, order="F")
        x, y, z = apply_affine(self.grid.mm_affine, index).tolist()
        return x, y, z

    def encode(self, image: nib.Nifti1Image) -> bytes:
        """The content of an image's file. Safe to call from several threads."""
        return isal_zlib.compress(image.to_bytes(), 1, _GZIP_WRAPPER)

    def _require_grid(self) -> Grid:
        if self.grid is None:
            raise InputError(
                "These data came as an array, so they have no place in an image. Use the arrays of "
                "results, or give the BOLD data as a file or a nibabel image."
            )
        return self.grid
