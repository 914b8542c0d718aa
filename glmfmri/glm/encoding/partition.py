"""What each band of features predicts that the others do not.

Its unique variance is the held-out R² of all bands less that of the others alone. That difference
is no test: without any unique signal it is skewed, and its mean depends on how well the penalties
were chosen. So the band is also cleared of the others within each fold, and fitted by itself. Its
predictions are then orthogonal to whatever the others could explain, and their correlation with
the data is symmetric about 0 unless the band has something of its own.
"""

from dataclasses import replace

import numpy as np

from glmfmri.glm.encoding.ridge import NestedRidge
from glmfmri.models.linalg import truncated_svd

_LEAST_LEFT = 1e-3  # of a band's length; float32 leaves less of one that the others span


def r_squared_without(ridge: NestedRidge, band: int, candidates: int) -> np.ndarray:
    """(voxels,): the held-out R² of the other bands, with penalties chosen for them alone."""
    others = ridge.bands != band
    bands = np.unique(ridge.bands[others], return_inverse=True)[1]
    reduced = replace(ridge, features=ridge.features[:, others], bands=bands)
    return reduced.fit(candidates, with_weights=False).r_squared


def unique_correlation(ridge: NestedRidge, band: int) -> np.ndarray | None:
    """(voxels,): the forward correlation of the band's own part. None if a fold has none."""
    is_own = ridge.bands == band
    own = ridge.features[:, is_own]
    for fold in np.unique(ridge.folds):
        rows = ridge.folds == fold
        basis = truncated_svd(ridge.features[rows][:, ~is_own].astype(np.float64), 1e-6).u
        length = np.linalg.norm(own[rows])
        own[rows] -= basis @ (basis.T @ own[rows])
        if np.linalg.norm(own[rows]) <= _LEAST_LEFT * length:
            return None
    alone = replace(ridge, features=own, bands=np.zeros(own.shape[1], int))
    return alone.fit(with_weights=False).correlation
