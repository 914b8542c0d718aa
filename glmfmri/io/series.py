"""A run's BOLD data, opened from the header alone and read later as a stream."""

import math
import os
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import FileBasedImage
from numpy.typing import ArrayLike

from glmfmri.errors import InputError
from glmfmri.io.chunked import Series
from glmfmri.io.cifti import is_cifti, open_cifti
from glmfmri.io.gifti import is_gifti, open_gifti, structure_of
from glmfmri.io.grid import Grid
from glmfmri.io.images import ImageLike, check_volumes, existing_file, is_image, load_file
from glmfmri.io.map_headers import of_volumes
from glmfmri.io.stored import (
    Chunks,
    StoredVoxels,
    array_chunks,
    is_streamable,
    reading,
    volumes_per_chunk,
)
from glmfmri.io.surface import Surface
from glmfmri.io.volume_files import list_volumes, numbering_notices
from glmfmri.notices import Notice
from glmfmri.parallel import blocks
from glmfmri.paths import split_choice, user_path
from glmfmri.public.nilearn_objects import from_nilearn

__all__ = ["Series", "open_series", "open_stack"]

_TIME_UNITS = {8: "s", 16: "ms", 24: "µs"}
_VOLUMES_PER_CACHE_LINE = 16
_FEWEST_VERTICES = 100  # a shorter line of voxels is a toy volume
_WIDEST_SLICE = 1024  # voxels


def open_series(bold: ImageLike | ArrayLike) -> Series:
    """Open one run without reading its voxels.

    `bold` is one of:

    - a 4-D NIfTI-1 or NIfTI-2 file or Analyze pair, gzipped or not, of any real type, scale factor
      and byte order;
    - a folder of 3-D volumes on one grid, whose names differ only in numbers, in natural order;
    - a FreeSurfer .mgz or NIfTI file of vertices × 1 × 1, which is a surface;
    - a GIFTI file, or a CIFTI-2 series, dense or parcellated;
    - a nibabel image;
    - a (time, voxels) array, or a 1-D array for a single voxel.
    """
    if isinstance(bold, str | os.PathLike) and user_path(bold).is_dir():
        series = _open_folder(user_path(bold))
    else:
        series = open_stack(bold, "BOLD")
    if series.layout is None and np.ndim(bold) == 1:  # type: ignore[arg-type]
        series = _open_array(np.asanyarray(bold)[:, None], "BOLD")
    if series.n_volumes == 1:
        raise InputError(
            f"{series.name} is a single {'3-D image' if series.grid else 'map'}, of shape "
            f"{series.shape}, not a time series. Give all the run's volumes: as one file, a "
            "folder of 3-D images, or a (time, voxels) array."
        )
    return series


def open_stack(source: Any, role: str) -> Series:
    """Open an image of one map or many, or a (maps, columns) array, as a series of maps.

    Every analysis opens its images here. Square brackets after a path choose one map, by its number
    from 0 or by its name, as in `stats.nii.gz[faces#0_Coef]`.
    """
    if not is_image(source := from_nilearn(source)):
        return _open_array(source, role)
    if isinstance(source, FileBasedImage):
        filename = source.get_filename()
    else:
        file, choice = split_choice(source)
        if choice is not None:
            return _one_map(open_stack(file, role), choice)
        filename, source = os.fspath(source), existing_file(file, role).absolute()
    name = filename or f"the {role} image"
    if is_gifti(source) or is_cifti(source):
        series = open_gifti(source, name) if is_gifti(source) else open_cifti(source, name)
        return replace(series, path=user_path(filename).absolute() if filename else None)
    return _open_volumes(load_file(source, role) if isinstance(source, Path) else source, name)


def _one_map(stack: Series, choice: str) -> Series:
    places = [k for k, header in enumerate(stack.headers) if header.name == choice]
    if choice.isdecimal():
        places = [k for k in range(stack.n_volumes) if k == int(choice)]
    if len(places) != 1:
        raise InputError(f"{stack.name} has no single map {choice!r}. {stack.how_to_choose}")
    span = slice(places[0], places[0] + 1)

    def chunks() -> Chunks:
        rows = (row for chunk in stack.chunks() for row in chunk)
        yield from (row[None] for row in islice(rows, span.start, span.stop))

    name = f"{stack.name}[{choice}]"
    return replace(stack, name=name, n_volumes=1, chunks=chunks, headers=stack.headers[span])


def _open_volumes(image: Any, name: str) -> Series:
    check_volumes(image, name)
    n_volumes, layout = math.prod(map(int, image.shape[3:])), _layout_of(image, name)
    # The header's time step is that of the fourth axis, and some files count along the fifth.
    is_timed = n_volumes == math.prod(image.shape[3:4])
    time_step, time_unit = _header_time(image.header) if is_timed else (None, None)
    series = Series(
        name,
        n_volumes,
        math.prod(layout.shape),
        partial(_image_chunks, image, name),
        path=Path(filename).absolute() if (filename := image.get_filename()) else None,
        layout=layout,
        time_step=time_step,
        time_unit=time_unit,
        notices=_orientation_notices(image, layout),
        headers=of_volumes(image.header, n_volumes),
    )
    if not is_streamable(proxy := image.dataobj):
        return series
    chunks = StoredVoxels(proxy).chunks
    return replace(series, chunks=chunks, slope=float(proxy.slope), intercept=float(proxy.inter))


