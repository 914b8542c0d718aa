"""Ridge on some of the volumes, for every penalty at once, from one eigendecomposition."""

import numpy as np
from numpy.typing import ArrayLike

_RANK_TOLERANCE = 1e-10
_EXACT_COMPONENTS = 96


class Split:
    """With X = USVᵀ in the training rows, ridge predicts X·VS·(Uᵀy / (s² + α)) in any others.

    `features` is X (volumes, features), of all volumes, and `path` has the penalties of `gains`.
    """

    def __init__(self, features: np.ndarray, train: np.ndarray, path: ArrayLike = ()) -> None:
        self.features, self.train, self.path = features, train, np.asarray(path, np.float32)
        # Whichever of XXᵀ and XᵀX is smaller is decomposed.
        rows = features[train].astype(np.float64)
        is_wide = rows.shape[1] >= len(rows)
        s_squared, vectors = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
        kept = s_squared > _RANK_TOLERANCE * s_squared[-1]
        s_squared, vectors = s_squared[kept], vectors[:, kept]
        basis = vectors if is_wide else rows @ (vectors / np.sqrt(s_squared))
        self.basis, self.s_squared = basis.astype(np.float32), s_squared.astype(np.float32)
        """U, (training volumes, rank), and s², (rank,)."""

    def to_weights(self) -> np.ndarray:
        """VS, (features, rank), which turns coefficients in the basis into weights."""
        return self.features[self.train].T @ self.basis

    def to_predictions(self, rows: np.ndarray) -> np.ndarray:
        """X·VS, (rows, rank), which turns those coefficients into predictions of `rows`."""
        return np.linalg.multi_dot([self.features[rows], self.features[self.train].T, self.basis])

    def project(self, data: np.ndarray) -> np.ndarray:
        """Uᵀy, (rank, voxels), of `data` (all volumes, voxels)."""
        return self.basis.T @ data[self.train]

    def shrunk(self, projected: np.ndarray, alphas: np.ndarray) -> np.ndarray:
        """Uᵀy / (s² + α), for each voxel's own α."""
        return projected / (self.s_squared[:, None] + alphas.astype(np.float32))

    def gains(
        self, projected: np.ndarray, to_predictions: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """(path, voxels): by how much ridge lowers the sum of squares of `held` (rows, voxels).

        That is 2yᵀŷ − ŷᵀŷ. The first term, which says whether a fit carries over, is exact. So is
        the second among the largest components. Products of different smaller ones average zero
        and are left out, so a whole path of penalties costs little more than one prediction.
        """
        factors = 1 / (self.s_squared + self.path[:, None])
        agreement = factors @ (projected * (to_predictions.T @ held))
        lengths = np.einsum("tk,tk->k", to_predictions, to_predictions)
        small, large = slice(-_EXACT_COMPONENTS), slice(-_EXACT_COMPONENTS, None)
        size = (factors**2 * lengths)[:, small] @ np.square(projected[small])
        overlaps = to_predictions[:, large].T @ to_predictions[:, large]
        for row, shrinkage in zip(size, factors[:, large], strict=True):
            mixed = (overlaps * np.outer(shrinkage, shrinkage)) @ projected[large]
            row += np.einsum("kv,kv->v", mixed, projected[large])
        return 2 * agreement - size
