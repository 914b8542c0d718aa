"""The names of an atlas's labels, from a file of their own or from within the atlas."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import nibabel as nib
import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import InputError
from glmfmri.io.entities import has_entities, parse_entities
from glmfmri.io.tables import read_table
from glmfmri.io.text import read_text

Names = dict[int, str]

_IMAGE_ENDING = re.compile(r"(\.(dlabel|label))?\.(nii|gii|mgz|mgh|img|hdr)(\.gz)?$", re.IGNORECASE)
_BESIDE = (".tsv", ".csv", ".xml", ".txt", ".lut", ".ctab", "_LUT.txt", ".json")
_FSL_VERSION = re.compile(r"-thr\d+|-\d+(\.\d+)?mm")
_COLOUR_TABLE_ROW = re.compile(r"\s*(\d+)\s+(\S.*?)(\s+[\d.]+){3,4}\s*")


def stem_of(path: Path) -> str:
    return _IMAGE_ENDING.sub("", path.name)


def read_names(source: Any) -> Names:
    """From a BIDS dseg.tsv, FSL's XML, a FreeSurfer colour table, JSON, a DataFrame or a dict."""
    if isinstance(source, Mapping):
        return _numbered(source.items(), "The names")
    if isinstance(source, pd.DataFrame):
        return _of_table(source, "The table of names")
    if not isinstance(source, Path):
        raise InputError("Give an atlas's names as a file, or as a dict from label to name.")
    if source.suffix.lower() == ".xml":
        return _of_fsl(_xml(source), source)
    if source.suffix.lower() == ".json":
        return _numbered(enumerate(_json_labels(source)), source)
    if source.suffix.lower() in (".txt", ".lut", ".ctab"):
        lines = (line.partition("#")[0] for line in read_text(source).splitlines())
        rows = [_COLOUR_TABLE_ROW.fullmatch(line) for line in lines if line.strip()]
        if rows and all(rows):
            return _numbered(((row[1], row[2]) for row in rows if row), source)
    return _of_table(read_table(source, ["index", "name"]), source)


def names_file(image: Path) -> Path | None:
    """The file that names an atlas's labels: beside it, above it by BIDS's rule, or FSL's."""
    for ending in _BESIDE:
        path = image.with_name(stem_of(image) + ending)
        if path.is_file() and (ending != ".json" or _json_labels(path)):
            return path
    return next(_inherited(image), None) or next(_of_fsl_folder(image), None)


def names_within(image: Any) -> Names:
    """Those in the label table of a GIFTI or CIFTI image."""
    if isinstance(image, nib.GiftiImage):
        labels = image.labeltable.labels
        return {int(each.key): getattr(each, "label", None) or str(each.key) for each in labels}
    if isinstance(image, nib.Cifti2Image):
        axis = image.header.get_axis(0)
        if isinstance(axis, nib.cifti2.LabelAxis):
            return {int(key): name for key, (name, _) in axis.label[0].items()}
    return {}


def _inherited(image: Path) -> Iterator[Path]:
    """A `_dseg.tsv` applies if the image has all its entities. The dataset's top is the limit."""
    entities = parse_entities(image.name)
    for folder in image.absolute().parents[:4] if stem_of(image).endswith("_dseg") else ():
        tables = [
            p for p in folder.glob("*dseg.tsv") if has_entities(entities, parse_entities(p.name))
        ]
        # A table with no entities describes the tissue classes, and no atlas that has a name.
        named = entities.keys() & {"atlas", "seg", "desc"}
        tables = [path for path in tables if not named or named & parse_entities(path.name).keys()]
        yield from sorted(tables, key=lambda path: -len(path.name))
        if (folder / "dataset_description.json").exists():
            return


def _of_fsl_folder(image: Path) -> Iterator[Path]:
    """FSL keeps an atlas's XML above its images' folder, and lists one threshold of each there."""
    wanted = _FSL_VERSION.sub("", stem_of(image))
    for folder in image.absolute().parents[:2]:
        for path in sorted(folder.glob("*.xml")):
            if wanted.encode()[:8] in path.read_bytes():
                listed = _xml(path).iterfind("header/images/summaryimagefile")
                if any(
                    _FSL_VERSION.sub("", Path(e.text or "").name.strip()) == wanted for e in listed
                ):
                    yield path


def _xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}. Copy it again.") from None


def _of_fsl(root: ElementTree.Element, path: Path) -> Names:
    """A probabilistic atlas lists its volumes, from 0. Its label images hold those plus 1."""
    is_probabilistic = root.findtext("header/type", "").strip().lower().startswith("prob")
    labels = root.iterfind("data/label")
    names = _numbered(
        ((each.get("index"), each.text or each.findtext("name")) for each in labels), path
    )
    if not names:
        raise InputError(f"{path} lists no labels. Give the XML file of one of FSL's atlases.")
    return {index + 1: name for index, name in names.items()} if is_probabilistic else names


def _json_labels(path: Path) -> list[str]:
    try:
        fields = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it.") from None
    labels = fields.get("labels") if isinstance(fields, dict) else None
    return labels if isinstance(labels, list) and "I" not in fields else []


def _of_table(table: pd.DataFrame, source: object) -> Names:
    positions = [cells.find_column(table, "names", column) for column in ("index", "name")]
    if positions[0] is None or positions[1] is None:
        raise InputError(
            f"{source} needs the columns index and name, as in a BIDS dseg.tsv, or must be a "
            "FreeSurfer colour table. Add that header, or give another file as names."
        )
    if table.empty:
        raise InputError(f"{source} names no labels. Add a row for each, or give another file.")
    return _numbered(zip(*(table.iloc[:, k] for k in positions), strict=True), source)


def _numbered(pairs: Iterable[tuple[Any, Any]], source: object) -> Names:
    names: Names = {}
    for index, name in pairs:
        if not re.fullmatch(r"-?\d{1,15}(\.0*)?", str(index)):
            raise InputError(f"{source}: the label {index!r} is not a whole number. Correct it.")
        text = " ".join(cells.label(name).split()) or str(index)
        if names.setdefault(int(float(index)), text) != text:
            raise InputError(f"{source} gives the label {index} two names. Keep one.")
    return names
