"""Find each map's subject and its row of the table, by name and not by order."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.analyses.group.sources import ENTITY_COLUMNS, SUBJECT_PREFIX, Source
from glmfmri.design import cells
from glmfmri.design.group.variables import KIND
from glmfmri.errors import InputError, listing
from glmfmri.io.tables import read_table

_ID_COLUMNS = (
    *("participantid", "subjectid", "subid", "participant", "subject", "subj", "sub"),
    *("subjectlabel", "participantlabel", "subjid", "id"),
)
_MAP_COLUMNS = ("map", "path", "file", "filename", "effect", "inputfile")
_IMAGE = re.compile(r"\.(nii|gii|img|hdr)(\.gz)?$", re.IGNORECASE)
_REMEDY = (
    "Give the table a column participant_id with labels that stand in the maps' paths, or a column "
    "map with those paths. In Python, the maps can also be a dict by label."
)


@dataclass(frozen=True)
class Joined:
    """A row of `table` and a subject for each map."""

    table: pd.DataFrame
    subjects: list[str]
    notices: list[str]


def load_table(table: Any) -> pd.DataFrame:
    if isinstance(table, str | os.PathLike):
        return read_table(Path(table).expanduser())
    if not isinstance(table, pd.DataFrame | dict):
        raise InputError(f"The table is a {type(table).__name__}. Give a path or a DataFrame.")
    frame = pd.DataFrame(table)
    if frame.index.name is None and pd.api.types.is_numeric_dtype(frame.index):
        return frame
    name = str(frame.index.name or "participant_id")
    is_label = _bare(name) in _ID_COLUMNS and _named(frame, _ID_COLUMNS) is None
    return frame.rename_axis(name).reset_index() if is_label else frame


def paths_in(table: pd.DataFrame) -> list[Path]:
    """The maps that a table lists. Relative paths start at its folder, or else where we are."""
    if (texts := _map_column(table)) is None:
        raise InputError("There are no maps. Give them, or a table with a column of their paths.")
    if "" in texts:
        place = cells.place(table, KIND, pd.Series(texts).eq("").to_numpy())
        raise InputError(f"{place} names no map. Give its path, or remove the row.")
    return [_located(text, table) for text in texts]


def subject_labels(table: pd.DataFrame) -> list[str] | None:
    return _named(table, _ID_COLUMNS)


def join(sources: Sequence[Source], table: pd.DataFrame | None, in_order: bool = False) -> Joined:
    """With no table, the columns are only those that BIDS file names give, such as session."""
    if table is None:
        empty = pd.DataFrame(index=range(len(sources)))
        return Joined(_with_entities(empty, sources), _own_subjects(sources), [])
    labels, paths = subject_labels(table), _map_column(table)
    is_named = all(source.path or source.key for source in sources)
    if is_named and labels is None and paths is None:
        labels = _matching_column(sources, table)
    notices = list(table.attrs.get("notices", ()))
    if paths is not None and all(source.path for source in sources):
        rows = _rows_by_path(sources, paths, table)
    elif is_named and labels and (not in_order or any(_candidates(sources, labels))):
        rows, of_order = _rows_by_label(sources, labels, table)
        notices += of_order
    else:
        rows = _rows_by_order(sources, labels, table, in_order)
        notices.append(
            f"Nothing names the subject of both a map and a row, so they were paired in order: "
            f"{sources[0].name} with the first row, {sources[-1].name} with the last."
        )
    if unused := sorted(set(range(len(table))) - set(rows)):
        names = labels or paths or []
        notices.append(
            f"{cells.source(table, KIND)} has {cells.counted(len(unused), 'row')} with no map: "
            f"{listing((names[row] for row in unused), 30)}."
        )
    joined = _with_entities(table.iloc[rows].copy(), sources)
    if labels is None:
        subjects = _own_subjects(sources)
        if not all(source.subject for source in sources):
            _refuse_unnamed_subjects(table)
        if repeated := [name for name, count in Counter(subjects).items() if count > 1]:
            notices.append(
                f"Several maps have {listing(repeated, 3)} in their paths, and count as one "
                "subject's. If they are of different people, give the table a participant_id."
            )
        return Joined(joined, subjects, notices)
    if "" in (subjects := [labels[row] for row in rows]):
        raise InputError(f"The row of {sources[subjects.index('')].name} has no subject. Add it.")
    return Joined(joined, _one_spelling(subjects), notices)


def plain(label: str) -> str:
    """A subject's label without letter case and without a start such as sub-."""
    return re.sub(f"^{SUBJECT_PREFIX}", "", label.casefold())


