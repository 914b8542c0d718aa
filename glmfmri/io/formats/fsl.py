"""FSL's three-column files."""

from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.design import cells
from glmfmri.design.stated import Stated
from glmfmri.errors import InputError, counted, listing
from glmfmri.io.delimited import Sheet, has_number, is_number, read_sheet, standard_name
from glmfmri.io.formats.conditions import (
    ConditionFile,
    ConditionFiles,
    by_condition,
    label,
    list_files,
)
from glmfmri.io.formats.source import Place, events_table, run_number, sampling_notice
from glmfmri.io.tables import numbers_of
from glmfmri.io.text import read_table_text

COLUMNS = ["onset", "duration", "amplitude"]


@dataclass(frozen=True, eq=False, repr=False)
class FslEvents(ConditionFiles):
    """A file for each condition and run, with rows of onset, duration and amplitude.

    `files` is a folder, a list of files or a dict of condition: file; paths may be patterns. For
    several runs, give each `Run` its own, or give all the same: a folder for each run, or a file
    for each run under each condition. `run` then picks one of those runs, counting from 1.
    """

    _: KW_ONLY
    run: int | None = None

    def read(self, place: Place) -> tuple[pd.DataFrame, Stated]:
        groups = list_files(self.files, of_one_run=True)
        runs = groups if len(groups) > 1 else _split_by_run(groups[0])
        paths = by_condition(runs[self._which(runs, place)])
        parts = {name: _read(path) for name, path in paths.items()}
        notices = [notice for part in parts.values() for notice in part.attrs.pop("notices", ())]
        notices += sampling_notice("FEAT", 0.5, place.timing)
        named = dict.fromkeys(entry.condition for run in runs for entry in run)
        table = events_table(parts, label(paths.values()), *notices)
        if table.empty or (table["amplitude"] == 1).all():
            return table.drop(columns="amplitude", errors="ignore"), Stated(tuple(named))
        return table, Stated(tuple(named), "amplitude")

    def _which(self, runs: list[list[ConditionFile]], place: Place) -> int:
        numbers = [run_number(run[0].path) for run in runs]
        if self.run is None:
            if numbers == [None] and all(entry.is_named for entry in runs[0]):
                return 0
            distinct = len(set(numbers) - {None}) == len(runs) == len(place.numbers)
            if distinct and set(numbers) == set(place.numbers):
                return numbers.index(place.numbers[place.index])
        source = label(entry.path for run in runs for entry in run)
        remedy = "If all runs have the same timing, give --file-runs 1." if len(runs) == 1 else ""
        return place.among(len(runs), self.run, source, remedy)


def _split_by_run(entries: list[ConditionFile]) -> list[list[ConditionFile]]:
    """By the run numbers in the paths if they tell the runs apart, or else by position."""
    numbers = [run_number(entry.path) for entry in entries]
    keys = {(number, entry.condition) for number, entry in zip(numbers, entries, strict=True)}
    if None not in numbers and len(keys) == len(entries):
        in_order = sorted(entries, key=lambda entry: run_number(entry.path) or 0)
        return [list(run) for _, run in groupby(in_order, lambda entry: run_number(entry.path))]
    by_run: dict[str, list[ConditionFile]] = {}
    for entry in entries:
        by_run.setdefault(entry.condition, []).append(entry)
    fewest, most = (pick(by_run, key=lambda name: len(by_run[name])) for pick in (min, max))
    if len(by_run[fewest]) < len(by_run[most]):
        raise InputError(
            f"{most!r} has {len(by_run[most])} timing files but {fewest!r} has "
            f"{len(by_run[fewest])}. "
            "Give each condition a file for each run, with the row 0 0 0 if it has no events."
        )
    return [list(run) for run in zip(*by_run.values(), strict=True)]


def _below_title(sheet: Sheet) -> Sheet:
    """With no header under it, a title would be taken for one."""
    first, *rest = sheet.lines
    is_header = first.reach == 3 or "onset" in " ".join(first.cells).casefold()
    if is_header or has_number(first) or not rest:
        return sheet
    return sheet._replace(titles=[*sheet.titles, first], lines=rest)


def _read(path: Path) -> pd.DataFrame:
    if not read_table_text(path).strip():
        return pd.DataFrame()
    table = numbers_of(_below_title(read_sheet(path)))
    if any(map(is_number, table.columns)):  # a damaged first event would pass for a header
        raise InputError(
            f"{path} starts with {listing(table.columns, 4)}, which is neither three numbers nor a "
            "header. Write the event as onset, duration and amplitude."
        )
    if table.shape[1] != 3:
        raise InputError(
            f"{path} has {counted(table.shape[1], 'column')} of numbers, but an FSL timing "
            "file has three: onset and duration in seconds, and an amplitude, usually 1."
        )
    names = [standard_name(name, COLUMNS[:2]) for name in table.columns]
    if not {"onset", "duration"} <= set(names):  # else a header gives them, in any order
        names = COLUMNS
    table.columns = [name if name in COLUMNS else "amplitude" for name in names]
    for faulty, problem in (
        (table.isna().any(axis=1), "a number is missing. Fill it in, or remove the row"),
        (table["duration"] < 0, "the duration is negative. Give it in seconds"),
    ):
        if faulty.any():
            raise InputError(f"{cells.place(table, 'events', np.asarray(faulty))}: {problem}.")
    return table[table["amplitude"] != 0].rename(index=lambda line: f"{line} of {path.name}")
