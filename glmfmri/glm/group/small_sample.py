"""What the p of a mixed model allows for variances that few subjects or families hardly settle.

Satterthwaite's test has two faults there. It takes the weights of the maps as known. And where a
variance is estimated as 0, its degrees of freedom jump to those of the residual, just when the
standard error is too small. Kenward and Roger's (1997) variance and degrees of freedom have neither
fault. They change little with the variances, so they are worked out at fixed ones, and depend only
on the design and on which maps a place has.
"""

import numpy as np

from glmfmri.glm.group.likelihood import Likelihood
from glmfmri.glm.group.newton import differences

# Each random effect's variance, over the error variance of its estimate in an average level.
_VARIANCE_RATIO = 3
_LEAST_INFORMATION = 1e-4  # for a variance that a place's maps cannot show


def allowance(likelihood: Likelihood, rows: np.ndarray) -> np.ndarray:
    """`Contrast.allowance` (2, places or 1) for `rows` (q, rank).

    Let Φ be the covariance of the estimates, scaled to I, and L = log|V| + log|XᵀV⁻¹X|. Primes are
    derivatives by the variances, in which V is linear. With ν residual degrees of freedom, the
    variances have the covariance W = (−L″/2 − L′L′ᵀ/2ν)⁻¹. The factor is 1 − Σ W·tr Φ″ / q. For
    D = Φ′ − I·L′/ν, the degrees of freedom are 1 / (1/ν + Σ Wₖₗ tr(DₖDₗ) / 2q).
    """
    structure, q = likelihood.structure, len(rows)
    # Places with the same maps have the same bytes here, and are worked out once.
    patterns = np.ascontiguousarray(np.packbits(likelihood.coverage.present, axis=1))
    _, firsts, of_place = np.unique(patterns.view(f"V{len(patterns.T)}").ravel(), True, True)

    def rises(offsets: np.ndarray) -> np.ndarray:
        """How L and Φ change, (patterns, 1 + q², points), for covariances times I + offsets."""
        change = structure.matrices(np.pad(offsets, ((1, 0), (0, 0))))
        root = np.eye(change.shape[1]) + change / 2 - change @ change / 8  # to second order
        roots = np.tile(_VARIANCE_RATIO**0.5 * root[:, *structure.pairs], (len(firsts), 1, 1))
        logs, gram = likelihood.of_design(firsts, roots)
        covariance = rows @ np.linalg.solve(gram, rows.T)
        scaled = np.linalg.inv(covariance[:, :1]) @ covariance
        both = np.dstack([logs + np.linalg.slogdet(gram)[1], scaled.reshape(*logs.shape, -1)])
        return (both[:, 1:] - both[:, :1]).mT

    slopes, bends = differences(rises, count := structure.pairs.shape[1])
    shares = slopes[:, :1] / likelihood.dof[firsts, None, None]
    information = -(bends[:, 0] + slopes[:, :1].mT @ shares) / 2
    spread = np.linalg.inv(information + _LEAST_INFORMATION * np.eye(count))
    factor = 1 - np.einsum("vkl,vakl->v", spread, bends[:, 1 :: q + 1]) / q
    moves = (slopes[:, 1:] - np.eye(q).reshape(-1, 1) * shares).reshape(-1, q, q, count)
    doubt = np.einsum("vkl,vabk,vbal->v", spread, moves, moves) / (2 * q)
    return np.maximum([factor, 1 / (1 / likelihood.dof[firsts] + doubt)], 1)[:, of_place]
