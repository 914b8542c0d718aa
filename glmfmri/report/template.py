"""The MNI152 brain, its glass outlines and the fsaverage5 surface, from nilearn.

Importing nilearn takes as long as drawing a report, so what most reports need is kept in the cache.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path as Curve

from glmfmri.io.cache import made_once
from glmfmri.io.grid import Grid
from glmfmri.version import __version__

FSAVERAGE5_VERTICES = 10242


def _kept(name: str, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    file = f"{name}-{__version__}-nilearn-{version('nilearn')}.npz"
    if path := made_once(file, lambda new: np.savez(new, *make())):
        with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as stored:
            return list(np.load(stored).values())
    return make()


@cache
def _mni152() -> tuple[np.ndarray, Grid]:
    t1, affine = _kept("mni152", _read_mni152)
    return t1, Grid(t1.shape, affine)


def _read_mni152() -> list[np.ndarray]:
    from nilearn.datasets import MNI152_FILE_PATH

    image = nib.Nifti1Image.from_filename(MNI152_FILE_PATH)
    t1 = image.get_fdata(dtype=np.float32)
    return [(t1 * (255 / t1.max())).astype(np.uint8), Grid.of(image, "MNI152").mm_affine]


def mni152_on(grid: Grid) -> np.ndarray:
    """The template's T1 image, as uint8 with 0 outside the brain. It must not be changed."""
    return _resampled(tuple(grid.shape), tuple(grid.mm_affine.flat))


@lru_cache(maxsize=2)  # a study's subjects share a grid
def _resampled(shape: tuple[int, ...], affine: tuple[float, ...]) -> np.ndarray:
    return Grid(shape, np.reshape(affine, (4, 4))).resample(*_mni152())


def mni152_mm3() -> int:
    """The volume of the template's brain, whose voxels are of 1 mm."""
    return int(np.count_nonzero(_mni152()[0]))


@cache
def glass_outline(axis: int) -> list[tuple[Curve, float, Any]]:
    """Curves in mm, seen along `axis`, with the width and colour of each."""
    view = "xyz"[axis]
    arrays = _kept(f"glass-{view}", partial(_trace_glass, view))
    strokes = zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True)
    return [(Curve(vertices, codes), pen[0], tuple(pen[1:])) for vertices, codes, pen in strokes]


def _trace_glass(view: str) -> list[np.ndarray]:
    """For each pen in turn: its curves' vertices, their codes, and its width and colour."""
    from nilearn.plotting import plot_glass_brain

    drawn = plot_glass_brain(None, display_mode=view, figure=Figure(), annotate=False, alpha=1)
    axes, strokes = drawn.axes[view].ax, defaultdict(list)
    for patch in axes.patches:
        in_mm = patch.get_path().transformed(patch.get_transform() - axes.transData)
        strokes[patch.get_linewidth(), *patch.get_edgecolor()].append(in_mm)
    joined = {pen: Curve.make_compound_path(*curves) for pen, curves in strokes.items()}
    return [
        np.array(part) for pen, one in joined.items() for part in (one.vertices, one.codes, pen)
    ]


def fsaverage5() -> tuple[Path, ...]:
    """The inflated left and right hemispheres, which come with nilearn."""
    from nilearn.datasets import fetch_surf_fsaverage

    meshes = fetch_surf_fsaverage("fsaverage5")
    return Path(meshes["infl_left"]), Path(meshes["infl_right"])
