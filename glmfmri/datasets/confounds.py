"""A confounds table like fMRIPrep's, measured from a simulated run."""

from typing import Any

import numpy as np
import pandas as pd

from glmfmri.datasets.anatomy import Anatomy
from glmfmri.datasets.paradigms import expand_motion, framewise_displacement
from glmfmri.datasets.truth import RunTruth

_HIGH_PASS_SECONDS = 128
_OUTLIER_FD_MM = 0.5
_OUTLIER_STD_DVARS = 1.5
_COMPONENTS = 6
_COMPCOR_VOXELS = 300


def measure_confounds(
    data: np.ndarray, motion: pd.DataFrame, tr: float, anatomy: Anatomy, truth: RunTruth
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, one row per volume, and the contents of its JSON sidecar."""
    # Tissue masks avoid the active regions, as fMRIPrep's avoid grey matter.
    csf, white = anatomy.csf & ~truth.active, anatomy.white_matter & ~truth.active
    means = {"global_signal": data.mean(axis=1, dtype=float)}
    for name, tissue in {"csf": csf, "white_matter": white}.items():
        if tissue.any():
            means[name] = data[:, tissue].mean(axis=1, dtype=float)
    changes = [np.sqrt(np.mean((data[k] - data[k - 1]) ** 2)) for k in range(1, len(data))]
    dvars = np.array([np.nan, *changes], float)
    quality = pd.DataFrame({"std_dvars": dvars / (np.nanmedian(dvars) or 1.0), "dvars": dvars})
    quality["framewise_displacement"] = framewise_displacement(motion)
    cosines = _cosines(len(data) - truth.non_steady, tr)
    components, sidecar = _compcor(data[truth.non_steady :], cosines, csf, white)
    steady = components | {f"cosine{k:02d}": cosine for k, cosine in enumerate(cosines.T)}
    padded = {name: np.pad(series, (truth.non_steady, 0)) for name, series in steady.items()}
    outliers = quality["framewise_displacement"].gt(_OUTLIER_FD_MM)
    outliers |= quality["std_dvars"].gt(_OUTLIER_STD_DVARS)
    parts = [
        expand_motion(pd.DataFrame(means), first_row=np.nan),
        quality,
        pd.DataFrame(padded),
        _one_hot("non_steady_state_outlier", np.arange(truth.non_steady), len(data)),
        expand_motion(motion, first_row=np.nan),
        _one_hot("motion_outlier", np.flatnonzero(outliers), len(data)),
    ]
    return pd.concat(parts, axis=1), sidecar


def _cosines(n_volumes: int, tr: float) -> np.ndarray:
    """Orthonormal cosines slower than the high-pass cutoff, without the constant."""
    orders = np.arange(1, int(2 * n_volumes * tr / _HIGH_PASS_SECONDS))
    phases = np.pi * np.outer(np.arange(n_volumes) + 0.5, orders) / n_volumes
    return np.sqrt(2 / n_volumes) * np.cos(phases)


def _compcor(
    data: np.ndarray, cosines: np.ndarray, csf: np.ndarray, white: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Leading principal components of a sample of each tissue's high-passed, scaled series."""
    columns, sidecar = {}, {}
    tissues = [("c", "CSF", csf), ("w", "WM", white), ("a", "combined", csf | white)]
    for prefix, mask_name, tissue in tissues:
        voxels = np.flatnonzero(tissue)
        series = data[:, voxels[:: len(voxels) // _COMPCOR_VOXELS + 1]].astype(float)
        series = series[:, np.ptp(series, axis=0) > 0]
        series -= series.mean(axis=0)
        series -= cosines @ (cosines.T @ series)
        series /= series.std(axis=0)
        courses, singular, _ = np.linalg.svd(series, full_matrices=False)
        shares = singular**2 / np.sum(singular**2)
        for k, course in enumerate(courses.T[:_COMPONENTS]):
            name = f"{prefix}_comp_cor_{k:02d}"
            columns[name] = course * np.copysign(1, course[0])
            sidecar[name] = {
                "CumulativeVarianceExplained": float(shares[: k + 1].sum()),
                "Mask": mask_name,
                "Method": "aCompCor",
                "Retained": True,
                "SingularValue": float(singular[k]),
                "VarianceExplained": float(shares[k]),
            }
    return columns, sidecar


def _one_hot(prefix: str, volumes: np.ndarray, n_volumes: int) -> pd.DataFrame:
    flags = np.equal.outer(np.arange(n_volumes), volumes).astype(float)
    return pd.DataFrame(flags, columns=[f"{prefix}{k:02d}" for k in range(len(volumes))])
