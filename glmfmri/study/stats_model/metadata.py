"""The variables of nodes above the runs: entities, and the dataset's tables."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.design import cells
from glmfmri.errors import InputError
from glmfmri.group.table import bare_label, subject_labels, unpadded_label
from glmfmri.io.entities import Entities, comparable, has_entities, parse_entities
from glmfmri.io.tables import read_table
from glmfmri.study.stats_model.schema import ENTITIES

SOURCES = "participants.tsv, *_sessions.tsv or *_scans.tsv"


class Metadata:
    """Reads each table once. With no `dataset`, the variables are the entities alone."""

    def __init__(self, dataset: Path | None) -> None:
        self._dataset = dataset
        self._table = cache(lambda path: read_table(path) if path.exists() else pd.DataFrame())

    def of(self, entities: Entities) -> dict[str, Any]:
        """The variables of a subject, a session or a run. Missing values are left out."""
        present = {name: key for name, key in ENTITIES.items() if key in entities}
        named = {name: comparable(key, entities[key]) for name, key in present.items()}
        if self._dataset is None:
            return named
        subject, session = f"sub-{entities['sub']}", entities.get("ses")
        variables = self._participant(self._dataset / "participants.tsv", subject)
        folder, start = self._dataset / subject, subject
        if session:
            path = folder / f"{subject}_sessions.tsv"
            labels = [label.removeprefix("ses-") for label in self._column(path, "session_id")]
            variables |= self._row(path, [label == session for label in labels], session)
            folder, start = folder / f"ses-{session}", f"{subject}_ses-{session}"
        path = folder / f"{start}_scans.tsv"
        matches = [_is_series_of(name, entities) for name in self._column(path, "filename")]
        variables |= self._row(path, matches, None)
        return {k: v for k, v in variables.items() if v.lower() not in ("", "na", "nan")} | named

    def _column(self, path: Path, name: str) -> list[str]:
        if (table := self._table(path)).empty:
            return []
        return [*map(cells.label, table.iloc[:, cells.require_column(table, "", name)])]

    def _participant(self, path: Path, subject: str) -> dict[str, str]:
        labels = subject_labels(self._table(path)) or self._column(path, "participant_id")
        key = bare_label if bare_label(subject) in map(bare_label, labels) else unpadded_label
        return self._row(path, [key(label) == key(subject) for label in labels], subject)

    def _row(self, path: Path, matches: Sequence[bool], only_one_of: str | None) -> dict[str, str]:
        """What the rows `matches` agree on."""
        rows = self._table(path).loc[list(matches)]
        if only_one_of and len(rows.drop_duplicates()) > 1:
            raise InputError(f"{path} has {len(rows)} rows for {only_one_of}. Keep one.")
        values = {str(name): set(map(cells.label, column)) for name, column in rows.items()}
        return {name: distinct.pop() for name, distinct in values.items() if len(distinct) == 1}


def _is_series_of(file: str, entities: Entities) -> bool:
    named, suffix = parse_entities(Path(file).name), file.rpartition("_")[2]
    wanted = {key: label for key, label in entities.items() if key in ENTITIES.values()}
    return suffix.startswith("bold.") and has_entities(named, wanted)
