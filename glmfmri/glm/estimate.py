"""Estimates of contrast rows with their sampling covariance, as one run gives them."""

from dataclasses import astuple, dataclass

import numpy as np


@dataclass(frozen=True)
class VarianceError:
    """How uncertain an estimated covariance is, with δ its relative error (a q × q matrix).

    A classical variance with ν degrees of freedom has `scale` = `shape` = 2/ν.
    """

    scale: float
    """E[(tr δ / q)²]: the variance of the log of the overall variance."""
    shape: float
    """E[tr δ² / q], which adds the errors that differ between rows."""
    lasting: float = 0.0
    """The share that comes from pooling over voxels or runs, which every run of a voxel repeats."""

    @classmethod
    def classical(cls, dof: float) -> "VarianceError":
        return cls(2 / dof, 2 / dof)


@dataclass(frozen=True)
class Estimate:
    """q contrast rows in V voxels. Voxel v has covariance `scale[v] * covariance[model[v]]`."""

    effect: np.ndarray
    """(q, V), NaN where untested."""
    covariance: np.ndarray
    """(noise models, q, q)."""
    model: np.ndarray
    """(V,) index of each voxel's noise model."""
    scale: np.ndarray
    """(V,), NaN where untested."""
    error: VarianceError
    exception: tuple[np.ndarray, VarianceError] | None = None
    """A mask (V,) of voxels that have another error, and that error."""

    def errors(self, block: slice) -> np.ndarray:
        """(3, voxels or 1): the `scale`, `shape` and `lasting` of the error in these voxels."""
        usual = np.array(astuple(self.error))[:, None]
        if self.exception is None or not self.exception[0][block].any():
            return usual
        voxels, error = self.exception
        return np.where(voxels[block], np.array(astuple(error))[:, None], usual)
