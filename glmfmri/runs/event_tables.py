"""Join trial-wise values from other files, such as prediction errors, to a run's events."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.design import DesignOptions, cells
from glmfmri.design.queries import same_value
from glmfmri.design.rows import KIND, entity_of
from glmfmri.errors import InputError, counted, listing
from glmfmri.io.delimited import read_sheet
from glmfmri.io.entities import ENTITY_NAMES, Entities, has_entities, parse_entities, spell
from glmfmri.io.tables import read_table
from glmfmri.notices import Notice
from glmfmri.paths import matching_paths

# Other spellings than BIDS's of a subject, session or run in a file's name: sub02, P_2, run2, 02.
_INFORMAL_LABELS = {
    "sub": r"(sub|subj|subject|participant|pp|p|s)[ _.-]?\d+|0\d+",
    "ses": r"(ses|sess|session)[ _.-]?\d+",
    "run": r"run[ _.-]?\d+",
}
# The headers of columns whose values rise as a run goes on.
_COUNTER = re.compile(
    r"(trial|event)(.?(n[or]?|num(ber)?|idx|index))?|.*onset(.?time|.?s)?|(.*\.)?thisN", re.I
)
# What pandas and R call a first column that holds the places which the rows had before any sorting.
_ROW_NUMBERS = ("", "index", "Unnamed: 0", "...1")
_FEWEST_TO_SHOW_SORTING = 6  # fewer values are often in order by chance


def matched_files(patterns: Sequence[Path]) -> list[Path]:
    """The files that these paths or patterns mean. One that matches none stays, to be reported."""
    paths = (path for pattern in patterns for path in matching_paths(pattern) or [pattern])
    return list(dict.fromkeys(paths))


def run_named_by(path: Path) -> Entities:
    """The entities in a file's name that can tell one run from another."""
    return {key: label for key, label in parse_entities(path.name).items() if key in ENTITY_NAMES}


def tables_of_run(files: Sequence[Path], run: Entities) -> list[Path]:
    """Those event tables that are not named for another run, or in another subject's folder."""
    return [path for path in files if has_entities(run, _place_of(path, run))]


def _place_of(path: Path, run: Entities) -> Entities:
    """The entities in a table's name and, if the run has them, in folders as sub-01/ses-1/beh."""
    folders = parse_entities("/".join(path.parts[-4:-1]))
    of_folders = {key: folders[key] for key in folders.keys() & run.keys() & {"sub", "ses"}}
    return {**of_folders, **run_named_by(path)}


def with_event_tables(events: pd.DataFrame, options: DesignOptions, run: Entities) -> pd.DataFrame:
    """The events of the run with these entities, with the columns of its `event_tables`."""
    files = matched_files(options.event_tables)
    own = tables_of_run(files, run)
    if files and not own:
        raise InputError(
            f"None of event_tables ({listing(path.name for path in files)}) is named for "
            f"{spell(run) or 'a run without entities in its name'}. Add its table, or leave it out."
        )
    for path in own:
        table, named = _rows_of_run(read_table(path), run, options.event_key)
        lacking = {"sub", "ses", "run"}.intersection(run) - {*named, *_place_of(path, run)}
        _refuse_informal_labels(path, {key: run[key] for key in sorted(lacking)})
        later = [key for key in sorted(lacking - {"sub"}) if run[key].lstrip("0") not in ("", "1")]
        if later and _counts_from_the_start(events, options.event_key):
            raise InputError(
                f"{path} does not say which of its rows are of {later[0]}-{run[later[0]]}, whose "
                "trials count from the start again. Put that in the file's name, or add a column "
                f"{later[0]}, and number the trials as the events do."
            )
        if options.event_key:
            is_own = bool(run) and not lacking - {"ses"}
            rows = _rows_by_key(events, table, options.event_key, is_own)
        elif "run" in lacking or len(table) != len(events):
            raise InputError(
                f"{path} has {counted(len(table), 'row')} for {spell(run) or 'this run'}, and "
                f"{cells.source(events, KIND)} has {len(events)}. To join by row, give each run as "
                "many rows as its events have, and its number in the file's name or in a column "
                "run. Or name a column that both tables have in event_key."
            )
        else:
            _refuse_other_order(events, table)
            table.attrs["notices"] += _doubts_of_order(events, table, path)
            rows = np.arange(len(events))
        events = _with_columns(events, table, rows)
    return events


