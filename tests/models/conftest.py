import numpy as np
import pytest

from glmfmri.parallel import serial_blas


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    with serial_blas():
        yield


@pytest.fixture
def regression(rng):
    """Makes off-centre features and noisy targets (n, targets) that depend on the first five."""

    def make(n, p, targets=1):
        x = rng.standard_normal((n, p)) + rng.standard_normal(p)
        y = x[:, :5] @ rng.standard_normal((min(p, 5), targets))
        return x, y + 3 + rng.standard_normal(y.shape)

    return make


@pytest.fixture
def classification(rng):
    """Makes off-centre features and labels of overlapping classes."""

    def make(n, p, classes):
        labels = rng.permutation(np.arange(n) % classes)
        x = rng.standard_normal((n, p)) + rng.standard_normal(p)
        x[:, :3] += 0.6 * rng.standard_normal((classes, 3))[labels]
        return x, labels

    return make
