"""Which runs can estimate a contrast, and what they give together."""

from collections.abc import Sequence

import numpy as np

from glmfmri.errors import NotEstimableError, listing
from glmfmri.glm.combine import Combined, combine_across, combine_within
from glmfmri.glm.expressions import Weights
from glmfmri.glm.factorise import ESTIMABLE_TOLERANCE
from glmfmri.glm.run_fit import RunFit
from glmfmri.models.linalg import truncated_svd


def placement(names: Sequence[str], run: RunFit) -> np.ndarray:
    """(names, the run's columns) of zeros and ones. A name that the run lacks has a zero row."""
    return np.array([[name == column for column in run.columns] for name in names], dtype=float)


def can_estimate(run: RunFit, weights: Weights) -> bool:
    place = placement(weights.columns, run)
    return bool(place.any(axis=1).all()) and run.factors.estimable(weights.matrix @ place)


def independent_rows(weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal rows (q, columns) that span the contrast, and the contrast in terms of them."""
    lengths = np.linalg.norm(weights.matrix, axis=1, keepdims=True)
    basis = truncated_svd(weights.matrix / lengths, 1e-8).vt
    return basis, weights.matrix @ basis.T


def estimate_within(runs: Sequence[RunFit], weights: Weights) -> Combined:
    """Combine runs that can each estimate the whole contrast."""
    basis, rows = independent_rows(weights)
    estimates = [run.estimate(basis @ placement(weights.columns, run)) for run in runs]
    return combine_within(estimates, rows)


def estimate_across(runs: Sequence[RunFit], weights: Weights) -> tuple[Combined, tuple[int, ...]]:
    """Piece a contrast together from what each run can say about the columns that it names.

    Only those columns' effects are taken to be the same in every run. Also returns the runs used.
    """
    known = {}
    for index, run in enumerate(runs):
        place = placement(weights.columns, run)
        if len(rows := run.factors.estimable_basis(np.flatnonzero(place.any(axis=0)))):
            known[index] = rows, rows @ place.T
    stacked = np.vstack([np.zeros(len(weights.columns)), *(named for _, named in known.values())])
    shared = truncated_svd(stacked, ESTIMABLE_TOLERANCE).vt
    basis, rows = independent_rows(weights)
    if np.abs(basis - basis @ shared.T @ shared).max() > ESTIMABLE_TOLERANCE:
        raise NotEstimableError(_why_not_estimable(runs, weights))
    estimates = [runs[index].estimate(own) for index, (own, _) in known.items()]
    loadings = [named @ shared.T for _, named in known.values()]
    return combine_across(estimates, loadings, basis @ shared.T, rows), tuple(known)


def _why_not_estimable(runs: Sequence[RunFit], weights: Weights) -> str:
    dependent: dict[str, None] = {}
    for run in runs:
        rows = weights.matrix @ placement(weights.columns, run)
        if len(rows := rows[rows.any(axis=1)]):
            dependent |= dict.fromkeys(np.array(run.columns)[run.factors.dependent_columns(rows)])
    return (
        f"The contrast {weights.text!r} cannot be estimated, because the columns "
        f"{listing(dependent)} are linearly dependent, so the data cannot tell their effects "
        "apart. Remove or merge one of them, or test a combination that does not separate them."
    )
