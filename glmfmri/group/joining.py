"""Find each map's subject and its row of the table. Whatever has two readings is an error."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, counted, listing
from glmfmri.group.covariates import session_labels
from glmfmri.group.sources import ENTITY_COLUMNS, MapSource
from glmfmri.group.table import (
    IMAGE_ENDING,
    bare_label,
    column_called,
    label_key,
    locate,
    path_column,
    subject_labels,
    text_columns,
    unpadded_label,
)
from glmfmri.notices import Notice

_REMEDY = (
    "Give the table a column participant_id with labels that stand in the maps' paths, or a column "
    "map with those paths. In Python, the maps can also be a dict by label."
)
_REPEAT_IN_NAME = re.compile(r"(?<![a-z])(ses|sess|session|run|visit)[-_]?\d", re.IGNORECASE)


def join(
    sources: Sequence[MapSource], table: pd.DataFrame | None, in_order: bool, notices: list[str]
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row of the table and a subject for each map: by path, else by label, else in order.

    BIDS file names add columns such as session. With no table, those are the only columns.
    """
    if table is None:
        empty = pd.DataFrame(index=range(len(sources)))
        return _with_entities(empty, sources), np.array(_subjects_of_names(sources), object)
    labels, paths = subject_labels(table), path_column(table)
    notices += table.attrs.get("notices", ())
    is_named = all(source.path or source.key for source in sources)
    if is_named and labels is None and paths is None:
        labels = _column_of_labels(sources, table)
    if paths is not None and all(source.path for source in sources):
        rows = _rows_by_path(sources, paths, table)
    elif is_named and labels and (not in_order or any(_rows_with_label(sources, labels))):
        rows = _rows_by_label(sources, labels, table, notices)
    else:
        rows = _rows_by_order(sources, table, in_order, notices)
    if unused := sorted(set(range(len(table))) - set(rows)):
        names = labels or paths or []
        if labels and (sessions := session_labels(table)):
            names = [f"{name} at {session}" for name, session in zip(labels, sessions, strict=True)]
        text = (
            f"{cells.source(table, KIND)} has {counted(len(unused), 'row')} with no map: "
            f"{listing((names[row] for row in unused), 30)}."
        )
        notices.append(Notice("rows_without_maps", text))
    if labels is None:
        subjects = _subjects_of_names(sources)
        if not all(source.subject for source in sources):
            _refuse_repeated_measures(table)
        if repeated := [name for name, count in Counter(subjects).items() if count > 1]:
            text = (
                f"Several maps have {listing(repeated, 3)} in their paths, and count as one "
                "subject's. If they are of different people, give the table a participant_id."
            )
            notices.append(Notice("subjects_from_paths", text))
    elif "" in (subjects := _one_spelling([labels[row] for row in rows])):
        raise InputError(f"The row of {sources[subjects.index('')].name} has no subject. Add it.")
    return _with_entities(table.iloc[rows].copy(), sources), np.array(subjects, object)


def _one_spelling(labels: Sequence[str]) -> list[str]:
    spellings: dict[str, str] = {}
    return [spellings.setdefault(bare_label(label), label) for label in labels]


def _with_entities(table: pd.DataFrame, sources: Sequence[MapSource]) -> pd.DataFrame:
    for key, name in ENTITY_COLUMNS.items():
        values = [source.entities.get(key) for source in sources]
        if any(values) and cells.find_column(table, KIND, name) is None:
            table[name] = pd.Categorical(values)
    own = pd.DataFrame([source.columns or {} for source in sources])
    for name in own:
        if cells.find_column(table, KIND, str(name)) is not None:
            raise InputError(
                f"Both the trials and {cells.source(table, KIND)} have a column {name!r}. Rename "
                "or remove one."
            )
        table[name] = own[name].to_numpy()
    return table


def _subjects_of_names(sources: Sequence[MapSource]) -> list[str]:
    """A map whose path has no label is a subject of its own, named as briefly as is unique."""
    # A label such as sub01run2 has swallowed its run, so labels are searched too.
    texts = [source.subject or source.name for source in sources if source.path and not source.key]
    if len(words := {match[0] for match in map(_REPEAT_IN_NAME.search, texts) if match}) > 1:
        raise InputError(
            f"The maps' names mention {listing(sorted(words), 4)} but no subject, and maps of one "
            "subject must not count as independent. Give a table with the columns map and "
            "participant_id."
        )
    files = [source.path.name if source.path else source.name for source in sources]
    names = files if len(set(files)) == len(files) else [source.name for source in sources]
    return _one_spelling([s.subject or name for s, name in zip(sources, names, strict=True)])