def loose(label: str) -> str:
    """Spreadsheets turn 01 into 1."""
    return re.sub(r"^0+(?=\d+$)", "", plain(label))


def _one_spelling(labels: Sequence[str]) -> list[str]:
    spellings: dict[str, str] = {}
    return [spellings.setdefault(plain(label), label) for label in labels]


def _bare(header: str) -> str:
    return re.sub(r"[\s_.-]", "", header.casefold())


def _texts(table: pd.DataFrame, position: int) -> list[str]:
    return [cells.label(cell) for cell in table.iloc[:, position]]


def _named(table: pd.DataFrame, names: Sequence[str]) -> list[str] | None:
    headers = [*map(_bare, cells.headers(table))]
    return next((_texts(table, headers.index(name)) for name in names if name in headers), None)


def _map_column(table: pd.DataFrame) -> list[str] | None:
    columns = {name: _texts(table, k) for k, name in enumerate(cells.headers(table))}
    found = {name: texts for name, texts in columns.items() if any(map(_IMAGE.search, texts))}
    named = [name for name in found if _bare(name) in _MAP_COLUMNS] or list(found)
    if len(named) > 1:
        raise InputError(
            f"{cells.source(table, KIND)} has paths in {listing(named)}. Give each map a row, and "
            "call the column of their paths 'map'."
        )
    return found[named[0]] if named else None


def _located(text: str, table: pd.DataFrame) -> Path:
    path = Path(text).expanduser()
    beside = Path(table.attrs.get("source", "table")).parent / path
    return path if not beside.exists() and path.exists() else beside


def _own_subjects(sources: Sequence[Source]) -> list[str]:
    """A map whose path has no label is a subject of its own, named as briefly as is unique."""
    files = [source.path.name if source.path else source.name for source in sources]
    names = files if len(set(files)) == len(files) else [source.name for source in sources]
    subjects = _one_spelling([s.subject or name for s, name in zip(sources, names, strict=True)])
    # A label such as sub01run2 has swallowed its run.
    texts = [source.subject or source.name for source in sources if source.path and not source.key]
    repeats = r"(?<![a-z])(ses|sess|session|run|visit)[-_]?\d"
    found = {match[0] for text in texts if (match := re.search(repeats, text, re.IGNORECASE))}
    if len(found) > 1:
        raise InputError(
            f"The maps' names mention {listing(sorted(found), 4)} but no subject, and maps of one "
            "subject must not count as independent. Give a table with the columns map and "
            "participant_id."
        )
    return subjects


def _refuse_unnamed_subjects(table: pd.DataFrame) -> None:
    """A column with about one row for each level of another is a column of subjects."""
    columns = {name: _texts(table, k) for k, name in enumerate(cells.headers(table))}
    sizes = {name: len(set(texts)) for name, texts in columns.items()}
    repeating = [name for name in columns if sizes[name] > 1]
    for who, when in permutations(repeating, 2):
        is_full = sizes[who] >= max(sizes[when], 3) and sizes[who] * sizes[when] <= 1.4 * len(table)
        if is_full and len(set(zip(columns[who], columns[when], strict=True))) == len(table):
            raise InputError(
                f"In {cells.source(table, KIND)}, each value of {who!r} has a row for each "
                f"{when!r}, and maps of one subject must not count as independent. Name the "
                "column of subjects participant_id, or add one."
            )


def _with_entities(table: pd.DataFrame, sources: Sequence[Source]) -> pd.DataFrame:
    for key, name in ENTITY_COLUMNS.items():
        values = [source.entities.get(key) for source in sources]
        if any(values) and cells.find_column(table, KIND, name) is None:
            table[name] = pd.Categorical(values)
    return table


