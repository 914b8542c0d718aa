"""Many small L2 problems, such as spheres, whose folds each standardise the features differently.

All folds of a problem share its features X, so products go through X and the folds are rows of one
matrix product. That is several times faster than a Gram matrix for each fold. Shapes:

    features  (problems, samples, features), roughly centred
    scales    (problems, folds, features): 1 / SD in the fold's training samples, or 0 to leave out
    training  (folds, samples), boolean
"""

import numpy as np


def ridge_fold_scores(
    features: np.ndarray,
    scales: np.ndarray,
    training: np.ndarray,
    target: np.ndarray,
    alpha: np.ndarray,
    tol: float = 1e-5,
) -> np.ndarray:
    """Ridge scores (problems, folds, samples) for one `target` (samples,), less its training mean.

    Conjugate gradients solve (ZᵀZ + αI)·w = Zᵀy for the standardised training features Z, to a
    relative residual of `tol`. That is quick where α (problems,) is near the number of features,
    and so well conditioned that `features` may be float32.
    """
    mask = training.astype(features.dtype)
    scales, alpha = scales.astype(mask.dtype), alpha.astype(mask.dtype)
    target = ((target - target.mean()) / (unit := target.std() or 1)).astype(mask.dtype)
    shares = mask / mask.sum(axis=-1, keepdims=True)

    def scores_of(coef: np.ndarray) -> np.ndarray:
        scores = (coef * scales) @ features.mT
        scores -= np.vecdot(scores, shares)[..., None]
        return scores

    residual = (mask * (target - (shares @ target)[:, None])) @ features * scales
    coef, direction = np.zeros_like(residual), residual.copy()
    size = np.vecdot(residual, residual)
    enough = tol**2 * size
    while (active := size > enough).any():
        scores = scores_of(direction)
        scores *= mask
        product = scores @ features
        product *= scales
        product += alpha[:, None, None] * direction
        length = (size * active / np.where(active, np.vecdot(direction, product), 1))[..., None]
        coef += length * direction
        product *= length
        residual -= product
        previous, size = size, np.vecdot(residual, residual)
        direction *= (size * active / np.where(active, previous, 1))[..., None]
        direction += residual
    return scores_of(coef) * unit
