"""The MNI152 brain, its glass outlines and the fsaverage5 surface, from nilearn.

nilearn is slow to import, so only a picture that needs one of these imports it.
"""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path as Curve

from glmfmri.io.grid import Grid

FSAVERAGE5_VERTICES = 10242


@cache
def _mni152() -> tuple[np.ndarray, Grid]:
    from nilearn.datasets import MNI152_FILE_PATH

    image = nib.Nifti1Image.from_filename(MNI152_FILE_PATH)
    t1 = image.get_fdata(dtype=np.float32)
    return (t1 * (255 / t1.max())).astype(np.uint8), Grid.of(image, "the MNI152 template")


def mni152_on(grid: Grid) -> np.ndarray:
    """The template's T1 image, as uint8 with 0 outside the brain."""
    return grid.resample(*_mni152())


def mni152_mm3() -> int:
    """The volume of the template's brain, whose voxels are of 1 mm."""
    return int(np.count_nonzero(_mni152()[0]))


@cache
def glass_outline(axis: int) -> list[tuple[Curve, float, Any]]:
    """Curves in mm, seen along `axis`, with the width and colour of each."""
    from nilearn.plotting import plot_glass_brain

    view = "xyz"[axis]
    drawn = plot_glass_brain(None, display_mode=view, figure=Figure(), annotate=False, alpha=1)
    axes, strokes = drawn.axes[view].ax, defaultdict(list)
    for patch in axes.patches:
        in_mm = patch.get_path().transformed(patch.get_transform() - axes.transData)
        strokes[patch.get_linewidth(), patch.get_edgecolor()].append(in_mm)
    return [(Curve.make_compound_path(*curves), *pen) for pen, curves in strokes.items()]


def fsaverage5() -> tuple[Path, ...]:
    """The inflated left and right hemispheres, which come with nilearn."""
    from nilearn.datasets import fetch_surf_fsaverage

    meshes = fetch_surf_fsaverage("fsaverage5")
    return Path(meshes["infl_left"]), Path(meshes["infl_right"])