def _rows_by_path(sources: Sequence[Source], texts: list[str], table: pd.DataFrame) -> list[int]:
    """A cell may be the whole path or only its end; an Analyze pair goes by either file."""
    rows: dict[str, set[int]] = defaultdict(set)
    for row, text in enumerate(texts):
        for spelling in (Path(text), _located(text, table).resolve()):
            rows[_IMAGE.sub("", spelling.as_posix())].add(row)
    found = []
    for source in sources:
        assert source.path is not None
        ends = (Path(*source.path.parts[k:]) for k in range(len(source.path.parts)))
        keys = (_IMAGE.sub("", end.as_posix()) for end in (source.path.resolve(), *ends))
        found.append(next((sorted(rows[key]) for key in keys if key in rows), []))
    chosen = _single(sources, found, table)
    if len(set(chosen)) < len(chosen):
        row = Counter(chosen).most_common(1)[0][0]
        raise InputError(
            f"More than one map is {texts[row]!r} of {cells.source(table, KIND)}. Give each map "
            "once, and write whole paths in the table."
        )
    return chosen


def _matching_column(sources: Sequence[Source], table: pd.DataFrame) -> list[str] | None:
    """A column of any name that labels the subjects: text that is different in most rows."""
    for position in range(table.shape[1]):
        texts = _texts(table, position)
        is_text = pd.to_numeric(pd.Series(texts), errors="coerce").isna().all()
        if is_text and len(set(texts)) > 2:
            matched = sum(map(bool, _candidates(sources, texts)))
            if len(set(texts)) == len(texts) or (matched and 4 * len(set(texts)) >= len(texts)):
                return texts
    return None


def _words(source: Source) -> set[str]:
    """Every run of up to four words in the map's path, so that AB_01 is found like AB01."""
    found = set()
    for part in source.path.parts if source.path else ():
        spans = [word.span() for word in re.finditer(r"[^\W_]+", part)]
        for k, (start, _) in enumerate(spans):
            found |= {part[start:end].casefold() for _, end in spans[k : k + 4]}
    return found


def _candidates(sources: Sequence[Source], labels: list[str]) -> list[list[int]]:
    """For each map, the rows with its subject's label."""
    words = [_words(source) for source in sources]
    shared = set.intersection(*words)
    own = [[s.subject] if s.subject else w - shared for s, w in zip(sources, words, strict=True)]
    # Zeros count if they tell two subjects apart, in the table or in the maps.
    sides = labels, [source.subject for source in sources if source.subject]
    is_safe = all(len({*map(loose, side)}) == len({*map(plain, side)}) for side in sides)
    key = loose if is_safe else plain
    rows = defaultdict(list)
    for row, label in enumerate(labels):
        rows[key(label)].append(row)
    found = [{key(name) for name in names} & rows.keys() for names in own]
    # Of AB and AB_2, a path that has both means the longer.
    found = [{a for a in keys if not any(a != b and a in b for b in keys)} for keys in found]
    return [sorted(rows[keys.pop()]) if len(keys) == 1 else [] for keys in found]


def _rows_by_label(
    sources: Sequence[Source], labels: list[str], table: pd.DataFrame
) -> tuple[list[int], list[str]]:
    found = _candidates(sources, labels)
    columns = [_texts(table, position) for position in range(table.shape[1])]
    for key, name in ENTITY_COLUMNS.items():
        for texts in filter(None, [_named(table, (name, f"{name}id", key))]):
            values = [loose(text.removeprefix(f"{key}-")) for text in texts]
            for source, rows in zip(sources, found, strict=True):
                if key in source.entities:
                    rows[:] = [row for row in rows if values[row] == loose(source.entities[key])]
    seen, given = Counter[str | None](), Counter(source.key for source in sources)
    for source, rows in zip(sources, found, strict=True):
        if len(rows) > 1 and source.path is None and given[source.key] == len(rows):
            rows[:] = [rows[seen[source.key]]]
            seen[source.key] += 1
        elif len(rows) > 1:
            words = {word for word in _words(source) if not word.isdigit()}
            scores = [sum(texts[row].casefold() in words for texts in columns) for row in rows]
            rows[:] = [row for row, score in zip(rows, scores, strict=True) if score == max(scores)]
    chosen = _single(sources, found, table)
    guessed = [row for source, row in zip(sources, chosen, strict=True) if not source.subject]
    if len(set(guessed)) < len(guessed) and all(labels[row].isdigit() for row in guessed):
        raise InputError(f"The numbers in the maps' names may not be subjects. {_REMEDY}")
    _refuse_other_levels(sources, chosen, labels, table)
    notice = (
        "Nothing tells a subject's maps apart, so they were paired in order with that subject's "
        f"rows, for {listing(map(str, seen), 5)}."
    )
    return chosen, [notice] if seen else []


