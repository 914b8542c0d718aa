"""A design split into what a contrast tests and what it leaves, and how to rearrange it."""

from dataclasses import dataclass

import numpy as np

from glmfmri.errors import DesignError, NotEstimableError
from glmfmri.inference.rearrangements import BlockPermutations, Flips

_NOTHING = 1e-8  # of a vector of unit length


@dataclass(frozen=True, eq=False)
class Partition:
    """`basis` (maps, rank) is orthonormal: the null model's columns, then the `rows` tested.

    For one row, the coefficient of the last column has the sign of the contrast.
    """

    basis: np.ndarray
    rows: int
    absorbed: np.ndarray
    """(subjects, maps) indicators, for subjects' own means that are left out of `basis`."""

    @property
    def nuisance(self) -> int:
        return self.basis.shape[1] - self.rows


def split(design: np.ndarray, weights: np.ndarray, subjects: np.ndarray) -> Partition:
    """The null model is Xβ with Cβ = 0, whichever columns the contrast C mixes."""
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    x, c = design / lengths, weights / lengths
    inverse = np.linalg.pinv(x, rtol=1e-10)
    if not c.any() or np.abs(c @ inverse @ x - c).max() > 1e-6 * np.abs(c).max():
        raise NotEstimableError("The design holds no estimate of this contrast. Check its weights.")
    estimators = (c @ inverse).T[:, c.any(axis=1)]
    tested = _span(estimators / np.linalg.norm(estimators, axis=0))
    tested *= np.where(estimators[:, 0] @ tested < 0, -1, 1)
    nuisance = _span(_without(tested, _span(x)))
    absorbed = _own_means(subjects, nuisance)
    nuisance = _span(_without(absorbed.T / np.sqrt(absorbed.sum(axis=1)), nuisance))
    return Partition(np.hstack([nuisance, tested]), tested.shape[1], absorbed)


def choose(
    hypothesis: Partition,
    blocks: np.ndarray,
    subjects: np.ndarray,
    equal_variances: bool,
    asked: int,
    seed: int,
) -> Flips | BlockPermutations:
    """Permute where maps are exchangeable under the null; otherwise flip signs.

    Permuting keeps the mean, so it cannot test it. A subject's maps are dependent and change sign
    together, which for a pair is the same as exchanging the two. Subjects who differ in their
    noise are not exchangeable, whatever the statistic. They are mixed only if blocks have means
    that the model lacks, since flips would take those for effects.
    """
    nuisance = hypothesis.basis[:, : hypothesis.nuisance]
    is_repeated = subjects.max() + 1 < len(subjects)
    is_unequal = not equal_variances and _holds(hypothesis.basis, _indicators(blocks))
    if is_repeated or is_unequal or not _holds(nuisance, np.ones((1, len(subjects)))):
        return Flips(asked, seed, subjects)
    tested = hypothesis.basis[:, hypothesis.nuisance :]
    if all(np.ptp(tested[blocks == block], axis=0).max() < _NOTHING for block in set(blocks)):
        raise DesignError(
            "What this contrast tests is the same throughout each exchangeability block, so no "
            "permutation within blocks can test it. Leave the blocks out if the maps are "
            "independent, or else give one map for each block."
        )
    rows = hypothesis.basis
    kinds = np.array([np.argmax(np.abs(rows - row).max(axis=1) < _NOTHING) for row in rows])
    return BlockPermutations(asked, seed, kinds, blocks)


def _own_means(subjects: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
    """Subjects' indicators, if the null model holds them. Flips then never change their fit."""
    if subjects.max() + 1 == len(subjects):
        return np.empty((0, len(subjects)))
    members = _indicators(subjects)
    return members if _holds(nuisance, members) else members[:0]


def _indicators(codes: np.ndarray) -> np.ndarray:
    return (codes == np.arange(codes.max() + 1)[:, None]).astype(float)


def _holds(basis: np.ndarray, rows: np.ndarray) -> bool:
    return bool(np.abs(_without(basis, rows.T)).max() < 1e-6)


def _span(columns: np.ndarray) -> np.ndarray:
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, lengths > _NOTHING]


def _without(basis: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return columns - basis @ (basis.T @ columns)
