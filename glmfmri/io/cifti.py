"""Open CIFTI-2 series and maps, dense or parcellated."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

import nibabel as nib
import numpy as np

from glmfmri.errors import InputError
from glmfmri.io.chunked import Series
from glmfmri.io.grayordinates import DENSE, EXTENSION_CODE, PARCELS, Grayordinates
from glmfmri.io.map_headers import MapHeader, of_cifti_map
from glmfmri.io.stored import Chunks, StoredVoxels, parsing, reading, volumes_per_chunk
from glmfmri.parallel import blocks
from glmfmri.paths import user_path

_HEADER_BYTES = 540
_VOLUMES_PER_PASS = 32  # whole cache lines of each column
_COLUMNS_PER_COPY = 512


def is_cifti(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, nib.Cifti2Image)
    if (path := user_path(source)).suffix.lower() != ".nii" or not path.is_file():
        return False
    with reading(path), path.open("rb") as file:
        return bool(nib.Cifti2Header.may_contain_header(file.read(_HEADER_BYTES)))


def open_cifti(source: Path | nib.Cifti2Image, name: str) -> Series:
    """Open a CIFTI file or image, which messages call `name`, from its header."""
    with parsing(name, "a CIFTI file", "Export it again."):
        if isinstance(source, Path):
            xml, data = _of_file(source)
        else:
            xml, data = source.header.to_xml(), source.dataobj
        rows, columns = _dimensions(fromstring(xml), name)
        layout, (step, start) = Grayordinates.of(columns), _times(rows)
        headers = tuple(map(_map_header, rows.iterfind("NamedMap")))
        if data.shape[1:] != layout.shape or not data.shape[0] or data.dtype.kind not in "biuf":
            raise ValueError(f"it holds {data.dtype} values of shape {data.shape} for {layout}")
    slope, intercept = (float(data.slope), float(data.inter)) if nib.is_proxy(data) else (1.0, 0.0)
    chunks, (n_volumes, n_columns) = partial(_chunks, data, name), data.shape
    series = Series(name, n_volumes, n_columns, chunks, None, layout, slope, intercept)
    return replace(series, time_step=step, time_unit="s", time_start=start, headers=headers)


def load_cifti(path: Path) -> nib.Cifti2Image:
    """The file as an image. nibabel's own loader refuses a voxel size of 0, as HCP's files have."""
    xml, data = _of_file(path)
    image = nib.Cifti2Image(data, nib.cifti2.Cifti2Extension.from_bytes(xml).get_object())
    image.set_filename(str(path))
    return image


def _map_header(named_map: Element) -> MapHeader:
    labels = {int(label.attrib["Key"]): label.text or "" for label in named_map.iter("Label")}
    return of_cifti_map(named_map.findtext("MapName", ""), labels)


def _of_file(path: Path) -> tuple[bytes, Any]:
    with reading(path), path.open("rb") as file:
        # Unchecked, as CIFTI leaves fields about voxels empty, which nibabel would complain of.
        header = nib.Nifti2Header.from_fileobj(file, check=False)
    extensions = {extension.get_code(): extension for extension in header.extensions}
    data = nib.arrayproxy.ArrayProxy(str(path.absolute()), header)
    StoredVoxels(data).check_length()
    return extensions[EXTENSION_CODE].content.rstrip(b"\0"), data.reshape(data.shape[4:])


def _dimensions(root: Element, name: str) -> tuple[Element, Element]:
    if not root.get("Version", "").startswith("2"):
        raise InputError(
            f"{name} is a CIFTI-1 file. Convert it with wb_command -file-convert "
            "-cifti-version-convert."
        )
    mappings = root.findall("Matrix/MatrixIndicesMap")
    mappings.sort(key=lambda mapping: mapping.attrib["AppliesToMatrixDimension"])
    is_brain = [mapping.get("IndicesMapToDataType") in (DENSE, PARCELS) for mapping in mappings]
    if is_brain != [False, True]:
        raise InputError(
            f"{name} is not a series or a set of maps over the brain. Give a dtseries, dscalar or "
            "dlabel file, or a ptseries or pscalar one."
        )
    return mappings[0], mappings[1]


def _times(mapping: Element) -> tuple[float | None, float]:
    """The step and the start, in seconds."""
    if mapping.get("SeriesUnit", "").upper() != "SECOND":
        return None, 0.0
    unit = 10.0 ** int(mapping.get("SeriesExponent", 0))
    # Rounded, because writers print a float32 0.72 as 0.7200000286.
    step = float(f"{float(mapping.attrib['SeriesStep']) * unit:.7g}")
    return step, float(mapping.get("SeriesStart", 0)) * unit


def _chunks(data: Any, name: str) -> Chunks:
    """Files store each column's series in one piece, so volumes are gathered from a memory map."""
    with reading(name):
        stored = np.asarray(data.get_unscaled() if nib.is_proxy(data) else data)
    for span in blocks(len(stored), max(volumes_per_chunk(stored[0].nbytes), _VOLUMES_PER_PASS)):
        chunk = np.empty(stored[span].shape, stored.dtype)
        for columns in blocks(stored.shape[1], _COLUMNS_PER_COPY):
            chunk[:, columns] = stored[span, columns]
        yield chunk
