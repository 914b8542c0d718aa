"""One table from a BIDS dataset's participants.tsv, sessions.tsv and phenotype folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, listing, suggestion
from glmfmri.group.sources import ENTITY_COLUMNS, without_entities
from glmfmri.group.table import (
    column_called,
    label_key,
    lacking_columns,
    listed_levels,
    load_table,
    subject_labels,
)
from glmfmri.paths import matching_paths

_SESSIONS = "sessions"


@dataclass(frozen=True, eq=False)
class _Extra:
    """A table beside participants.tsv. `name` tells its columns from others, as in `ace.total`."""

    name: str
    source: str
    frame: pd.DataFrame
    subjects: list[str]
    sessions: list[str] | None
    """A label for each row, if the rows describe sessions and not whole subjects."""

    def values(self, header: str, key: Callable[[str], str]) -> dict[tuple[str, str], str]:
        """A column's cells, by the `key` of their subject and by their session or else ""."""
        values: dict[tuple[str, str], str] = {}
        sessions, texts = self.sessions or [""] * len(self.frame), cells.labels(self.frame[header])
        for subject, session, text in zip(self.subjects, sessions, texts, strict=True):
            if values.setdefault((key(subject), session), text) != text:
                raise InputError(
                    f"{self.source} has two values of {header!r} for {subject}. Keep one."
                )
        return values


def dataset_table(
    dataset: Path,
    columns: Sequence[str],
    instead: Path | None = None,
    further: Sequence[Path] = (),
    figures: Sequence[str] = (),
) -> pd.DataFrame:
    """participants.tsv, with those of the `columns` that only the dataset's other tables have.

    It has a row for each subject, or for each session if some column is by session. A column that
    several of the other tables have is named with its file, as in `sessions.age` or `ace.total`.
    A table may stand `instead` of all the dataset's, and `further` ones beside them. Those of the
    `figures` that no table has are empty columns to be filled, which `.attrs["figures"]` lists.
    """
    participants = load_table(instead) if instead else _participants(dataset)
    if not (lacking := lacking_columns(participants, without_entities(columns))):
        return participants
    subjects = _subjects_in(participants)
    extras = [_extra(path, path.name) for path in further]
    if not instead:
        phenotypes = sorted(dataset.glob("phenotype/[!.]*.tsv"))
        extras += [*_sessions(dataset), *(_extra(p, f"phenotype/{p.name}") for p in phenotypes)]
    has_sessions = any(name.casefold() == ENTITY_COLUMNS["ses"] for name in columns)
    empty = pd.DataFrame(columns=list(figures))
    of_runs = _Extra("runs", "the runs' figures", empty, [], [] if has_sessions else None)
    owners = {name: _find(name, extras, participants, of_runs) for name in lacking}
    used = list(dict.fromkeys(extra for extra, _ in owners.values()))
    key = label_key(subjects, *(extra.subjects for extra in used))

    keys = [(row, "") for row in range(len(subjects))]
    by_session = [extra for extra in used if extra.sessions is not None]
    if by_session and (own_sessions := session_labels(participants)):
        keys, by_session = list(enumerate(own_sessions)), []
    if by_session:
        listed: dict[str, set[str]] = {}
        for folder in dataset.glob("sub-*/ses-*"):
            listed.setdefault(key(folder.parent.name), set()).add(folder.name.removeprefix("ses-"))
        for extra in by_session:
            for subject, session in zip(extra.subjects, extra.sessions or (), strict=True):
                listed.setdefault(key(subject), set()).add(session)
        keys = [(row, s) for row, _ in keys for s in sorted(listed.get(key(subjects[row]), [""]))]
    table = participants.iloc[[row for row, _ in keys]].copy()
    table.index = pd.Index([subjects[row] for row, _ in keys])
    if by_session:
        table["session_id"] = [session for _, session in keys]

    levels = dict(participants.attrs["levels"])
    for name, (extra, header) in owners.items():
        values = extra.values(header, key)
        wanted = ((key(subjects[row]), session if extra.sessions else "") for row, session in keys)
        table[name] = [*map(values.get, wanted)]
        levels[name] = extra.frame.attrs.get("levels", {}).get(header, [])
    source = " with ".join([participants.attrs["source"], *(extra.source for extra in used)])
    table.attrs = {"source": source, "row_noun": "subject", "levels": levels}
    table.attrs["figures"] = {name: own[1] for name, own in owners.items() if own[0] is of_runs}
    return table