def _refuse_other_levels(
    sources: Sequence[Source], rows: list[int], labels: list[str], table: pd.DataFrame
) -> None:
    """A subject's only row may be that of pre, while the map's path says post."""
    words = [{word for word in _words(source) if not word.isdigit()} for source in sources]
    shared = set.intersection(*words)
    for position, name in enumerate(cells.headers(table)):
        texts = [text.casefold() for text in _texts(table, position)]
        is_within = len(set(zip(labels, texts, strict=True))) > len(set(labels))
        in_paths = sum(texts[row] in own for row, own in zip(rows, words, strict=True))
        if not is_within or 2 * in_paths <= len(rows):
            continue
        levels = set(texts) - shared
        for source, row, own in zip(sources, rows, words, strict=True):
            if texts[row] not in own and (named := own & levels):
                raise InputError(
                    f"{cells.source(table, KIND)} has no row for {source.name}: the {name} of "
                    f"{labels[row]} is {texts[row]!r}, not {min(named)!r}. Add its row, or leave "
                    "the map out."
                )


def _single(sources: Sequence[Source], found: list[list[int]], table: pd.DataFrame) -> list[int]:
    pairs = list(zip(sources, found, strict=True))
    if lacking := dict.fromkeys(source.name for source, rows in pairs if not rows):
        raise InputError(
            f"{cells.source(table, KIND)} has no row for {len(lacking)} of {len(sources)} maps: "
            f"{listing(lacking, 5)}. Add their rows or leave them out. {_REMEDY}"
        )
    for source, rows in pairs:
        if len(rows) > 1:
            raise InputError(
                f"{cells.source(table, KIND)}, {cells.rows(table, pd.Index(rows).to_numpy())} all "
                f"fit {source.name}. Keep one, or add a column map with each row's path."
            )
    return [rows[0] for rows in found]


def _rows_by_order(
    sources: Sequence[Source], labels: list[str] | None, table: pd.DataFrame, vouched: bool
) -> list[int]:
    """The last resort, refused wherever two ways of sorting could disagree, as for s2 and s10."""
    if len(table) != len(sources):
        raise InputError(
            f"There are {len(sources)} maps and {cells.counted(len(table), 'row')} in the table, "
            f"and no labels to pair them by. {_REMEDY}"
        )
    if not vouched:
        _refuse_numbers_in_another_order(sources, table)
    names = [source.key or source.name for source in sources if source.path or source.key]
    is_per_map = labels is not None and len(set(labels)) < len(labels)
    for given in () if vouched else (names, [] if is_per_map else labels or []):
        texts = not all(name.isdigit() for name in given)
        if given != cells.in_natural_order(given) or (texts and given != sorted(given)):
            raise InputError(
                f"The maps cannot be paired with the table's rows by name, and pairing in order is "
                f"unsafe, since {listing(given, 4)} can be sorted in another way. {_REMEDY} If "
                "you have checked the order, set in_order."
            )
    return list(range(len(table)))


def _refuse_numbers_in_another_order(sources: Sequence[Source], table: pd.DataFrame) -> None:
    """A column of any name may number the subjects. It may also be a rank, so it joins nothing."""
    numbers = [[*map(int, re.findall(r"\d+", s.subject or str(s.path or "")))] for s in sources]
    varying = [list(place) for place in zip(*numbers, strict=False) if len(set(place)) > 1]
    columns = {f"column {name!r}": _texts(table, k) for k, name in enumerate(cells.headers(table))}
    if not isinstance(table.index, pd.RangeIndex) and not table.attrs.get("source"):
        columns["index"] = [*map(cells.label, table.index)]
    for name, texts in columns.items():
        own = [int(text) for text in texts if text.isdecimal()]
        is_label = len(set(own)) > 2 and own not in varying
        if is_label and any(sorted(own) == sorted(place) for place in varying):
            raise InputError(
                f"The {name} of {cells.source(table, KIND)} holds the numbers in the maps' names, "
                "in another order. If they are the subjects, call it participant_id. If you have "
                "checked the order, set in_order."
            )
