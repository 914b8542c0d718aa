"""Open images of volumes, and refuse from the header those that cannot be used."""

import math
import os
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import FileBasedImage, ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from glmfmri.errors import InputError
from glmfmri.io.grid import Grid
from glmfmri.io.memory import require_memory
from glmfmri.io.stored import StoredVoxels, reading

ImageLike = str | os.PathLike[str] | FileBasedImage

_WORKING_BYTES_PER_VOXEL = 32  # a few float64 copies of one volume


def open_image(source: ImageLike, role: str) -> tuple[Any, str]:
    """A nibabel image whose voxels are not yet read, and its name for messages.

    `role` says what the image is for, such as "mask".
    """
    if isinstance(source, str | os.PathLike):
        image, name = load_file(Path(source).expanduser(), role), os.fspath(source)
    elif isinstance(source, FileBasedImage):
        image, name = source, source.get_filename() or f"the {role} image"
    else:
        raise InputError(
            f"The {role} is a {type(source).__name__}. Give a path, a nibabel image or an array."
        )
    if not isinstance(image, SpatialImage):
        raise InputError(
            f"{name} holds surface data (GIFTI or CIFTI), which are not supported. Give a NIfTI "
            "volume or, in Python, a (time, vertices) array."
        )
    _check_voxels(image, name)
    return image, name


def read_volume(source: ImageLike, role: str) -> tuple[np.ndarray, Grid, str]:
    """The float64 values of an image of one volume, its grid and its name for messages."""
    image, name = open_image(source, role)
    if (n_volumes := math.prod(image.shape[3:])) != 1:
        raise InputError(f"{name} has {n_volumes} volumes, but the {role} must be one 3-D image.")
    grid = Grid.of(image, name)
    if stored := StoredVoxels.behind(image):
        values = stored.scaled()
    else:
        with reading(name):
            values = np.asarray(image.dataobj, np.float64)
    return values.reshape(grid.shape, order="F"), grid, name


def load_file(path: Path, role: str) -> Any:
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"The {role} {path} {problem}. Check the path.")
    try:
        with reading(path):
            return nib.load(path)
    except InputError:
        raise
    except (ImageFileError, HeaderDataError, ValueError, ExpatError, OverflowError) as error:
        raise InputError(
            f"{path} is damaged or is not an image ({error}). The {role} must be a NIfTI file "
            "(.nii, .nii.gz) or an Analyze pair (.hdr with .img)."
        ) from None


def _check_voxels(image: Any, name: str) -> None:
    shape = tuple(int(length) for length in image.shape)
    if min(shape, default=0) < 1:
        raise InputError(f"{name} has no voxels: its shape is {shape}. Export it again.")
    dtype = image.get_data_dtype() if nib.is_proxy(image.dataobj) else image.dataobj.dtype
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {dtype}. Convert them to real numbers.")
    require_memory(
        math.prod(shape[:3]) * _WORKING_BYTES_PER_VOXEL,
        f"Reading one volume of {name}, whose header claims the shape {shape},",
        "Check that the header is not damaged.",
    )
    if stored := StoredVoxels.behind(image):
        stored.check_length()
