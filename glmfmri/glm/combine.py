"""From each run's estimate to one test, weighting runs by their precision.

The weights are themselves estimates. That makes the combination vary more than known weights
would, and makes its variance look smaller than it is; both are corrected (Meier's adjustment).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from glmfmri.glm.contrast import Contrast, ImageSpace
from glmfmri.glm.estimate import Estimate
from glmfmri.glm.expressions import Weights
from glmfmri.parallel import blocks, map_threads

_BLOCK_VALUES = 2**16


@dataclass(frozen=True)
class Combined:
    """Results for the rows asked for; `f` tests them all at once."""

    effect: np.ndarray
    """(rows, voxels)."""
    variance: np.ndarray
    """(rows, voxels)."""
    f: np.ndarray
    dof: np.ndarray

    def as_contrast(self, weights: Weights, rank: int, space: ImageSpace, unit: str) -> Contrast:
        """The test of `weights`, of whose rows `rank` are independent."""
        effect, variance, stat = self.effect, self.variance, self.f
        if weights.kind == "t":
            effect, variance, stat = effect[0], variance[0], effect[0] / np.sqrt(variance[0])
        return Contrast(
            weights.text, weights.kind, effect, variance, stat, self.dof, space, unit, rank
        )


def combine_within(estimates: Sequence[Estimate], rows: np.ndarray) -> Combined:
    """Pool runs that each estimate the same q quantities, and report `rows` (any, q) of those.

    A run counts in the voxels where it was tested.
    """
    count = rows.shape[1]
    precisions = [np.linalg.inv(estimate.covariance) for estimate in estimates]
    sizes = [np.exp(np.linalg.slogdet(precision)[1] / count) for precision in precisions]

    def combine(block: slice) -> Combined:
        information, score, inverse_scales = _pool(estimates, precisions, block)
        shares = inverse_scales * [
            size[estimate.model[block]] for size, estimate in zip(sizes, estimates, strict=True)
        ]
        tested = shares.any(axis=0)
        information[~tested] = np.eye(count)
        shares /= np.where(tested, shares.sum(axis=0), np.nan)
        covariance = _inverse(information)
        effect = np.einsum("vij,vj->vi", covariance, score)
        effect[~tested] = np.nan
        wald = np.einsum("vi,vi->v", effect, score)
        errors, leverage = _errors(estimates, block), shares * (1 - shares)
        return _report(errors, shares, leverage, effect, covariance, wald, rows)

    return _by_blocks(combine, len(estimates[0].scale), count)


def combine_across(
    estimates: Sequence[Estimate],
    loadings: Sequence[np.ndarray],
    tested: np.ndarray,
    rows: np.ndarray,
) -> Combined:
    """Test `tested` (q, k) of k quantities that runs share, when no run estimates it alone.

    Run r estimates `loadings[r]` (its own count, k) of them. `rows` (any, q) are reported. A voxel
    must have been tested in every run.
    """
    precisions = [np.linalg.inv(estimate.covariance) for estimate in estimates]

    def combine(block: slice) -> Combined:
        usable = np.all([np.isfinite(estimate.scale[block]) for estimate in estimates], axis=0)
        parts, score = [], np.zeros((len(usable), tested.shape[1]))
        for estimate, precision, loading in zip(estimates, precisions, loadings, strict=True):
            scale = np.where(usable, estimate.scale[block], 1.0)[:, None, None]
            weighted = loading.T @ (precision[estimate.model[block]] / scale)
            parts.append(weighted @ loading)
            score += np.einsum("vkj,jv->vk", weighted, estimate.effect[:, block])
        shared = _inverse(np.sum(parts, axis=0))
        estimator = shared @ tested.T
        covariance = tested @ estimator
        precision = _inverse(covariance)
        effect = np.einsum("vkq,vk->vq", estimator, score)
        pulls = [part @ estimator for part in parts]
        shares = np.array([_mean_trace(precision, estimator.mT @ pull) for pull in pulls])
        kept = np.array([_mean_trace(precision, pull.mT @ shared @ pull) for pull in pulls])
        shares[:, ~usable] = np.nan
        wald = np.einsum("vi,vij,vj->v", effect, precision, effect)
        errors = _errors(estimates, block)
        return _report(errors, shares, shares - kept, effect, covariance, wald, rows)

    return _by_blocks(combine, len(estimates[0].scale), tested.shape[1])


def _pool(
    estimates: Sequence[Estimate], precisions: Sequence[np.ndarray], block: slice
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ P (voxels, q, q), Σ P·b (voxels, q), and each run's 1/scale, zero where untested."""
    inverse_scales = np.nan_to_num([1 / estimate.scale[block] for estimate in estimates])
    count, voxels = len(estimates[0].effect), inverse_scales.shape[1]
    information, score = np.zeros((voxels, count, count)), np.zeros((voxels, count))
    for estimate, precision, weight in zip(estimates, precisions, inverse_scales, strict=True):
        weighted = precision[estimate.model[block]] * weight[:, None, None]
        information += weighted
        score += np.einsum("vij,jv->vi", weighted, np.nan_to_num(estimate.effect[:, block]))
    return information, score, inverse_scales


def _errors(estimates: Sequence[Estimate], block: slice) -> np.ndarray:
    """(3, runs, voxels or 1): every run's `Estimate.errors`."""
    return np.stack(
        np.broadcast_arrays(*(estimate.errors(block) for estimate in estimates)), axis=1
    )


def _report(
    errors: np.ndarray,
    shares: np.ndarray,
    leverage: np.ndarray,
    effect: np.ndarray,
    covariance: np.ndarray,
    wald: np.ndarray,
    rows: np.ndarray,
) -> Combined:
    """Allow for the error in the variances, given each run's `shares` (runs, voxels) of the whole.

    `leverage` is how much of that share moves to other runs when the run's weight is misjudged.
    F is matched to its first two moments, as Kenward and Roger do; for one row these are
    Satterthwaite's degrees of freedom, 1 / Σ (share² / dof).
    """
    count = effect.shape[1]
    scale, shape, lasting = errors

    def pooled(error: np.ndarray) -> np.ndarray:
        independent = np.sum(error * (1 - lasting) * shares**2, axis=0)
        return independent + np.sum(np.sqrt(error * lasting) * shares, axis=0) ** 2

    dof = 2 * (count + 2) / (count * pooled(scale) + 2 * pooled(shape))
    # With many runs of ν degrees of freedom each, this approaches the exact ν / (ν − 4).
    inflation = np.exp(
        np.sum(2 * shape * (1 - lasting) / (1 - np.minimum(shape, 0.5)) * leverage, 0)
    )
    f = wald / (count * inflation) * (1 + 2 / dof) / (1 + pooled(shape))
    variance = np.einsum("vri,ri->rv", rows @ covariance if count > 1 else rows * covariance, rows)
    return Combined(rows @ effect.T, variance * inflation, np.maximum(f, 0), dof)


def _inverse(matrices: np.ndarray) -> np.ndarray:
    return 1 / matrices if matrices.shape[-1] == 1 else np.linalg.inv(matrices)


def _mean_trace(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("vij,vji->v", left, right) / left.shape[-1]


def _by_blocks(combine: Callable[[slice], Combined], voxels: int, count: int) -> Combined:
    parts = map_threads(combine, blocks(voxels, max(64, _BLOCK_VALUES // count**2)))
    fields = zip(*((part.effect, part.variance, part.f, part.dof) for part in parts), strict=True)
    return Combined(*(np.concatenate(field, axis=-1) for field in fields))
