"""The restricted likelihood of a linear mixed model, in a block of places.

The model is y = Xβ + Zb + e, with var(e) = σ²I and var(y) = σ²V. The effects of each level of a
random term have the covariance σ²S², for a symmetric S. The parameters, or `roots`, are the upper
triangles of the terms' S. Any values are valid, so a variance of zero is no boundary. With β and σ²
profiled out, REML minimises the deviance

    log|V| + log|XᵀV⁻¹X| + ν log RSS,  for ν = maps − rank and RSS = min (y − Xβ)ᵀV⁻¹(y − Xβ).
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from glmfmri.design.group.random import RandomTerm
from glmfmri.glm.group.solver import ROUNDING, Coverage, in_blocks, times

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from glmfmri.glm.group.elimination import Products

_VALUES_PER_BLOCK = 1 << 21
_BLOCK_SIZES = 128, 4096  # multiples of the first fill the lanes of the elimination


class Structure:
    """What all places share: the random `terms` and the fixed `basis` (maps, rank), orthonormal.

    With `units` (maps,), codes of groups that share no random effect, each unit keeps products of
    its own with the basis and the data.
    """

    def __init__(
        self, terms: Sequence[RandomTerm], basis: np.ndarray, units: np.ndarray | None = None
    ) -> None:
        from glmfmri.glm.group.elimination import find_pattern  # numba is slow to load

        self.terms, self.basis = sorted(terms, key=lambda term: -term.levels.max()), basis
        self.whitenings = [*map(_whitening, self.terms)]
        units = np.zeros(len(basis), int) if units is None else units
        parts = [
            by_level(term.columns @ whitening, term.levels)
            for term, whitening in zip(self.terms, self.whitenings, strict=True)
        ]
        # Ones stand in for the data, which are each unit's last column.
        parts.append(by_level(np.column_stack([basis, np.ones(len(basis))]), units))
        columns, sizes = scipy.sparse.hstack(parts, "csr"), [len(term.names) for term in self.terms]
        self.pattern = find_pattern(columns, sizes, [term.levels.max() + 1 for term in self.terms])
        firsts = np.repeat(np.arange(columns.shape[1]), np.diff(self.pattern.starts))
        is_data = np.zeros(columns.shape[1], int)
        is_data[-parts[-1].shape[1] :][len(basis.T) :: len(basis.T) + 1] = 1
        powers = is_data[firsts] + is_data[self.pattern.partners]
        summands = _summands(columns, firsts, self.pattern.partners)
        self.summands = [(np.flatnonzero(powers == k), summands[powers == k]) for k in range(3)]
        """The entries with each power of y, and what multiplies it in each map (entries, maps)."""
        offsets = np.cumsum([0, *sizes])
        pairs = [np.add(np.triu_indices(size), offsets[k]) for k, size in enumerate(sizes)]
        self.pairs = np.hstack(pairs)
        """(2, parameters): each parameter's row and column, with all S on one block diagonal."""

    def matrices(self, roots: np.ndarray) -> np.ndarray:
        """`roots` (places, parameters) as block diagonal matrices."""
        return _symmetric(roots, *self.pairs)

    def scales(self, roots: np.ndarray) -> np.ndarray:
        """(places, parameters): over how large a change of each root the deviance bends."""
        spreads = (1 + (self.matrices(roots) ** 2).sum(axis=2)) ** 0.25
        return spreads[:, self.pairs[0]] * spreads[:, self.pairs[1]]

    def blocks(self, effects: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
        """The `wanted` columns of `effects` in blocks. Complete ones stay together."""
        values = max(len(self.pattern.partners), len(self.basis))
        size = int(np.clip(_VALUES_PER_BLOCK // values, *_BLOCK_SIZES))
        return in_blocks(wanted, np.isfinite(effects), size - size % _BLOCK_SIZES[0])


class Likelihood:
    """The products of some places' `values` (maps, places), which are NaN where missing.

    The data are replaced by their least-squares residuals, scaled to a length of 1. That changes
    no variance ratio, and keeps large means from costing precision.
    """

    def __init__(self, structure: Structure, values: np.ndarray) -> None:
        self.structure, basis, present = structure, structure.basis, np.isfinite(values)
        self.coverage = Coverage(basis, present.T[:1] if present.all() else present.T)
        residuals = values.astype(float)
        residuals[~present] = 0
        total = np.einsum("iv,iv->v", residuals, residuals)
        inverse = np.linalg.inv(self.coverage.gram(self.coverage.present) + self.coverage.unseen)
        self.ordinary = times((residuals.T @ basis)[:, None], inverse)[:, 0]
        """(places, rank): the least-squares coordinates."""
        residuals -= basis @ self.ordinary.T
        residuals[~present] = 0
        self.length = np.sqrt(np.einsum("iv,iv->v", residuals, residuals))
        rank = len(basis.T) - np.einsum("vrr->v", self.coverage.unseen).round()
        self.dof = np.broadcast_to(self.coverage.present.sum(axis=1) - rank, total.shape)
        self.varies = (self.length**2 > ROUNDING * total) & (self.dof > 1.5)
        residuals *= 1 / np.where(self.varies, self.length, 1)
        self.residuals = residuals

    @cached_property
    def _products(self) -> "Products":
        """A direction of the basis that no map shows gets a product of 1, and so drops out."""
        entries, summands = zip(*self.structure.summands, strict=True)
        of_design = summands[0] @ self.coverage.present.T.astype(float)
        rows, columns = np.triu_indices(len(self.structure.basis.T))
        of_design[-len(rows) :] += self.coverage.unseen[:, rows, columns].T
        values = of_design, summands[1] @ self.residuals, summands[2] @ self.residuals**2
        return tuple(zip(entries, values, strict=True))

    def deviance(self, places: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """The deviance (places, points) at `roots` (places, points, parameters); huge if none."""
        logs, rest = self._eliminate(places, roots, len(self.structure.basis.T))
        with np.errstate(all="ignore"):
            deviance = logs + self.dof[places, None] * np.log(rest[..., 0])
        return np.where(np.isfinite(deviance), deviance, 1e30)

    def weighted(self, roots: np.ndarray) -> np.ndarray:
        """[X y]ᵀV⁻¹[X y] of all places, (places, points, units, rank + 1, rank + 1)."""
        rest = self._eliminate(np.arange(len(roots)), roots, 0)[1]
        rows, columns = np.triu_indices(len(self.structure.basis.T) + 1)
        return _symmetric(rest.reshape(*roots.shape[:2], -1, len(rows)), rows, columns)

    def of_design(self, places: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log|V| (places, points) and XᵀV⁻¹X at `roots`, in a structure without units."""
        logs, rest = self._eliminate(places, roots, 0)
        products = _symmetric(rest, *np.triu_indices(len(self.structure.basis.T) + 1))
        return logs, products[..., :-1, :-1]

    def _eliminate(
        self, places: np.ndarray, roots: np.ndarray, fixed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        from glmfmri.glm.group.elimination import eliminate

        roots = np.ascontiguousarray(roots)
        return eliminate(self.structure.pattern, self._products, places, roots, fixed)


def _whitening(term: RandomTerm) -> np.ndarray:
    """W (q, q), which makes the term's columns orthonormal in an average level.

    The covariance is free, so this is the same model, whatever the origin and unit of a slope.
    """
    return np.linalg.inv(np.linalg.qr(term.columns, "r")) * np.sqrt(term.levels.max() + 1)


def by_level(values: np.ndarray, levels: np.ndarray) -> "csr_array":
    """`values` (maps, q) in columns of each level's own, (maps, levels · q)."""
    width = values.shape[1]
    columns = levels[:, None] * width + np.arange(width)
    return scipy.sparse.csr_array(
        (values.ravel(), columns.ravel(), np.arange(0, values.size + 1, width))
    )


def _summands(columns: "csr_array", firsts: np.ndarray, seconds: np.ndarray) -> "csr_array":
    """(entries, maps): what each map adds to the product of the `firsts` and `seconds` columns."""
    maps, width = columns.shape
    indices, values = columns.indices.reshape(maps, -1).astype(int), columns.data.reshape(maps, -1)
    left, right = np.triu_indices(values.shape[1])
    entries = np.searchsorted(
        firsts * width + seconds, indices[:, left] * width + indices[:, right]
    )
    places = entries.ravel(), np.arange(maps).repeat(len(left))
    products = (values[:, left] * values[:, right]).ravel()
    return scipy.sparse.csr_array((products, places), (len(firsts), maps))


def _symmetric(triangles: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    matrices = np.zeros((*triangles.shape[:-1], rows.max() + 1, rows.max() + 1))
    matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
    return matrices
