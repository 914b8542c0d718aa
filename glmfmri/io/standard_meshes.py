"""Meshes of standard spaces that are installed or in a cache. None is ever downloaded here."""

import os
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from glmfmri.errors import InputError
from glmfmri.io.images import load_file
from glmfmri.io.meshes import read_mesh
from glmfmri.io.space import Space
from glmfmri.io.surface import SIDES
from glmfmri.paths import matching_paths, user_path

_THINNEST_CORTEX_MM = 0.5
_SMALLEST_WALL = 0.02  # as a share of a hemisphere's vertices; it is usually above 5%
_NILEARN_ORDERS = {642: "3", 2562: "4", 40962: "6", 163842: ""}  # as in its folder fsaverage3


def installed_fsaverage5(kind: str, side: str) -> Path:
    """One of nilearn's files, such as white or infl, for the side left or right."""
    from nilearn.datasets import fetch_surf_fsaverage  # slow to import

    return Path(fetch_surf_fsaverage("fsaverage5")[f"{kind}_{side.lower()}"])


def fsaverage5_cortex(side: str) -> np.ndarray:
    """Which vertices of the side left or right lie outside the medial wall."""
    thickness = load_file(installed_fsaverage5("thick", side), "map").agg_data()
    return thickness > _THINNEST_CORTEX_MM


def cortex_to_smooth(space: Space, sample: np.ndarray) -> np.ndarray:
    """Which vertices of one whole hemisphere may be smoothed without spreading its medial wall.

    fMRIPrep fills the wall with series from outside the cortex. That of fsaverage5 is known. On
    another mesh the `sample` (volumes, vertices) must be blank there, which smoothing respects.
    """
    ((structure, mesh),) = space.mesh_of.items()
    if structure in SIDES and len(mesh.points) == 10242:
        side = SIDES[structure]
        if np.array_equal(mesh.faces, read_mesh(installed_fsaverage5("white", side))[1]):
            return fsaverage5_cortex(side)
    varies = np.fmax.reduce(sample) > np.fmin.reduce(sample)
    if np.mean(~varies) < _SMALLEST_WALL:
        raise InputError(
            "The data have values on the medial wall, which smoothing would spread into the "
            f"cortex, and the wall of the mesh {space.meshes[0].name} is not known. Give a mask of "
            "the cortex: mask (--mask), or in a study mask_name, such as desc-cortex_mask."
        )
    return space.mask


def standard_mesh(space: str | None, structure: str, n_vertices: int) -> Path | None:
    """The anatomical mesh of a hemisphere in a BIDS space such as fsLR or fsaverage5."""
    if not space or structure not in SIDES:
        return None
    return next(with_vertices(_candidates(space, SIDES[structure], n_vertices), n_vertices), None)


def with_vertices(files: Iterable[Path], n_vertices: int) -> Iterator[Path]:
    """The meshes of this size. TemplateFlow and DataLad leave stubs of what they did not fetch."""
    for file in files:
        if file.is_file() and file.stat().st_size and len(read_mesh(file)[0]) == n_vertices:
            yield file


def _candidates(space: str, side: str, n_vertices: int) -> Iterator[Path]:
    template = space.rstrip("34567") if space.startswith("fsaverage") else space
    if template == "fsaverage" and n_vertices == 10242:  # the same on every machine
        yield installed_fsaverage5("white", side)
    # TemplateFlow follows the system's convention now, and used the second folder before.
    homes = [user_cache_path("templateflow"), user_path("~/.cache/templateflow")]
    if named := os.environ.get("TEMPLATEFLOW_HOME"):
        homes = [user_path(named)]
    wanted = {f"hemi-{side[0].upper()}", f"den-{round(n_vertices / 1000)}k"}
    for kind, home in product(("midthickness", "white"), homes):
        for file in matching_paths(home / f"tpl-{template}/*_{kind}.surf.gii"):
            if wanted <= set(file.name.split("_")):
                yield file
    if template == "fsaverage" and n_vertices in _NILEARN_ORDERS:
        home = user_path(os.environ.get("NILEARN_DATA", "~/nilearn_data"))
        yield home / f"fsaverage{_NILEARN_ORDERS[n_vertices]}/white_{side}.gii.gz"
