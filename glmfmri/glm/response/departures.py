"""How much later than the subject's curve each voxel responds, over all conditions and runs."""

from collections.abc import Sequence

import numpy as np

from glmfmri.design import Design
from glmfmri.design.stimuli import delayed_columns
from glmfmri.glm.response.subject import DEPARTURES, SubjectResponse, evidence_weight, task_terms
from glmfmri.glm.response.whitened import WhitenedRun, fitted_rows, inverse_roots
from glmfmri.glm.run_fit import RunFit
from glmfmri.parallel import blocks, map_threads, serial_blas

NO_DEPARTURE = len(DEPARTURES) // 2
"""The index of zero in `DEPARTURES`."""
BLOCK = 2048  # voxels

_UNEXPLAINED = 2e-4  # the share of the changes that their basis may miss


class DepartureEvidence:
    """Sums over runs, from which the fit of the task at every departure follows.

    A delay changes the task columns X in only a few ways: X(δ) = X + Σₖ aₖ(δ)·Dₖ. So each voxel
    needs only its products with X and with each Dₖ, and the data can be let go.
    """

    def __init__(self, subject: SubjectResponse, designs: Sequence[Design]) -> None:
        """`designs` are those of all runs, made with `subject.response()`."""
        self.subject, self.terms = subject, task_terms(designs)
        with serial_blas():
            self.mixes, self.changes = _change_basis(subject, designs)
        size = (1 + self.mixes.shape[1]) * len(self.terms)
        self.gram = np.zeros((size, size))
        """Of the whitened [X, D₁, D₂, …]."""
        self.scores = np.zeros((size, 0), np.float32)
        """(the same columns, voxels): their products with the data, in units of the noise."""

    @classmethod
    def from_sums(
        cls, subject: SubjectResponse, terms: np.ndarray, **sums: np.ndarray
    ) -> "DepartureEvidence":
        """Saved evidence, from its `mixes`, `gram` and `scores`. No run can be added to it."""
        evidence = cls.__new__(cls)
        vars(evidence).update(sums, subject=subject, terms=terms.tolist())
        return evidence

    def add(self, index: int, run: RunFit, values: np.ndarray) -> None:
        """Count run `index`, given its `values` (volumes, voxels) and their fit."""
        design = run.design
        task = design.frame[list(design.stimuli)].to_numpy()
        columns = np.concatenate([task[:, None], self.changes[index]], axis=1)
        with serial_blas():
            whitened = WhitenedRun(run)
            white = whitened.beyond_nuisance(columns.reshape(len(columns), -1))
            filters = np.ascontiguousarray(whitened.as_filters(white).T)
            weights = np.nan_to_num(1 / whitened.noise_level()[0]).astype(np.float32)
        of_terms = [self.terms.index(term) for term in design.stimuli]
        places = np.arange(len(self.gram)).reshape(-1, len(self.terms))[:, of_terms].ravel()
        self.gram[np.ix_(places, places)] += white.T @ white
        if not self.scores.size:
            self.scores = np.zeros((len(self.gram), len(weights)), np.float32)

        def add_block(block: slice) -> None:
            products = filters @ fitted_rows(run, values, block)
            self.scores[places, block] += products * weights[block]

        map_threads(add_block, blocks(len(weights), BLOCK))

    def estimators(self) -> tuple[np.ndarray, np.ndarray]:
        """At each departure, rows that turn `scores` into independent standard normal values z.

        They are (departures, terms, scores). With them come R, such that Rᵀz are the amplitudes.
        """
        mixes = np.column_stack([np.ones(len(DEPARTURES)), self.mixes])
        select = np.kron(mixes[:, None, :], np.eye(len(self.terms)))
        roots = inverse_roots(select @ self.gram @ select.mT)
        return roots @ select, roots

    def explained(self) -> np.ndarray:
        """χ² (departures, voxels) of the whole task."""
        rows = self.estimators()[0]
        size = max(64, 4 * BLOCK // len(self.terms))
        voxels = blocks(self.scores.shape[1], size)
        parts = map_threads(lambda block: sums_of_squares(rows, self.scores[:, block]), voxels)
        return np.hstack(parts)

    def log_posterior(self) -> np.ndarray:
        """(departures, voxels), up to a constant in each voxel."""
        weight = evidence_weight(len(self.terms))
        return self.explained() * (weight / 2) + self.subject.log_prior[:, None].astype(np.float32)


def sums_of_squares(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """‖rows[δ] @ scores‖² (departures, voxels), for `rows` (departures, any, scores)."""
    values = rows.reshape(-1, len(scores)).astype(np.float32) @ scores
    return np.square(values, out=values).reshape(*rows.shape[:2], -1).sum(axis=1)


def _change_basis(
    subject: SubjectResponse, designs: Sequence[Design]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """aₖ(δ) as (departures, k), and each run's Dₖ as (volumes, k, terms): principal components."""
    kernel = subject.response().kernels[""]
    changes, products = [], np.zeros((len(DEPARTURES), len(DEPARTURES)))
    for design in designs:
        columns = delayed_columns(design.stimuli, design.frame_times, kernel, DEPARTURES)
        change = columns - columns[:, [NO_DEPARTURE]]
        sizes = np.linalg.norm(change, axis=(0, 1))
        scaled = change / np.where(sizes > 0, sizes, np.inf)
        products += np.tensordot(scaled, scaled, axes=((0, 2), (0, 2)))
        changes.append(change)
    variances, axes = np.linalg.eigh(products)
    mixes = axes[:, np.cumsum(variances) >= _UNEXPLAINED * variances.sum()]
    mixes[NO_DEPARTURE] = 0
    return mixes, [mixes.T @ change for change in changes]
