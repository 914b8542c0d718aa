"""The MNI152 brain, its glass outlines and the fsaverage5 surface, from nilearn's data files.

They are read directly: importing nilearn's plotting takes longer than drawing a whole report.
"""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import nibabel as nib
import numpy as np
from matplotlib.path import Path as Curve

from glmfmri.io.grid import Grid

FSAVERAGE5_VERTICES = 10242

# For the view along each axis: nilearn's drawing, and the scales and offsets that put it in mm.
_OUTLINES = (
    ("side", (0.38, 0.38), (-108, -70)),
    ("back", (0.39, 0.39), (-73, -73)),
    ("top", (0.36, 0.37), (-71, -107)),
)
_CODES = {2: Curve.LINETO, 3: Curve.CURVE3, 4: Curve.CURVE4}


def _nilearn(*parts: str) -> Path:
    spec = find_spec("nilearn")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent.joinpath(*parts)


@cache
def _mni152() -> tuple[np.ndarray, Grid]:
    name = "mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"
    image = nib.Nifti1Image.from_filename(_nilearn("datasets", "data", name))
    t1 = image.get_fdata(dtype=np.float32)
    return (t1 * (255 / t1.max())).astype(np.uint8), Grid.of(image, name)


def mni152_on(grid: Grid) -> np.ndarray:
    """The template's T1 image, as uint8 with 0 outside the brain."""
    return grid.resample(*_mni152())


def mni152_mm3() -> int:
    """The volume of the template's brain, whose voxels are of 1 mm."""
    return int(np.count_nonzero(_mni152()[0]))


@cache
def glass_outline(axis: int) -> list[tuple[Curve, float, str]]:
    """Curves in mm, seen along `axis`, with the width and colour of each."""
    view, scale, offset = _OUTLINES[axis]
    file = _nilearn("plotting", "glass_brain_files", f"brain_schematics_{view}.json")
    strokes: dict[tuple[float, str], list[list[list[float]]]] = {}
    for path in json.loads(file.read_bytes())["paths"]:
        pieces = strokes.setdefault((path["linewidth"], path["edgecolor"]), [])
        pieces += [item["pts"] for item in path["items"]]
    curves = []
    for (width, colour), pieces in strokes.items():
        codes = [c for p in pieces for c in [Curve.MOVETO, *[_CODES[len(p)]] * (len(p) - 1)]]
        curves.append((Curve(np.concatenate(pieces) * scale + offset, codes), width, colour))
    return curves


def fsaverage5() -> tuple[Path, ...]:
    """The inflated left and right hemispheres."""
    folder = _nilearn("datasets", "data", "fsaverage5")
    return folder / "infl_left.gii.gz", folder / "infl_right.gii.gz"
