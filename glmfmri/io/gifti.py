"""Read GIFTI data one array at a time. nibabel would decode a whole run to learn its length."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, iterparse

import numpy as np
from isal import igzip
from nibabel.gifti import GiftiDataArray, GiftiImage
from nibabel.gifti.parse_gifti_fast import read_data_block
from nibabel.nifti1 import intent_codes

from glmfmri.errors import InputError
from glmfmri.io.chunked import Series
from glmfmri.io.map_headers import of_intent
from glmfmri.io.stored import Chunks, array_chunks, parsing
from glmfmri.io.surface import STRUCTURE_KEY, Surface
from glmfmri.notices import Notice

Meta = dict[str, str]

_MESH_INTENTS = (intent_codes.code["pointset"], intent_codes.code["triangle"])
_MOST_VOLUMES = 5000  # of one 2-D array; a longer axis can only be that of the vertices
_BASELINE_SHARE = 0.9
_HEMISPHERES = {
    "CortexLeft": re.compile(r"(^|[._])(hemi-L|L|lh)[._]"),
    "CortexRight": re.compile(r"(^|[._])(hemi-R|R|rh)[._]"),
}


def is_gifti(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith((".gii", ".gii.gz"))
    return isinstance(source, GiftiImage)


def open_gifti(source: Path | GiftiImage, name: str) -> Series:
    """Open a file with an array for each volume or map, or with one 2-D array of them all."""
    first, count, meta = next(_arrays(source, name), (None, 0, {}))
    if first is None or first.intent in _MESH_INTENTS:
        raise InputError(
            f"{name} holds {'no data' if first is None else 'a mesh'}. Give a GIFTI file of values "
            "at the vertices, such as a .func.gii."
        )
    data, structure = _checked(first, name), structure_of(dict(first.meta) | meta, name)
    if data.ndim == 1:
        dof = [first.meta.get(f"intent_p{k}", "") for k in (1, 2)]
        header = of_intent(str(intent_codes.label[first.intent]), dof, first.meta.get("Name", ""))
        rows = partial(_rows, source, count, len(data), name)
        layout, headers = Surface(len(data), structure), (header,) if count == 1 else ()
        return Series(name, count, len(data), rows, layout=layout, headers=headers)
    if count > 1 or data.ndim > 2:
        raise InputError(
            f"{name} holds {count} arrays, the first of shape {data.shape}. Save one 1-D array "
            "for each volume."
        )
    axis = _vertex_axis(data, first.intent, name)
    n_vertices, n_volumes = data.shape[axis], data.shape[1 - axis]

    def chunks() -> Chunks:
        # Read again, so that opening all of a subject's runs does not hold their data.
        matrix = _checked(next(_arrays(source, name))[0], name)
        yield from map(np.ascontiguousarray, array_chunks(matrix if axis else matrix.T))

    text = f"The one array of {name} is read as {n_volumes} volumes of {n_vertices} vertices."
    notices = (Notice("gifti_axes", text),) if n_vertices <= _MOST_VOLUMES else ()
    layout = Surface(n_vertices, structure)
    return Series(name, n_volumes, n_vertices, chunks, layout=layout, notices=notices)


def structure_of(meta: Meta, name: str) -> str | None:
    """The structure that the metadata give, or else the hemisphere that the file's name gives."""
    if (structure := meta.get(STRUCTURE_KEY, "").strip()) not in ("", "Invalid"):
        return structure
    named = [key for key, pattern in _HEMISPHERES.items() if pattern.search(Path(name).name)]
    return named[0] if len(named) == 1 else None


def _vertex_axis(data: np.ndarray, intent: object, name: str) -> int:
    """GIFTI puts vertices first, but some programs save a time series with time first."""
    if max(data.shape) > _MOST_VOLUMES:
        return int(np.argmax(data.shape))
    if intent != intent_codes.code["time series"]:
        return 0
    # Raw BOLD differs far more from one vertex to the next than it does over time.
    values = np.nan_to_num(data.astype(np.float64), posinf=0, neginf=0)
    for axis in (0, 1):
        if values.mean(axis=1 - axis).var() > _BASELINE_SHARE * values.var():
            return axis
    raise InputError(
        f"{name} holds one array of shape {data.shape}, and either axis could be time. Save one "
        "1-D array for each volume."
    )


def _checked(array: GiftiDataArray, name: str) -> np.ndarray:
    data = np.asarray(array.data)
    if data.dtype.kind not in "biuf" or not data.size:
        raise InputError(f"{name} has an array that holds no real numbers. Export it again.")
    return np.atleast_1d(data.squeeze())


def _rows(source: Path | GiftiImage, count: int, n_vertices: int, name: str) -> Chunks:
    number = 0
    for number, (array, _, _) in enumerate(_arrays(source, name), 1):
        if (row := _checked(array, name)).shape != (n_vertices,):
            raise InputError(
                f"Array {number} of {name} has the shape {row.shape}, and the first has "
                f"{n_vertices:,} values. Save each surface in a file of its own."
            )
        if number <= count:
            yield row[None]
    if number != count:
        raise InputError(f"{name} declares {count} arrays but holds {number}. Export it again.")


def _arrays(source: Path | GiftiImage, name: str) -> Iterator[tuple[GiftiDataArray, int, Meta]]:
    """Each array in turn, with the number of arrays that the file declares and its metadata."""
    if isinstance(source, GiftiImage):
        yield from ((array, source.numDA, dict(source.meta)) for array in source.darrays)
        return
    opener: Any = igzip.open if source.suffix.lower() == ".gz" else open
    with parsing(name, "an image"), opener(source, "rb") as file:
        events = iterparse(file, ("start", "end"))
        root = next(events)[1]
        for event, element in events:
            if (event, element.tag) == ("end", "DataArray"):
                count = int(root.attrib["NumberOfDataArrays"])
                yield _decoded(element, source), count, _metadata(root)
                element.clear()


def _decoded(element: Element, path: Path) -> GiftiDataArray:
    fields = element.attrib
    array = GiftiDataArray(
        intent=fields.get("Intent", "none"),
        datatype=fields["DataType"],
        encoding=fields["Encoding"],
        endian=fields.get("Endian", "little"),
        ordering=fields.get("ArrayIndexingOrder", "C"),
        meta=_metadata(element),
        ext_fname=fields.get("ExternalFileName", ""),
        ext_offset=int(fields.get("ExternalFileOffset") or 0),
    )
    array.dims = [int(fields[f"Dim{axis}"]) for axis in range(int(fields["Dimensionality"]))]
    array.data = read_data_block(array, str(path), element.findtext("Data", ""), mmap=False)
    return array


def _metadata(element: Element) -> Meta:
    entries = element.findall("MetaData/MD")
    return {entry.findtext("Name", "").strip(): entry.findtext("Value", "") for entry in entries}
