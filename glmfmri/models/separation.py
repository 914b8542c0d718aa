"""Whether unpenalised logistic or softmax regression has a finite optimum."""

import numpy as np
from scipy import sparse

from glmfmri.models.linalg import truncated_svd
from glmfmri.models.objective import FeatureMatrix


def is_separable(design: FeatureMatrix, labels: np.ndarray) -> bool:
    """Whether some weights raise a sample's likelihood and lower none, however far they grow.

    That covers complete and quasi-complete separation. `labels` (samples,) count from 0.
    """
    basis = truncated_svd(design.matrix / design.norms).u
    n, rank = basis.shape
    n_classes = int(labels.max()) + 1
    if rank in (0, n):
        return rank == n
    # If some samples that span the features already overlap, so do all, and the test is quick.
    some = np.random.default_rng(0).permutation(n)[: 20 * rank * n_classes]
    spanning = len(some) < n and truncated_svd(basis[some], rtol=1e-6).rank == rank
    if spanning and not _has_free_direction(basis[some], labels[some], n_classes):
        return False
    return _has_free_direction(basis, labels, n_classes)


def _has_free_direction(basis: np.ndarray, labels: np.ndarray, n_classes: int) -> bool:
    """Maximise the sum of the margins, each of a true class over another, within [0, 1].

    The maximum is 0 if the classes overlap, and otherwise at least 1.
    """
    from scipy.optimize import LinearConstraint, milp  # slow to import, and rarely needed

    samples, rivals = np.nonzero(labels[:, None] != np.arange(n_classes))
    rows = sparse.csr_array(basis[samples] * np.sqrt(len(basis)))
    signs = np.eye(n_classes)[labels[samples]] - np.eye(n_classes)[rivals]
    margins = sparse.hstack([sparse.diags_array(sign) @ rows for sign in signs.T[1:]])
    best = milp(
        -margins.sum(axis=0), constraints=LinearConstraint(margins, 0, 1), bounds=(-np.inf, np.inf)
    )
    return not best.success or -best.fun > 0.5
