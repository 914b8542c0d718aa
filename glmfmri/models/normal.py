"""Ridge and least squares for tall data by the normal equations, where those lose no accuracy."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf, dpotrs

from glmfmri.parallel import blocks

_LEAST_WORK = 1e6  # samples × features², below which the SVD takes no time either
_BLOCK_VALUES = 50_000  # a centred block stays in the cache
_WORST_CONDITION = 1e8  # beyond it, one step of refinement may not reach the SVD's accuracy
_HARMLESS_CONDITION = 1e3


def solve_normal(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, alpha: float, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """`coef` (t, p) and `intercept` (t,) from (XᵀWX + αI)·w = XᵀWy, for X (n, p) and y (n, t).

    It is None where the SVD should be used: for small or wide data, and for features that are
    nearly constant or nearly dependent.
    """
    n, p = x.shape
    if n <= p or n * p**2 < _LEAST_WORK:
        return None
    shares = fit_intercept * weights / weights.sum()
    x_mean, y_mean, roots = shares @ x, shares @ y, np.sqrt(weights)[:, None]
    is_weighted = (weights != 1).any()

    def centred() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        # Adding up p × p products costs little only if each is of many more rows than p.
        for rows in blocks(n, max(_BLOCK_VALUES // p, 8 * p)):
            part = x[rows] - x_mean
            if is_weighted:
                part *= roots[rows]
            yield part, (y[rows] - y_mean) * roots[rows]

    gram, moments = np.zeros((p, p)), np.zeros((p, y.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        for part, targets in centred():
            gram += part.T @ part
            moments += part.T @ targets
        varies = gram.diagonal() > np.maximum(1e-16 * weights.sum() * x_mean**2, 1e-200)
    if not (varies & np.isfinite(gram.diagonal())).all():
        return None
    gram.flat[:: p + 1] += alpha
    units = 1 / np.sqrt(gram.diagonal())[:, None]  # so that no feature's unit sets the condition
    gram *= units
    gram *= units.T
    norm = np.abs(gram).sum(axis=0).max()
    factor, failed = dpotrf(gram.T, overwrite_a=True, clean=False)
    if failed or (rcond := dpocon(factor, norm)[0]) < 1 / _WORST_CONDITION:
        return None
    coef = units * dpotrs(factor, units * moments)[0]
    if rcond < 1 / _HARMLESS_CONDITION:
        rest = sum(part.T @ (targets - part @ coef) for part, targets in centred()) - alpha * coef
        coef += units * dpotrs(factor, units * rest)[0]
    return coef.T, y_mean - x_mean @ coef