def _participants(dataset: Path) -> pd.DataFrame:
    if (path := dataset / "participants.tsv").exists() or path.is_symlink():
        return load_table(path)
    if not (folders := sorted(entry.name for entry in dataset.glob("sub-*") if entry.is_dir())):
        raise InputError(f"{dataset} is a folder but no BIDS dataset. Give the table's file.")
    table = pd.DataFrame({"participant_id": folders})
    table.attrs = {"source": str(dataset), "levels": {}}
    return table


def _subjects_in(frame: pd.DataFrame) -> list[str]:
    if (subjects := subject_labels(frame)) is None:
        raise InputError(f"{frame.attrs['source']} has no column participant_id. Add it.")
    return subjects


def session_labels(frame: pd.DataFrame) -> list[str] | None:
    """The table's column of sessions, if it has one, without their start ses-."""
    labels = column_called(frame, ("sessionid", "session"))
    return labels and [label.removeprefix("ses-") for label in labels]


def _sessions(dataset: Path) -> list[_Extra]:
    """Each subject's sessions.tsv, and one for the whole dataset, as one table."""
    frames, subjects, sessions = [], [], []
    levels = listed_levels(dataset / f"{_SESSIONS}.json")
    own = matching_paths(dataset / f"sub-*/*_{_SESSIONS}.tsv")
    for path in [*matching_paths(dataset / f"{_SESSIONS}.tsv"), *own]:
        frame = load_table(path)
        is_shared = path.parent == dataset
        subjects += _subjects_in(frame) if is_shared else [path.parent.name] * len(frame)
        if (of_rows := session_labels(frame)) is None:
            raise InputError(f"{path} has no column session_id. Add it.")
        frames.append(frame)
        sessions += of_rows
        levels |= frame.attrs["levels"]
    if not frames:
        return []
    whole = pd.concat(frames)
    whole.attrs = {"levels": levels}
    return [_Extra(_SESSIONS, "sessions.tsv", whole, subjects, sessions)]


def _extra(path: Path, source: str) -> _Extra:
    """A measure that was taken once describes the subject, in whichever session it was taken."""
    frame = load_table(path)
    subjects = _subjects_in(frame)
    sessions = session_labels(frame) if len(set(subjects)) < len(subjects) else None
    return _Extra(path.stem, source, frame, subjects, sessions)


def _find(
    name: str, extras: Sequence[_Extra], participants: pd.DataFrame, fallback: _Extra
) -> tuple[_Extra, str]:
    """The one table that has this column, or else the `fallback`, and its header there."""
    matches: list[tuple[_Extra, str]] = []
    for extra in (*extras, fallback):
        position = cells.find_column(extra.frame, KIND, name.removeprefix(f"{extra.name}."))
        if position is not None and not (matches and extra is fallback):
            matches.append((extra, str(extra.frame.columns[position])))
    if len(matches) > 1:
        raise InputError(
            f"{listing(extra.source for extra, _ in matches)} all have a column {name!r}. Say "
            f"which is meant: {listing(f'{extra.name}.{name}' for extra, _ in matches)}."
        )
    if not matches:
        frames = [participants, *(extra.frame for extra in (*extras, fallback))]
        known = dict.fromkeys(header for frame in frames for header in cells.headers(frame))
        raise InputError(
            f"{participants.attrs['source']} has no column {name!r}, and neither have sessions.tsv "
            f"and the tables in phenotype or in covariates. {suggestion(name, known)}"
        )
    return matches[0]