def _refuse_informal_labels(path: Path, lacking: Entities) -> None:
    """Raise if a table that would be shared seems to be one subject's, session's or run's.

    `lacking` are the run's labels of which neither the table's name nor its columns speak.
    """
    name = path.stem
    for key, label in run_named_by(path).items():
        name = name.replace(f"{key}-{label}", "")
    for key, label in lacking.items():
        spelling = rf"(?<![a-z0-9])({_INFORMAL_LABELS[key]}|{key}_?{re.escape(label)}\b)"
        match = re.search(spelling, name.replace("_", " "), re.I)
        if key == "sub" and not match:
            match = re.fullmatch(spelling, path.parent.name, re.I)
        if match:
            raise InputError(
                f"{path} seems to be named for one {key} by {match[0]!r}, but only a name with "
                f"{key}-LABEL, as in the BOLD files' names, says so. As it is, every {key} would "
                "take its values. Rename it so, or if all are to share it, take that part out."
            )


def _refuse_other_order(events: pd.DataFrame, table: pd.DataFrame) -> None:
    """Raise if a table's own columns show that its rows are not in the order of the events'.

    Its trial numbers and times must rise with the events' onsets, or start again as in a new block.
    Its conditions must be theirs. Columns that the events have too are compared when they join.
    """
    position = cells.require_column(events, KIND, "onset")
    onsets = pd.to_numeric(events.iloc[:, position], errors="coerce").reset_index(drop=True)
    by_onset = onsets.dropna().sort_values(kind="stable").index
    for header, column in table.items():
        if cells.find_column(events, KIND, str(header)) is not None:
            continue
        is_misplaced = False
        if _COUNTER.fullmatch(str(header)):
            is_misplaced = _goes_back(column.iloc[by_onset])
        elif str(header).casefold() in ("condition", "cond") and "trial_type" in events:
            given, own = list(cells.labels(column)), list(cells.labels(events["trial_type"]))
            is_misplaced = given != own and sorted(given) == sorted(own)
        if is_misplaced:
            raise InputError(
                f"{cells.source(table, KIND)} would be joined by row, but its {header!r} shows "
                f"that its rows are in another order than those of {cells.source(events, KIND)}. "
                "Sort it as the events are, or give both tables a column that identifies the "
                "trial and name it in event_key. If the order is right, rename that column."
            )


def _goes_back(column: pd.Series) -> bool:
    """Whether its numbers ever fall, other than to start again."""
    values = pd.to_numeric(column, errors="coerce").dropna().to_numpy()
    return ((values[1:] < values[:-1]) & (values[1:] != values[:1])).any()


def _doubts_of_order(events: pd.DataFrame, table: pd.DataFrame, path: Path) -> tuple[Notice, ...]:
    """Look for traces of sorting in a table that has no column to identify its trials by.

    Row numbers that are out of order are an error. Values that are in order may be so by nature,
    as a running total's are, and give a warning.
    """
    for header in (header for header, column in table.items() if column.is_unique):
        if _COUNTER.fullmatch(header) or cells.find_column(events, KIND, header) is not None:
            return ()
    remedy = "Give both tables a column that identifies the trial, and name it in event_key."
    names, *lines = read_sheet(path).lines  # `read_table` leaves unnamed row numbers out
    first = pd.Series({line.number: line.cells[0] for line in lines})
    if names.cells[0] in _ROW_NUMBERS and _goes_back(first[table.index]):
        raise InputError(
            f"{path} would be joined by row, but the row numbers in its first column show that it "
            f"has been sorted. {remedy} If its rows are in the events' order, remove that column."
        )
    for header, column in table.drop(columns=[*_ROW_NUMBERS], errors="ignore").items():
        values = pd.to_numeric(column, errors="coerce").dropna()
        is_sorted = values.is_monotonic_increasing or values.is_monotonic_decreasing
        if is_sorted and values.nunique() >= _FEWEST_TO_SHOW_SORTING:
            text = f"{path} is joined by row, but may have been sorted by {header!r}. {remedy}"
            return (Notice("sorted_event_table", text, "warning"),)
    return ()


