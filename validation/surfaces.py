"""The width of smoothing on surfaces, and its agreement with Connectome Workbench.

The width is the kernel's second moment over great-circle distances, at 200 vertices. The CIFTI file
has white noise on the midthickness surfaces less the medial wall, and in two structures of 2 mm
voxels.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from glmfmri.datasets.cortex import fsaverage_cortex
from glmfmri.io.masks import resolve_space
from glmfmri.io.meshes import read_mesh
from glmfmri.io.series import open_series
from glmfmri.io.smoothing import FWHM_PER_SIGMA
from glmfmri.io.space import Space
from glmfmri.io.standard_meshes import installed_fsaverage5
from glmfmri.io.stream import read_columns
from glmfmri.io.surface import Surface
from validation.page import Section, markdown_table

WIDTHS = (6, 8, 12, 20)
MOST_ERROR, LEAST_CORRELATION = 0.05, 0.99


def smoothed(image: object, meshes: list[Path], fwhm: float) -> np.ndarray:
    series = open_series(image)
    columns = read_columns(series, resolve_space([series])[0].with_meshes(meshes), smooth=fwhm)
    return columns.values + columns.offset


def widths_on_sphere(fwhm: float) -> np.ndarray:
    """√(8 ln 2)·σ of the spread of 200 points, where 2σ² is the mean squared great-circle arc."""
    mesh = installed_fsaverage5("sphere", "left")
    points = read_mesh(mesh)[0]
    radius, directions = np.linalg.norm(points[0]), points / np.linalg.norm(points, axis=1)[:, None]
    centres = np.random.default_rng(0).choice(len(points), 200, replace=False)
    squared = (radius * np.arccos((directions[centres] @ directions.T).clip(-1, 1))) ** 2
    image = Space(np.ones(len(points), bool), Surface(len(points))).to_image(squared)
    means = smoothed(image, [mesh], fwhm)[np.arange(len(centres)), centres]
    return FWHM_PER_SIGMA * np.sqrt(means / 2)


def agreement(fwhm: float, folder: Path) -> list[float]:
    """The correlation with Workbench for white noise, among vertices and among voxels."""
    cortex = fsaverage_cortex(10242, 2.0)
    noise = np.random.default_rng(0).standard_normal((10, cortex.n_voxels), np.float32)
    source, result = folder / "noise.dtseries.nii", folder / "smooth.dtseries.nii"
    cortex.series_image(noise, 2).to_filename(source)
    left, right = meshes = [folder / f"{side}.surf.gii" for side in cortex.meshes]
    for mesh, image in zip(meshes, cortex.meshes.values(), strict=True):
        image.to_filename(mesh)
    sigma = fwhm / FWHM_PER_SIGMA
    command = ["wb_command", "-cifti-smoothing", source, sigma, sigma, "COLUMN", result]
    command += ["-left-surface", left, "-right-surface", right]
    subprocess.run([*map(str, command)], check=True)
    ours, theirs = smoothed(source, meshes, fwhm), nib.load(result).get_fdata()
    return [
        np.corrcoef(ours[:, part].ravel(), theirs[:, part].ravel())[0, 1]
        for part in (cortex.axis.surface_mask, cortex.axis.volume_mask)
    ]


def validate() -> Section:
    if shutil.which("wb_command") is None:
        raise RuntimeError("Install Connectome Workbench, so that wb_command is on the PATH.")
    rows, missed = [], []
    for fwhm in WIDTHS:
        widths = widths_on_sphere(fwhm)
        with tempfile.TemporaryDirectory() as folder:
            correlations = agreement(fwhm, Path(folder))
        measured = f"{widths.mean():.2f} ({widths.min():.2f}–{widths.max():.2f})"
        rows.append([fwhm, measured, *(f"{r:.4f}" for r in correlations)])
        if abs(widths / fwhm - 1).max() > MOST_ERROR or min(correlations) <= LEAST_CORRELATION:
            missed.append(f"{fwhm} mm")
    header = ["FWHM, mm", "Measured (range)", "r with Workbench: vertices", "Voxels"]
    text = f"""
## Smoothing on surfaces

The kernel's full width at half maximum (FWHM) is measured on fsaverage5's sphere. Smoothed CIFTI
noise is also correlated with what Connectome Workbench's `wb_command -cifti-smoothing` gives.

{markdown_table(header, rows)}
"""
    return Section(text, [], missed)
