"""Fixed effects of independent estimates under a design, each weighted by its precision."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmfmri.errors import NotEstimableError
from glmfmri.glm.across_runs import independent_rows
from glmfmri.glm.combine import combine_across, combine_within
from glmfmri.glm.contrast import Contrast, ImageSpace
from glmfmri.glm.estimate import Estimate, VarianceError
from glmfmri.glm.expressions import Weights
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE, RANK_TOLERANCE
from glmfmri.models.linalg import truncated_svd


def estimate_of(contrast: Contrast) -> Estimate:
    """A t contrast as an input of `fixed_effects`, with its median degrees of freedom."""
    dof = contrast.dof[np.isfinite(contrast.dof)]
    error = VarianceError.classical(float(np.median(dof)) if len(dof) else 1.0)
    models = np.zeros(len(contrast.effect), int)
    return Estimate(contrast.effect[None], np.ones((1, 1, 1)), models, contrast.variance, error)


def require_estimable(design: pd.DataFrame, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """The design (estimates, k) and the contrast's independent rows (q, k), at full rank k."""
    place = np.array(weights.columns)[:, None] == design.columns.to_numpy()
    rows, span = (
        independent_rows(weights)[0] @ place,
        truncated_svd(design.to_numpy(), RANK_TOLERANCE).vt,
    )
    if np.abs(rows - rows @ span.T @ span).max() > ESTIMABLE_TOLERANCE:
        raise NotEstimableError(
            f"{weights.text!r} cannot be estimated: a column is 0 for every map, or repeats others."
        )
    return design.to_numpy() @ span.T, rows @ span.T


def fixed_effects(
    estimates: Sequence[Estimate],
    design: pd.DataFrame,
    weights: Weights,
    space: ImageSpace,
    unit: str,
) -> Contrast:
    """β = (XᵀWX)⁻¹XᵀWy, with W the inverse variances and a row of X for each estimate."""
    (loadings, tested), rows = require_estimable(design, weights), independent_rows(weights)[1]
    if loadings.shape[1] == 1 and not np.ptp(loadings):  # a mean, which needs no voxel in all runs
        combined = combine_within(estimates, rows @ tested / loadings[0])
    else:
        combined = combine_across(estimates, list(loadings[:, None]), tested, rows)
    return combined.as_contrast(weights, len(tested), space, unit)
