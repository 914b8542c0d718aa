"""Intraclass correlations of subjects who are measured repeatedly, with any values missing.

In the model y = subject + session + error, the mean squares of subjects after sessions (R), of
sessions after subjects (C) and of the error (E) have the expectations

    R = σ²ₑ + k₀σ²ₛ,    C = σ²ₑ + n₀σ²꜀,    E = σ²ₑ,

where k₀ and n₀ are the numbers of sessions and subjects if no value is missing (Henderson's third
method). The intervals are those of McGraw and Wong (1996), with k₀ and n₀ for those numbers.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from glmfmri.parallel import blocks, map_threads

FEWEST_SUBJECTS = 3

_UPPER_TAIL = 0.975
_VALUES_PER_BLOCK = 1 << 18


class Intraclass(NamedTuple):
    """Each has a value for each place, and the first three are NaN where there is no estimate."""

    icc: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    subjects: np.ndarray
    """How many have two values or more."""


def intraclass(
    effects: np.ndarray, subject: np.ndarray, session: np.ndarray, is_agreement: bool
) -> Intraclass:
    """σ²ₛ / (σ²ₛ + σ²ₑ), or for agreement σ²ₛ / (σ²ₛ + σ²꜀ + σ²ₑ), with its 95% interval.

    `effects` are (maps, places), with NaN where missing. `subject` and `session` number each map's
    from 0. A place needs two values of at least half of the subjects who have two maps.
    """
    shape = subject.max() + 1, session.max() + 1
    fewest = max(FEWEST_SUBJECTS, np.count_nonzero(np.bincount(subject) > 1) / 2)

    def of_block(places: slice) -> np.ndarray:
        block = effects[:, places].T
        values = np.full((len(block), *shape), np.nan)
        values[:, subject, session] = block
        repeated = (np.isfinite(values).sum(axis=2) > 1).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):  # places may be empty or constant
            estimates = _with_interval(*_mean_squares(values), is_agreement)
        return np.vstack([np.where(repeated >= fewest, estimates, np.nan), repeated])

    size = max(_VALUES_PER_BLOCK // (shape[0] * shape[1]), 1)
    return Intraclass(*np.hstack(map_threads(of_block, blocks(effects.shape[1], size))))


def _mean_squares(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """R, C and E, their degrees of freedom, and k₀ and n₀, of (places, subjects, sessions)."""
    present = np.isfinite(values)
    values = np.where(present, values, 0)
    counts = present.sum(axis=2, keepdims=True), present.sum(axis=1, keepdims=True)
    in_subject, in_session = (
        present * (values - values.sum(axis, keepdims=True) / np.maximum(count, 1))
        for axis, count in zip((2, 1), counts, strict=True)
    )
    # The normal equations of the sessions' effects, once the subjects' means are taken out.
    normal = counts[1] * np.eye(values.shape[2]) - (present / np.maximum(counts[0], 1)).mT @ present
    sizes, directions = np.linalg.eigh(normal)
    is_estimable = sizes > 1e-8
    explained = np.einsum("ps,psd->pd", in_subject.sum(axis=1), directions) ** 2 / sizes
    of_sessions = explained.sum(axis=1, where=is_estimable)
    of_error = np.maximum(np.square(in_subject).sum(axis=(1, 2)) - of_sessions, 0)
    of_subjects = np.square(in_session).sum(axis=(1, 2)) - of_error
    total, rank = present.sum(axis=(1, 2)), is_estimable.sum(axis=1)
    subjects, sessions = (np.count_nonzero(count, axis=(1, 2)) for count in counts)
    dofs = np.array([subjects + rank - sessions, rank, total - subjects - rank])
    squares = np.array([of_subjects, of_sessions, of_error]) / dofs
    # Values that differ only by rounding have no reliability.
    varies = of_subjects + of_error > 1e-20 * np.square(values).sum(axis=(1, 2))
    weights = np.array([total - sessions, total - subjects]) / dofs[:2]
    return np.where(varies, squares, np.nan), dofs, weights


def _with_interval(
    squares: np.ndarray, dofs: np.ndarray, weights: np.ndarray, is_agreement: bool
) -> np.ndarray:
    """The estimate and the ends of its interval, (3, places)."""
    (between, sessions, error), (k, n) = squares, weights
    unreliable = error + (sessions - error) / n if is_agreement else error

    def icc_if(between: np.ndarray) -> np.ndarray:
        # With many drop-outs the estimated total can reach 0 or less, which would turn the sign.
        of_subjects = between - error
        return of_subjects / np.maximum(of_subjects + k * unreliable, -of_subjects)

    icc, dof = icc_if(between), dofs[2]
    if is_agreement:  # Satterthwaite's, for the mixture of C and E that R is compared with
        share = k * np.maximum(icc, 0) / n
        parts = np.array([share * sessions, (1 - np.maximum(icc, 0) + share * (n - 1)) * error])
        dof = np.where(unreliable > 0, parts.sum(0) ** 2 / (parts**2 / dofs[1:]).sum(0), dof)
    low = icc_if(between / special.fdtri(dofs[0], dof, _UPPER_TAIL))
    return np.array([icc, low, icc_if(between * special.fdtri(dof, dofs[0], _UPPER_TAIL))])
