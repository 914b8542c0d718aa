"""The table of a group model, and the columns that say whom and which map a row describes."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.misfit import bare_header
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, listing
from glmfmri.group.sources import SUBJECT_PREFIX
from glmfmri.io.sidecars import read_metadata
from glmfmri.io.tables import read_table
from glmfmri.paths import split_choice, user_path

IMAGE_ENDING = re.compile(r"\.(nii|gii|img|hdr)(\.gz)?(\[.+\])?$", re.IGNORECASE)

_SUBJECT_COLUMNS = (
    *("participantid", "subjectid", "subid", "participant", "subject", "subj", "sub"),
    *("subjectlabel", "participantlabel", "subjid", "id"),
)
_MAP_COLUMNS = ("map", "path", "file", "filename", "effect", "inputfile")


def load_table(table: Any) -> pd.DataFrame:
    """A file or DataFrame. `.attrs["levels"]` has the `Levels` of a file's JSON, by column."""
    if isinstance(table, str | os.PathLike):
        path = user_path(table)
        frame = read_table(path)
        frame.attrs["levels"] = listed_levels(path.with_suffix(".json"))
        return frame
    if not isinstance(table, pd.DataFrame | dict):
        raise InputError(f"The table is a {type(table).__name__}. Give a path or a DataFrame.")
    try:
        frame = pd.DataFrame(table)
    except ValueError as error:
        raise InputError(f"The table's dict needs a list for each column: {error}.") from None
    if frame.index.name is None and pd.api.types.is_numeric_dtype(frame.index):
        return frame
    name = str(frame.index.name or "participant_id")
    if bare_header(name) in _SUBJECT_COLUMNS and subject_labels(frame) is None:
        return frame.rename_axis(name).reset_index()
    return frame


def listed_levels(sidecar: Path) -> dict[str, list[str]]:
    """The categories that a BIDS table's JSON file lists for each column, if there is one."""
    levels = {}
    for column, fields in read_metadata([sidecar] if sidecar.exists() else []).items():
        if isinstance(fields, dict) and isinstance(fields.get("Levels"), dict | list):
            levels[column.strip()] = [*filter(None, map(cells.label, fields["Levels"]))]
    return levels


def subject_labels(table: pd.DataFrame) -> list[str] | None:
    """The column participant_id, or one of its usual other names, if the table has it."""
    return column_called(table, _SUBJECT_COLUMNS)


def bare_label(label: str) -> str:
    """A subject's label without letter case and without a start such as sub-."""
    return re.sub(f"^{SUBJECT_PREFIX}", "", label.casefold())


def unpadded_label(label: str) -> str:
    """A `bare_label` without leading zeros, since spreadsheets turn 01 into 1."""
    return re.sub(r"^0+(?=\d+$)", "", bare_label(label))


def label_key(*lists: Sequence[str]) -> Callable[[str], str]:
    """How to compare these lists' labels. Leading zeros count only if they tell two apart."""
    zeros_count = any(
        len({*map(unpadded_label, labels)}) < len({*map(bare_label, labels)}) for labels in lists
    )
    return bare_label if zeros_count else unpadded_label


def text_columns(table: pd.DataFrame) -> dict[str, list[str]]:
    """Every column as text, with '' for a missing cell."""
    headers = enumerate(cells.headers(table))
    return {name: [*map(cells.label, table.iloc[:, position])] for position, name in headers}


def column_called(table: pd.DataFrame, names: Sequence[str]) -> list[str] | None:
    """The first of these columns that the table has, whatever its case and spacing, as text."""
    headers = [*map(bare_header, cells.headers(table))]
    positions = [headers.index(name) for name in names if name in headers]
    return [*map(cells.label, table.iloc[:, positions[0]])] if positions else None


def lacking_columns(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those of the `names` that no column of the table has."""
    return [name for name in names if cells.find_column(table, KIND, name) is None]


def path_column(table: pd.DataFrame) -> list[str] | None:
    """The column that holds the maps' paths, if there is one."""
    columns = text_columns(table).items()
    with_paths = {name: texts for name, texts in columns if any(map(IMAGE_ENDING.search, texts))}
    names = [name for name in with_paths if bare_header(name) in _MAP_COLUMNS] or list(with_paths)
    if len(names) > 1:
        raise InputError(
            f"{cells.source(table, KIND)} has paths in {listing(names)}. Give each map a row, and "
            "call the column of their paths 'map'."
        )
    return with_paths[names[0]] if names else None


def paths_in(table: pd.DataFrame) -> list[Path]:
    """The maps that a table lists."""
    if (texts := path_column(table)) is None:
        raise InputError("There are no maps. Give them, or a table with a column of their paths.")
    if "" in texts:
        place = cells.place(table, KIND, pd.Series(texts).eq("").to_numpy())
        raise InputError(f"{place} names no map. Give its path, or remove the row.")
    return [locate(text, table) for text in texts]


def locate(text: str, table: pd.DataFrame) -> Path:
    """A relative path starts at the table's folder, or else in the working folder."""
    path = user_path(text)
    beside = Path(table.attrs.get("source", "table")).parent / path
    is_here, is_beside = (split_choice(place)[0].exists() for place in (path, beside))
    return path if is_here and not is_beside else beside
