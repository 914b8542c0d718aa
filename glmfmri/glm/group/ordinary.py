"""The test of a group contrast that is estimated by ordinary least squares."""

import numpy as np

from glmfmri.glm.group.solver import ROUNDING, Tested, invert, times
from glmfmri.glm.group.unequal import UnequalNoise, WeightedDesign


def ordinary_test(
    values: np.ndarray, design: WeightedDesign, noise: UnequalNoise | None, univariate: bool
) -> Tested:
    """Test the design's rows on every measure of `values` (voxels, measures, subjects) at once.

    The covariance is C = A ⊗ S, for the design's spread A and the residuals' pooled covariance S.
    With no `noise` that gives Student's t, the classical F, or for several measures Hotelling's T².
    The `univariate` F is instead ‖effect‖² / tr C, with Greenhouse and Geisser's ε. Missing values
    must be 0.
    """
    voxels, measures, _ = values.shape
    whitened = values / np.sqrt(design.variances)
    residuals = whitened - times(times(whitened, design.basis), design.basis.mT)
    dof = np.round(design.freedom.sum(axis=1))
    scatter = np.einsum("vki,vli->vkl", residuals, residuals) / np.maximum(dof, 0.5)[:, None, None]
    rounding = ROUNDING * np.einsum("vki,vki->v", whitened, whitened) / values.shape[2]
    scatter[np.einsum("vkk->v", scatter) <= rounding] = design.assumed * np.eye(measures)
    usable = design.layout.estimates(design.rows) & (np.einsum("vkk->v", scatter) > rounding)
    effect = times(whitened, design.influence.mT).mT
    size, epsilon = effect[0].size, np.ones(voxels)
    covariance = np.einsum("vab,vkl->vakbl", design.spread, scatter).reshape(-1, size, size)
    with np.errstate(divide="ignore", invalid="ignore"):
        if univariate:
            total, direction = np.einsum("vaa->v", covariance), effect
            epsilon = total**2 / np.einsum("vab,vab->v", covariance, covariance) / size
            f = (effect**2).sum(axis=(1, 2)) / total
            repeats = np.einsum("vkk->v", scatter) ** 2 / np.einsum("vkl,vkl->v", scatter, scatter)
        else:
            precision, invertible = invert(scatter)
            direction, usable = invert(design.spread)[0] @ effect @ precision, usable & invertible
            repeats = (dof - measures + 1) / dof
            f = (effect * direction).sum(axis=(1, 2)) * repeats / size
        dof = dof * repeats
        if noise is not None:
            factor, dof = noise.correct(design.ratio(residuals, scatter, direction), dof, design)
            f, covariance = f / factor, covariance * factor[:, None, None]
    return Tested(effect.reshape(-1, size), covariance, f, dof, epsilon).only(usable)