def _layout_of(image: Any, name: str) -> Grid | Surface:
    """FreeSurfer stores a surface as vertices × 1 × 1, or folds it as in 20481 × 1 × 2 to fit."""
    shape = tuple(int(length) for length in (*image.shape, 1, 1)[:3])
    size = math.prod(shape)
    is_line = size == max(shape) and size >= _FEWEST_VERTICES
    is_folded = shape[1] == 1 and shape[0] > _WIDEST_SLICE
    if is_line or is_folded:
        return Surface(size, structure_of({}, name))
    return Grid.of(image, name)


def _orientation_notices(image: Any, layout: Grid | Surface) -> tuple[Notice, ...]:
    """They name no file, so that one notice serves all of a study's images."""
    if isinstance(layout, Surface):
        return ()
    if not layout.is_oriented:
        text = (
            "The image header sets neither an sform nor a qform, so left and right are unknown. "
            "Places are given as voxel indices. To get coordinates, restore the orientation."
        )
        return (Notice("no_orientation", text, "warning"),)
    is_analyze = isinstance(image, nib.AnalyzeImage) and not isinstance(image, nib.Nifti1Pair)
    filename = image.get_filename()
    if is_analyze and filename and not Path(filename).with_suffix(".mat").exists():
        text = (
            "An Analyze image without a .mat file does not record left and right. Its first axis "
            "is taken to run from right to left, as in SPM: check that against a known landmark."
        )
        return (Notice("analyze_orientation", text, "warning"),)
    return ()


def _image_chunks(image: Any, name: str) -> Chunks:
    with reading(name):
        data = np.asarray(image.dataobj)
    data = data.reshape(*(*data.shape, 1, 1)[:3], -1)
    step = max(volumes_per_chunk(data[..., 0].nbytes), _VOLUMES_PER_CACHE_LINE)
    for span in blocks(data.shape[3], step):
        volumes = _in_file_order(data[..., span].T)
        yield from array_chunks(volumes.reshape(len(volumes), -1))


def _in_file_order(volumes: np.ndarray) -> np.ndarray:
    """Where time changes fastest in memory, copying plane by plane keeps the work in the cache."""
    if volumes.flags.c_contiguous:
        return volumes
    ordered = np.empty(volumes.shape, volumes.dtype)
    for y in range(volumes.shape[2]):
        ordered[:, :, y] = volumes[:, :, y].copy(order="K")
    return ordered


def _open_folder(folder: Path) -> Series:
    with reading(folder):
        files = list_volumes(folder)
    volumes = [_open_volumes(load_file(path, "BOLD"), str(path)) for path in files]
    first = volumes[0]
    for volume in volumes:
        if volume.n_volumes > 1:
            raise InputError(
                f"{volume.name} has {volume.n_volumes} volumes, but a folder must hold one run's "
                "3-D volumes. Give each 4-D file by its own name."
            )
        if not volume.lies_as(first):
            raise InputError(
                f"{volume.name} ({volume.layout}) is not on the grid of {files[0].name} "
                f"({first.layout}). If they were realigned in their headers only, reslice them."
            )

    def chunks() -> Chunks:
        # Scaled here, because SPM gives each volume a scale factor of its own.
        yield from (volume.scaled() for volume in volumes)

    notices = (*numbering_notices(files), *first.notices)
    run = replace(first, name=str(folder), path=folder.absolute(), notices=notices, headers=())
    return replace(run, n_volumes=len(volumes), chunks=chunks, slope=1.0, intercept=0.0)


def _open_array(source: Any, role: str) -> Series:
    try:
        data = np.asarray(source)
    except (TypeError, ValueError):  # rows of different lengths
        data = np.array(None)
    if data.dtype.kind not in "biuf" or data.ndim > 2 or data.size == 0:
        raise InputError(
            f"The {role} is a {type(source).__name__} of {data.dtype} with the shape {data.shape}. "
            "Give a path, a nibabel image, or an array of real numbers: (time, voxels) for a run, "
            "or (maps, columns). Wrap volumes with their affine in nibabel.Nifti1Image."
        )
    if np.ma.is_masked(source):
        data = np.where(np.ma.getmaskarray(source), np.nan, data)
    data = np.atleast_2d(data)
    return Series(f"the {role} array", len(data), data.shape[1], partial(array_chunks, data))


def _header_time(header: Any) -> tuple[float | None, str | None]:
    if isinstance(header, nib.freesurfer.mghformat.MGHHeader):
        # FreeSurfer's TR is in ms, but nibabel's users often store seconds, so it is only quoted.
        return float(header["tr"]), None
    if not isinstance(header, nib.AnalyzeHeader):
        return None, None
    # By way of text, so that a float32 2.4 is 2.4 and not 2.4000000954.
    step = float(str(np.float32(header["pixdim"][4])))
    if not isinstance(header, nib.Nifti1Header):
        return step, None
    return step, _TIME_UNITS.get(int(header["xyzt_units"]) & 0b111000)
