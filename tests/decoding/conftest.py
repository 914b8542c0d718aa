import nibabel as nib
import numpy as np
import pytest

from glmfmri.parallel import serial_blas


@pytest.fixture(autouse=True)
def _small_products():
    with serial_blas():
        yield


@pytest.fixture
def make():
    """Patterns, labels and runs: unit noise, plus class patterns whose SD is `signal`."""

    def patterns(runs=5, per_run=8, classes=2, voxels=30, signal=0.0, seed=0, labels=None):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(1, runs + 1), per_run)
        if labels is None:
            labels = np.concatenate([rng.permutation(per_run) % classes for _ in range(runs)])
        means = signal * rng.standard_normal((labels.max() + 1, voxels))
        return rng.standard_normal((len(groups), voxels)) + means[labels], labels, groups

    return patterns


@pytest.fixture
def as_image():
    def image(data, shape, sizes=(3, 3, 3)):
        volumes = np.asarray(data, np.float32).T.reshape(*shape, -1)
        return nib.Nifti1Image(volumes, np.diag([*sizes, 1.0]))

    return image


@pytest.fixture
def centred():
    def by_run(data, groups):
        data = data.astype(np.float32).astype(np.float64)
        return data - np.array([data[groups == run].mean(axis=0) for run in groups])

    return by_run