def _refuse_repeated_measures(table: pd.DataFrame) -> None:
    """A column whose values mostly have one row for each level of another may be the subjects."""
    columns = text_columns(table)
    for who, when in permutations(columns, 2):
        rows_each, levels = Counter(columns[who]), len(set(columns[when]))
        is_key = len(set(zip(columns[who], columns[when], strict=True))) == len(table)
        complete = list(rows_each.values()).count(levels)
        if is_key and levels > 1 and len(rows_each) > 2 and 2 * complete > len(rows_each):
            raise InputError(
                f"In {cells.source(table, KIND)}, each value of {who!r} has a row for each "
                f"{when!r}, and maps of one subject must not count as independent. Name the "
                "column of subjects participant_id, or add one."
            )


def _rows_by_path(sources: Sequence[MapSource], texts: list[str], table: pd.DataFrame) -> list[int]:
    """A cell may be the whole path or only its end; an Analyze pair goes by either file."""
    rows: dict[str, set[int]] = defaultdict(set)
    for row, text in enumerate(texts):
        for spelling in (Path(text), locate(text, table).resolve()):
            rows[IMAGE_ENDING.sub("", spelling.as_posix())].add(row)
    candidates = []
    for source in sources:
        assert source.path is not None
        ends = (Path(*source.path.parts[k:]) for k in range(len(source.path.parts)))
        keys = (IMAGE_ENDING.sub("", end.as_posix()) for end in (source.path.resolve(), *ends))
        candidates.append(next((sorted(rows[key]) for key in keys if key in rows), []))
    chosen = _one_row_each(sources, candidates, table)
    if len(set(chosen)) < len(chosen):
        row = Counter(chosen).most_common(1)[0][0]
        raise InputError(
            f"More than one map is {texts[row]!r} of {cells.source(table, KIND)}. Give each map "
            "once, and write whole paths in the table."
        )
    return chosen


def _column_of_labels(sources: Sequence[MapSource], table: pd.DataFrame) -> list[str] | None:
    """The column of any name in which every map finds a row. Numbers may be ranks, so not those."""
    named = {
        name: texts
        for name, texts in text_columns(table).items()
        if pd.to_numeric(pd.Series(texts), errors="coerce").isna().all()
        and len(set(texts)) == len(texts) > 2
        and all(_rows_with_label(sources, texts))
    }
    if len(named) > 1:
        raise InputError(
            f"In {cells.source(table, KIND)}, {listing(named)} could each name the maps' subjects. "
            "Call the one that does participant_id."
        )
    return next(iter(named.values()), None)


def _rows_with_label(sources: Sequence[MapSource], labels: list[str]) -> list[list[int]]:
    """For each map, the rows of its subject: sub-01, or else the one label that its path has."""
    key = label_key(labels, [source.subject for source in sources if source.subject])
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[key(label)].append(row)
    words = [set().union(*source.words) for source in sources]
    in_every_path, candidates = set.intersection(*words), []
    for source, in_path in zip(sources, words, strict=True):
        names = [source.subject] if source.subject else in_path - in_every_path
        longest = _longest({key(name) for name in names} & rows.keys())
        candidates.append(list(rows[longest[0]]) if len(longest) == 1 else [])
    return candidates


def _rows_by_label(
    sources: Sequence[MapSource], labels: list[str], table: pd.DataFrame, notices: list[str]
) -> list[int]:
    of_entities = {
        key: [unpadded_label(text.removeprefix(f"{key}-")) for text in texts]
        for key, name in ENTITY_COLUMNS.items()
        if (texts := column_called(table, (name, f"{name}id", key)))
    }
    within_subjects = [
        [text.casefold() for text in texts]
        for texts in text_columns(table).values()
        if len(set(zip(labels, texts, strict=True))) > len(set(labels))
    ]
    candidates, maps_of = [], Counter(source.key for source in sources)
    taken_in_order = Counter[str | None]()
    for source, rows in zip(sources, _rows_with_label(sources, labels), strict=True):
        rows = _rows_that_fit_path(source, rows, of_entities, within_subjects)
        if source.path is None and len(rows) == maps_of[source.key] > 1:
            rows = [rows[taken_in_order[source.key]]]
            taken_in_order[source.key] += 1
        candidates.append(rows)
    chosen = _one_row_each(sources, candidates, table)
    by_word = [row for source, row in zip(sources, chosen, strict=True) if not source.subject]
    if len(set(by_word)) < len(by_word) and all(labels[row].isdigit() for row in by_word):
        raise InputError(f"The numbers in the maps' names may not be subjects. {_REMEDY}")
    if taken_in_order:
        text = (
            "Nothing tells a subject's maps apart, so they were paired in order with that "
            f"subject's rows, for {listing(map(str, taken_in_order), 5)}."
        )
        notices.append(Notice("paired_in_order", text))
    return chosen