def _counts_from_the_start(events: pd.DataFrame, key: Sequence[str]) -> bool:
    """Whether rows or keys are places in the run, as trial 1, 2, 3, which other runs have too."""
    numbers = pd.DataFrame(_keys(events, key)).apply(pd.to_numeric, errors="coerce").dropna()
    rises = any(column.is_monotonic_increasing for _, column in numbers.items())
    return not key or (rises and (numbers.min() <= 1).all())


def _rows_of_run(
    table: pd.DataFrame, run: Entities, key: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A table's rows for one run, by its columns such as subject and run, and their entities."""
    named = []
    for header in cells.headers(table):
        if (entity := entity_of(header)) is None or cells.spelt_like(header, key):
            continue
        texts = cells.labels(table[header])
        labels = [same_value(text.removeprefix(f"{entity}-")) for text in texts]
        if entity == "run" and same_value("0") in map(same_value, texts):
            raise InputError(
                f"{cells.source(table, KIND)} counts runs from 0. Number them as the BOLD files' "
                "names do. If those count from 0 too, write run-0, run-1 and so on."
            )
        if entity in run:
            table = table.loc[np.array(labels, object) == same_value(run[entity])]
            named.append(entity)
        elif len(set(labels)) > 1:
            raise InputError(
                f"{cells.source(table, KIND)} has several values of {header!r}, but the BOLD "
                f"file's name has no {entity}-LABEL to choose by. Give each run a table of its own."
            )
        table = table.drop(columns=header)
    if not len(table):
        raise InputError(
            f"{cells.source(table, KIND)} has no row for {spell(run) or 'this run'}. Add its rows, "
            "spelling the labels as the BOLD file's name does, or leave the run out."
        )
    return table, named


def _rows_by_key(
    events: pd.DataFrame, table: pd.DataFrame, key: Sequence[str], is_own: bool
) -> np.ndarray:
    """For each event, the position of its row in the table, or −1.

    Every row of a run's own table must find an event. A table that runs share, such as ratings of
    all stimuli, may have more rows, but must then have one for every event that has a key.
    """
    of_events, of_rows = _keys(events, key), _keys(table, key)
    if (is_repeat := pd.Series(of_rows).duplicated().to_numpy()).any():
        raise InputError(
            f"{cells.place(table, KIND, is_repeat)} repeats an earlier row's {listing(key)}. Give "
            "each key one row, or add the column that tells them apart to event_key."
        )
    positions = {value: row for row, value in enumerate(of_rows) if all(value)}
    rows = np.array([positions.get(value, -1) for value in of_events], int)
    is_unused = ~np.isin(np.arange(len(table)), rows)
    lacks_rows = any(all(value) and value not in positions for value in of_events)
    if is_unused.all() or (is_unused.any() and (is_own or lacks_rows)):
        raise InputError(
            f"{cells.place(table, KIND, is_unused)}: its {listing(key)} matches no event of "
            f"{cells.source(events, KIND)}. Check that both count from the same number and spell "
            "the key alike, and remove the rows of trials that were not run."
        )
    return rows


def _keys(table: pd.DataFrame, key: Sequence[str]) -> list[tuple[str, ...]]:
    """Each row's values in these columns, in one spelling, with '' for a missing one."""
    positions = [cells.require_column(table, KIND, name, "event_key names it.") for name in key]
    columns = [map(same_value, cells.labels(table.iloc[:, k])) for k in positions]
    return list(zip(*columns, strict=True))


def _with_columns(events: pd.DataFrame, table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Add the table's `rows` to the events. A column that both have must agree."""
    joined, aligned = events.copy(), table.reset_index(drop=True).reindex(rows)
    for header in cells.headers(table):
        if cells.find_column(events, KIND, header) is None:
            joined[header] = aligned[header].to_numpy()
            continue
        differs = np.not_equal(_keys(events, [header]), _keys(aligned, [header]))[:, 0]
        if (differs := differs & (rows >= 0)).any():
            raise InputError(
                f"{cells.place(events, KIND, differs)} has another {header!r} than its row in "
                f"{cells.source(table, KIND)}. Check that the rows belong together, and if they "
                "do, rename that column or remove it."
            )
    joined.attrs["notices"] = (*events.attrs.get("notices", ()), *table.attrs.get("notices", ()))
    return joined
