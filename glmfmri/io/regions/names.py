"""The names of an atlas's labels, from a file of their own or from within the atlas."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import InputError
from glmfmri.io.cifti import is_cifti
from glmfmri.io.entities import has_entities, parse_entities
from glmfmri.io.gifti import is_gifti
from glmfmri.io.images import load_file
from glmfmri.io.series import open_stack
from glmfmri.io.stored import parsing
from glmfmri.io.tables import read_table
from glmfmri.io.text import read_text
from glmfmri.paths import matching_paths, split_choice

Names = dict[int, str]

_IMAGE_ENDING = re.compile(r"(\.(dlabel|label))?\.(nii|gii|mgz|mgh|img|hdr)(\.gz)?$", re.IGNORECASE)
_BESIDE = (".tsv", ".csv", ".xml", ".txt", ".lut", ".ctab", "_LUT.txt", ".nii.txt", ".json")
_FSL_VERSION = re.compile(r"-thr\d+|-\d+(\.\d+)?mm")
_LIST_ROWS = (
    re.compile(r'(\d+)(?:\s+[\d.]+){3,6}\s+"?(.*?[^\d\s."].*?)"?'),  # colours first: SUIT, ITK-SNAP
    re.compile(r"(\d+)\s+(\S.*?)(?:\s+[\d.]+){3,4}"),  # colours last: FreeSurfer
    re.compile(r"(\d+)\s+(\S+)(?:\s+\d+)?"),  # one word, and perhaps a code: MRIcron
    re.compile(r"(\d+)\s+([^\t]+)"),
)
"""The rows of lists with no header, which give a label and a name. The first that fits all wins."""


def stem_of(path: Path) -> str:
    return _IMAGE_ENDING.sub("", split_choice(path)[0].name)


def read_names(source: Any) -> Names:
    """From a table, FSL's or SPM's XML, a list with no header, JSON, a DataFrame or a dict."""
    if isinstance(source, Mapping):
        return _numbered(source.items(), "The names")
    if isinstance(source, pd.DataFrame):
        return _of_table(source, "The table of names")
    if not isinstance(source, Path):
        raise InputError("Give an atlas's names as a file, or as a dict from label to name.")
    if source.suffix.lower() == ".xml":
        return _of_xml(_xml(source), source)
    if source.suffix.lower() == ".json":
        if not (labels := _json_labels(source)):
            raise InputError(f'{source} has no list "labels". Give a table with index and name.')
        return _numbered(enumerate(labels), source)
    if source.suffix.lower() in (".txt", ".lut", ".ctab"):
        lines = [line.partition("#")[0].strip() for line in read_text(source).splitlines()]
        for pattern in _LIST_ROWS:
            rows = [pattern.fullmatch(line) for line in lines if line]
            if rows and all(rows):
                return _numbered(((row[1], row[2]) for row in rows if row), source)
    return _of_table(read_table(source, ["index", "name"]), source)


def names_file(image: Path) -> Path | None:
    """The file that names an atlas's labels: beside it, above it by BIDS's rule, or FSL's."""
    stem = stem_of(image)
    # SUIT has one table for an atlas in all its spaces.
    stems = [stem, stem.partition("_space-")[0]] if stem.startswith("atl-") else [stem]
    for stem, ending in product(stems, _BESIDE):
        path = image.with_name(stem + ending)
        if os.path.lexists(path) and (ending != ".json" or _json_labels(path)):
            return path
    return next(_inherited(image), None) or next(_of_fsl_folder(image), None)


def names_within(source: Any) -> Names:
    """Those in the label table of a GIFTI or CIFTI image, which may be given by its path."""
    file = split_choice(source)[0] if isinstance(source, Path) else source
    if not is_gifti(file):
        return dict(open_stack(source, "atlas").header.labels) if is_cifti(file) else {}
    table = (load_file(file, "atlas") if isinstance(file, Path) else file).labeltable
    return {int(row.key): getattr(row, "label", None) or str(row.key) for row in table.labels}


def _inherited(image: Path) -> Iterator[Path]:
    """A `_dseg.tsv` applies if the image has all its entities. The dataset's top is the limit."""
    if not stem_of(image).endswith("_dseg"):
        return
    entities = parse_entities(image.name)
    for folder in image.absolute().parents[:4]:
        tables = matching_paths(folder / "*dseg.tsv")
        tables = [path for path in tables if has_entities(entities, parse_entities(path.name))]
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
        for path in matching_paths(folder / "*.xml"):
            if path.is_file() and wanted.encode()[:8] in path.read_bytes():
                listed = _xml(path).iterfind("header/images/summaryimagefile")
                names = (Path(element.text or "").name.strip() for element in listed)
                if wanted in (_FSL_VERSION.sub("", name) for name in names):
                    yield path


def _xml(path: Path) -> ElementTree.Element:
    with parsing(path, "valid XML"):
        return ElementTree.fromstring(read_text(path).lstrip())


def _of_xml(root: ElementTree.Element, path: Path) -> Names:
    """FSL gives a label's index as an attribute, and SPM as an element.

    FSL's probabilistic atlases list their volumes, from 0. Their label images hold those plus 1.
    """
    labels = root.findall("data/label")
    if not labels:
        raise InputError(f"{path} lists no labels. Give an atlas's XML file from FSL or SPM.")
    indices = [label.get("index", label.findtext("index", "")).strip() for label in labels]
    texts = [label.findtext("name") or label.text for label in labels]
    names = _numbered(zip(indices, texts, strict=True), path)
    kind = root.findtext("header/type", "").strip().lower()
    is_probabilistic = kind.startswith("prob") and "index" in labels[0].attrib
    return {index + 1: name for index, name in names.items()} if is_probabilistic else names


def _json_labels(path: Path) -> list[str]:
    with parsing(path, "valid JSON", "Mend it."):
        fields = json.loads(read_text(path))
    labels = fields.get("labels") if isinstance(fields, dict) else None
    return labels if isinstance(labels, list) and "I" not in fields else []


def _of_table(table: pd.DataFrame, source: object) -> Names:
    # The column label holds the names in AtlasPack's tables, and the numbers in some others.
    index, name, label = (cells.find_column(table, "names", n) for n in ("index", "name", "label"))
    positions = [label if position is None else position for position in (index, name)]
    if None in positions or positions[0] == positions[1]:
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
