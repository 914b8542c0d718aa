"""Open images of volumes, and refuse from the header those that cannot be used."""

import math
import os
from pathlib import Path
from typing import Any, TypeGuard

import nibabel as nib
from nibabel.filebasedimages import FileBasedImage
from nibabel.spatialimages import SpatialImage

from glmfmri.errors import InputError
from glmfmri.io.cifti import is_cifti, load_cifti
from glmfmri.io.memory import require_memory
from glmfmri.io.stored import StoredVoxels, is_streamable, parsing, refuse_empty_link
from glmfmri.paths import user_path

ImageLike = str | os.PathLike[str] | FileBasedImage

_CIFTI_INTENTS = range(3000, 3100)
_WORKING_BYTES_PER_VOXEL = 32  # a few float64 copies of one volume


def is_image(source: object) -> TypeGuard[ImageLike]:
    """Whether this is a path or a nibabel image, as opposed to an array."""
    return isinstance(source, str | os.PathLike | FileBasedImage)


def existing_file(source: str | os.PathLike[str], role: str) -> Path:
    if not (path := user_path(source)).is_file():
        refuse_empty_link(path)
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"The {role} {path} {problem}. Check the path.")
    return path


def load_file(source: str | os.PathLike[str], role: str) -> Any:
    """Any image's file as a nibabel image. Its values are read through `open_stack`."""
    path = existing_file(source, role)
    remedy = f"The {role} must be a NIfTI, Analyze (.hdr with .img), GIFTI or CIFTI file."
    with parsing(path, "an image", remedy):
        return load_cifti(path) if is_cifti(path) else nib.load(path)


def check_volumes(image: Any, name: str) -> None:
    """Raise for an image that is not one or several volumes of numbers. No voxel is read."""
    if not isinstance(image, SpatialImage):
        raise InputError(f"{name} holds surface data, not a volume. Give a NIfTI volume.")
    if isinstance(image, nib.Nifti1Pair) and image.header["intent_code"] in _CIFTI_INTENTS:
        raise InputError(f"{name} is a CIFTI file, which cannot be read gzipped. Unzip it.")
    shape = tuple(int(length) for length in image.shape)
    if min(shape, default=0) < 1:
        raise InputError(f"{name} has no voxels: its shape is {shape}. Export it again.")
    if math.prod(shape[3:]) != max(shape[3:], default=1):
        raise InputError(
            f"{name} has the shape {shape}, with more than one axis beyond space. Save each "
            "echo or component as a 4-D file of its own."
        )
    data: Any = image.dataobj
    if (dtype := image.get_data_dtype() if nib.is_proxy(data) else data.dtype).kind not in "biuf":
        raise InputError(f"{name} holds values of type {dtype}. Convert them to real numbers.")
    require_memory(
        math.prod(shape[:3]) * _WORKING_BYTES_PER_VOXEL,
        f"Reading one volume of {name}, whose header claims the shape {shape},",
        "Check that the header is not damaged, and that any limit on memory is not too low.",
    )
    if is_streamable(data):
        StoredVoxels(data).check_length()
