"""Linear mixed models in every place: REML estimates, and tests with Satterthwaite's dof."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from glmfmri.design.group.random import RandomTerm
from glmfmri.glm.group.likelihood import Likelihood, Structure
from glmfmri.glm.group.newton import minimise
from glmfmri.glm.group.small_sample import allowance
from glmfmri.glm.group.solver import Tested, invert
from glmfmri.parallel import Progress, map_threads, no_progress

RESIDUAL = "residual"

_STEP = 1e-6  # of forward differences, as a share of the roots' scales


@dataclass(frozen=True, eq=False)
class RemlFit:
    """The variances of a mixed model of `effects` (maps, places). Places lead the other arrays."""

    structure: Structure
    effects: np.ndarray
    roots: np.ndarray
    """(places, parameters), as `likelihood` defines them."""
    spread: np.ndarray
    """The covariance of the roots, as in `Minimum`."""
    coordinates: np.ndarray
    """(places, rank): the fixed effects in the structure's basis."""
    residual: np.ndarray
    """σ², or NaN where there is no fit, for whatever reason."""
    failed: np.ndarray
    """True where there were data to fit, and no minimum was found."""

    @cached_property
    def components(self) -> dict[str, np.ndarray]:
        """Each variance and covariance (places,), in the units of the maps and of the slopes."""
        components, first = {}, 0
        roots = self.structure.matrices(self.roots)
        for term, whitening in zip(self.structure.terms, self.structure.whitenings, strict=True):
            own = slice(first, first + len(whitening))
            factors, first = whitening @ roots[:, own, own], own.stop
            for row, column in combinations_with_replacement(range(len(whitening)), 2):
                names = ", ".join(dict.fromkeys([term.names[row], term.names[column]]))
                ratio = (factors[:, row] * factors[:, column]).sum(axis=1)
                components[f"{names} | {term.factor}"] = ratio * self.residual
        return components | {RESIDUAL: self.residual}

    def test(self, columns: np.ndarray, rows: np.ndarray, as_written: np.ndarray) -> Tested:
        """Test `rows` (q, rank), orthonormal, in some converged places.

        An estimate with the variance v has 2v² / var(v) degrees of freedom. For F, lmerTest pools
        those along the principal axes of the rows `as_written` (written rows, q), and so does this.
        """
        likelihood = Likelihood(self.structure, self.effects.take(columns, axis=1))
        roots = self.roots[columns]
        offsets = _STEP * np.eye(roots.shape[1] + 1, roots.shape[1])
        around = roots[:, None] + offsets * self.structure.scales(roots)[:, None]
        # For A = [X y]: AᵀV⁻¹A, its derivative by each root, (XᵀV⁻¹X)⁻¹ and (−β, 1)ᵀ.
        products = likelihood.weighted(around)[:, :, 0]
        changes, products = (products[:, :-1] - products[:, -1:]) / _STEP, products[:, -1]
        inverse = np.linalg.inv(products[:, :-1, :-1])
        residual = np.hstack([-inverse @ products[:, :-1, -1:], np.ones((len(roots), 1, 1))])
        effect, weights = self.coordinates[columns] @ rows.T, inverse @ rows.T
        covariance = rows @ weights
        directions = as_written.T @ np.linalg.eigh(as_written @ covariance @ as_written.T)[1]
        principal = np.pad(weights @ directions[:, :, -len(rows) :], ((0, 0), (0, 1), (0, 0)))
        # v is RSS times wᵀXᵀV⁻¹Xw. Both are quadratic forms in the products, as are their changes.
        forms = np.concatenate([residual, principal], axis=2)
        logs = np.einsum("vkra,vra->vak", changes @ forms[:, None], forms)
        logs /= np.einsum("vra,vra->va", products @ forms, forms)[:, :, None]
        slopes = logs[:, :1] - logs[:, 1:]
        doubt = np.einsum("vak,vkl,val->va", slopes, self.spread[columns], slopes)
        dof = _pooled(1 / (1 / likelihood.dof[:, None] + doubt / 2))

        covariance *= self.residual[columns, None, None]
        precision, invertible = invert(covariance)
        f = np.einsum("va,vab,vb->v", effect, precision, effect) / len(rows)
        tested = Tested(effect, covariance, f, dof, allowance=allowance(likelihood, rows))
        return tested.only(invertible & likelihood.coverage.estimates(rows))


def fit_reml(
    terms: Sequence[RandomTerm],
    basis: np.ndarray,
    effects: np.ndarray,
    progress: Progress = no_progress,
) -> RemlFit:
    """Fit `effects` (maps, places), with NaN where missing, on the orthonormal fixed `basis`."""
    structure, places = Structure(terms, basis), effects.shape[1]
    count = structure.pairs.shape[1]
    roots, spread = np.zeros((places, count)), np.zeros((places, count, count))
    coordinates, residual = np.full((places, len(basis.T)), np.nan), np.full(places, np.nan)
    failed = np.zeros(places, bool)

    def work(columns: np.ndarray) -> None:
        likelihood = Likelihood(structure, effects.take(columns, axis=1))
        best = minimise(likelihood)
        roots[columns], spread[columns] = best.roots, best.spread
        failed[columns] = likelihood.varies & ~best.converged
        products = likelihood.weighted(best.roots[:, None])[best.converged, 0, 0]
        shift = np.linalg.solve(products[:, :-1, :-1], products[:, :-1, -1:])[..., 0]
        rss = products[:, -1, -1] - np.einsum("vr,vr->v", products[:, :-1, -1], shift)
        fitted, length = columns[best.converged], likelihood.length[best.converged]
        residual[fitted] = rss * length**2 / likelihood.dof[best.converged]
        coordinates[fitted] = likelihood.ordinary[best.converged] + length[:, None] * shift

    wanted = np.isfinite(effects).any(axis=0)
    map_threads(work, structure.blocks(effects, wanted), progress, "Fitting the mixed model")
    return RemlFit(structure, effects, roots, spread, coordinates, residual, failed)


def _pooled(dofs: np.ndarray) -> np.ndarray:
    """The dof of an F with the same mean as q independent t² with `dofs` (places, q).

    With 2 or fewer there is no mean. lmerTest then takes 2, unless all are the same.
    """
    total = (dofs / np.maximum(dofs - 2, 1e-12)).sum(axis=1)
    pooled = 2 * total / np.maximum(total - dofs.shape[1], 1e-12)
    pooled[dofs.min(axis=1) <= 2] = 2
    return np.where(np.ptp(dofs, axis=1) < 1e-3, dofs.mean(axis=1), pooled)