def _longest(words: set[str]) -> list[str]:
    """Of AB and AB_2, a path that has both means the longer."""
    return [a for a in words if not any(a != b and a in b for b in words)]


def _rows_that_fit_path(
    source: MapSource, rows: list[int], of_entities: dict[str, list[str]], varying: list[list[str]]
) -> list[int]:
    """Those of a subject's rows that agree with the path: with its entities, then with its words.

    A row is out if the path names another level, such as post for pre, of a column that is
    `varying` within subjects.
    """
    stated = {key: label for key, label in source.entities.items() if key in of_entities}
    for key, label in stated.items():
        rows = [row for row in rows if of_entities[key][row] == unpadded_label(label)]
    if stated and len(rows) < 2:
        return rows
    for texts in varying:
        levels = {text for text in texts if not text.isdigit()}
        if named := next(filter(None, (words & levels for words in source.words)), None):
            rows = [row for row in rows if texts[row] in _longest(named)]
    return rows


def _one_row_each(
    sources: Sequence[MapSource], candidates: list[list[int]], table: pd.DataFrame
) -> list[int]:
    pairs = list(zip(sources, candidates, strict=True))
    if lacking := dict.fromkeys(source.name for source, rows in pairs if not rows):
        raise InputError(
            f"{cells.source(table, KIND)} has no row for {len(lacking)} of {len(sources)} maps: "
            f"{listing(lacking, 5)}. Add their rows or leave them out. {_REMEDY}"
        )
    for source, rows in pairs:
        if len(rows) > 1:
            raise InputError(
                f"{cells.source(table, KIND)}, {cells.rows(table, np.array(rows))} all fit "
                f"{source.name}. Keep one, or add a column map with each row's path. A map that "
                "pools sessions cannot take columns that are given by session."
            )
    return [rows[0] for rows in candidates]


def _rows_by_order(
    sources: Sequence[MapSource], table: pd.DataFrame, is_vouched_for: bool, notices: list[str]
) -> list[int]:
    """The last resort, refused wherever another order is possible, unless it is vouched for."""
    if len(table) != len(sources):
        raise InputError(
            f"There are {len(sources)} maps and {counted(len(table), 'row')} in the table, "
            f"and no labels to pair them by. {_REMEDY}"
        )
    if not is_vouched_for:
        _refuse_labels_in_another_order(sources, table)
        _refuse_two_orders([s.key or s.name for s in sources if s.path or s.key])
        if (labels := subject_labels(table)) and len(set(labels)) == len(labels):
            _refuse_two_orders(labels)
    text = (
        f"Nothing names the subject of both a map and a row, so they were paired in order: "
        f"{sources[0].name} with the first row, {sources[-1].name} with the last."
    )
    notices.append(Notice("paired_in_order", text))
    return list(range(len(table)))


def _refuse_two_orders(names: list[str]) -> None:
    """A shell puts s10 before s2, and people put it after."""
    are_numbers = all(name.isdigit() for name in names)
    if names != cells.in_natural_order(names) or (not are_numbers and names != sorted(names)):
        raise InputError(
            f"The maps cannot be paired with the table's rows by name, and pairing in order is "
            f"unsafe, since {listing(names, 4)} can be sorted in another way. {_REMEDY} If you "
            "have checked the order, set in_order."
        )


def _loose_label(label: str) -> str:
    """A label with no number padded, so that P01 is P1."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", bare_label(label))


def _refuse_labels_in_another_order(sources: Sequence[MapSource], table: pd.DataFrame) -> None:
    """A column may name or number most of the maps, though not well enough to join them."""
    names = [source.subject or str(source.path or "") for source in sources]
    marks = [
        {*map(_loose_label, [name, *re.findall(r"\d+", name), *set().union(*source.words)])}
        for name, source in zip(names, sources, strict=True)
    ]
    in_every_name = set.intersection(*marks)
    columns = {f"column {name!r}": texts for name, texts in text_columns(table).items()}
    if not isinstance(table.index, pd.RangeIndex) and not table.attrs.get("source"):
        columns["index"] = [*map(cells.label, table.index)]
    for name, texts in columns.items():
        values = [*map(_loose_label, texts)]
        named = (set().union(*marks) - in_every_name) & set(values)
        is_of_labels = len(named) > 2 and 4 * sum(v in named for v in values) > 3 * len(values)
        pairs = zip(values, marks, strict=True)
        if is_of_labels and any(value in named - of_map for value, of_map in pairs):
            raise InputError(
                f"The {name} of {cells.source(table, KIND)} holds the labels or numbers in the "
                "maps' names, in another order. If they are the subjects, call it participant_id. "
                "If you have checked the order, set in_order."
            )
