"""The factorisation and the marginal likelihood that least-squares models share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class TruncatedSVD:
    """`matrix ≈ u @ diag(s) @ vt` with `u` (n, rank), `s` (rank,) descending and `vt` (rank, p)."""

    u: np.ndarray
    s: np.ndarray
    vt: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.s)


def truncated_svd(matrix: ArrayLike, rtol: float | None = None) -> TruncatedSVD:
    """The thin SVD of an (n, p) matrix in float64, without singular values under `rtol`·s_max.

    `rtol` defaults to max(n, p)·eps. A matrix of zeros, or with no columns, has rank 0.
    """
    matrix = np.asarray(matrix, dtype=np.float64)
    if rtol is None:
        rtol = max(matrix.shape) * float(np.finfo(np.float64).eps)
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(s > rtol * s.max(initial=0.0))
    return TruncatedSVD(u[:, :rank], s[:rank], vt[:rank])


def ridge_minimum(
    s_squared: np.ndarray, projected: np.ndarray, residual_ss: ArrayLike, alphas: ArrayLike
) -> np.ndarray:
    """Q = min_w ‖y − Xw‖² + α‖w‖², with the arguments and shape of `ridge_log_evidence`.

    Q / dof is the noise variance that maximises the evidence at that α.
    """
    unexplained = 1 / (1 + s_squared / np.asarray(alphas, dtype=np.float64)[..., None])
    return unexplained @ projected**2 + residual_ss


def ridge_log_evidence(
    s_squared: np.ndarray,
    projected: np.ndarray,
    residual_ss: ArrayLike,
    dof: float,
    alphas: ArrayLike,
    noise_variance: ArrayLike | None = None,
) -> np.ndarray:
    """log p(y | α) for y = Xw + e, with e ~ N(0, σ²I), w ~ N(0, σ²/α·I) and X = U·diag(s)·Vᵀ:

        −½ [dof·log(2πσ²) + Σ log(1 + s²/α) + Q/σ²],    Q = residual_ss + Σ (Uᵀy)²·α/(α + s²)

    `s_squared` is (rank,), `projected` is Uᵀy (rank, targets), and `residual_ss` (targets,) is
    ‖y − UUᵀy‖². Unpenalised columns are first projected out of X and y, and `dof` is the number of
    samples less their rank. `alphas` are positive and may be infinite. σ² is `noise_variance`, or
    else its best value Q/dof. Returns (alphas, targets); a scalar α or 1-D y drops that axis.

    For runs that share α, add their evidences. If they share σ² too, make one call, with their
    `s_squared` and `projected` stacked and their `residual_ss` and `dof` summed.
    """
    alphas = np.asarray(alphas, dtype=np.float64)
    minimum = ridge_minimum(s_squared, projected, residual_ss, alphas)
    log_det = np.log1p(s_squared / alphas[..., None]).sum(axis=-1)
    if projected.ndim > 1:
        log_det = log_det[..., None]
    if noise_variance is None:
        # The floor keeps the evidence of an all-zero target finite.
        variance = np.maximum(minimum / dof, np.finfo(np.float64).tiny)
    else:
        variance = np.asarray(noise_variance)
    return -0.5 * (dof * np.log(2 * np.pi * variance) + log_det + minimum / variance)
