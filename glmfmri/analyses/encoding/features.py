"""From the runs' tables of features to their regressors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from glmfmri.analyses.encoding.options import FOR_EVENTS, EncodingOptions
from glmfmri.design import cells
from glmfmri.design.convolution import convolve_events
from glmfmri.design.events import clean_events, within_run
from glmfmri.design.rows import for_entities
from glmfmri.design.timing import FrameTimes
from glmfmri.errors import (
    DesignError,
    InputError,
    OptionError,
    counted,
    listing,
    located,
    suggestion,
)
from glmfmri.io.delimited import is_data, read_sheet
from glmfmri.io.entities import has_entities, parse_entities
from glmfmri.io.stored import reading
from glmfmri.io.tables import numbers_of
from glmfmri.paths import user_path
from glmfmri.runs.event_tables import run_named_by, with_event_tables
from glmfmri.runs.model import Model
from glmfmri.runs.opening import open_without_task
from glmfmri.runs.plan import Plan
from glmfmri.runs.run import OpenRun, Run
from glmfmri.runs.tables import load_events

_ROW = "row of the features"


@dataclass(frozen=True, eq=False)
class RunFeatures:
    """One run's features, and how the volumes respond to their rows."""

    source: Any
    """Its table as it was given, or None for columns of its events."""
    table: pd.DataFrame
    """A row for each volume or modelled event, and a column for each feature."""
    responses: dict[str, np.ndarray]
    """(volumes, rows) for each delay or curve, by the suffix that it gives a feature's name."""
    notices: tuple[str, ...]
    words: frozenset[str]
    """The features that stand for a word, which another run may simply not have."""

    def regressors(self, names: Sequence[str]) -> np.ndarray:
        """(volumes, features × responses), with each feature's responses side by side."""
        values = self.table.reindex(columns=names, fill_value=0).to_numpy(float)
        stack = np.stack([response @ values for response in self.responses.values()], axis=-1)
        return stack.reshape(len(stack), -1)


def read_runs_features(
    runs: Plan, tables: Any, options: EncodingOptions, is_per_event: bool
) -> list[RunFeatures]:
    """Read a table for each run or, if `tables` is None, the columns of the runs' events."""
    if tables is None and (not options.columns or options.per == "volume"):
        raise OptionError(
            "Give features, a table for each run, or name events columns with the option columns."
        )
    sources = [None] * len(runs.runs) if tables is None else _for_each_run(tables, len(runs.runs))
    read = []
    for number, (run, source) in enumerate(zip(runs.runs, sources, strict=True), 1):
        with located(f"Run {number}"):
            read.append(run_features(run, source, runs.model, options, is_per_event))
    if len({tuple(run.responses) for run in read}) > 1:
        raise DesignError("The runs' TRs give them different response bins. Give hrf a step.")
    return read


def new_regressors(
    record: Any, fitted: Sequence[str], source: Any, events: Any, volumes: Any, tr: Any
) -> np.ndarray:
    """(volumes, `fitted` regressors) of a new run, made as the model in this `record` made its own.

    `EncodingResult.predict` describes the other arguments.
    """
    is_per_event, timings = record.is_per_event, {(run.tr, run.start_time) for run in record.runs}
    is_needed = record.tables[0] is not None, is_per_event, is_per_event
    if (source is not None, events is not None, volumes is not None) != is_needed:
        needed = compress(("features", "events", "volumes"), is_needed)
        raise OptionError(f"For this model's features, give predict just {listing(needed)}.")
    if tr is None and len({of_run for of_run, _ in timings}) > 1:
        raise OptionError("The runs that were fitted differ in their TR. Give the new run's as tr.")
    blank = np.zeros(volumes or len(read_features(source)))
    run = Run(blank, events, tr=tr or record.runs[0].tr, start_time=record.runs[0].start_time)
    for_events = {name: getattr(record.model, name) for name in FOR_EVENTS}
    model = Model(**for_events, hrf=record.model.hrf, drift="none")
    opened = open_without_task([run], None, model).runs[0]
    new = run_features(opened, source, model, record.options, is_per_event)
    suffixes = list(new.responses)
    names = [name.removesuffix(suffixes[0]) for name in fitted[:: len(suffixes)]]
    # A column of words may have other words now, but it must be there.
    before, now = ({name.partition("=")[0] for name in side} for side in (names, new.table))
    if odd := sorted(before ^ now):
        raise InputError(f"Give the features that were fitted. These differ: {listing(odd, 5)}.")
    return new.regressors(names)


def _for_each_run(features: Any, count: int) -> list[Any]:
    is_stack = isinstance(features, np.ndarray) and features.ndim == 3
    tables = list(features) if isinstance(features, list | tuple) or is_stack else [features]
    if len(tables) != count:
        hint = " For events columns, use the option columns."
        raise InputError(
            f"There are {count} runs but {counted(len(tables), 'features table')}. Give one for "
            f"each run, in the same order.{hint if isinstance(features, str | os.PathLike) else ''}"
        )
    return tables


def file_of_run(bold: Path | None, files: Sequence[Path]) -> Path:
    """The file that names most of the run's entities, and none that the run does not have."""
    assert bold is not None
    if lacking := [path for path in files if not path.exists()]:
        raise InputError(f"In [encoding]: no file is or matches {lacking[0]}. Correct features.")
    run, named = parse_entities(bold.name), {path: parse_entities(path.name) for path in files}
    run = {**run, "desc": ""}
    fitting = {p: len(own) for p, own in named.items() if has_entities(run, {**own, "desc": ""})}
    best = [path for path, count in fitting.items() if count == max(fitting.values())]
    if len(best) != 1:
        found = f"Several features tables fit ({listing(best, 3)})" if best else "No table fits"
        raise InputError(
            f"{found} {bold.name}. Under [encoding], give each run one file of features, named "
            "with its entities, as in task-movie_run-1_features.tsv."
        )
    return best[0]


def read_features(source: Any) -> pd.DataFrame:
    """A DataFrame, an array, a table's file or a .npy file. Unnamed columns are feature_1, …"""
    if isinstance(source, pd.DataFrame | pd.Series):
        table = pd.DataFrame(source)
        if not isinstance(table.columns, pd.RangeIndex):
            return table.rename(columns=str)
    elif isinstance(source, str | os.PathLike) and Path(source).suffix.casefold() != ".npy":
        sheet = read_sheet(user_path(source))
        table = numbers_of(sheet, keep_text=True, keep_words=True)
        if not is_data(sheet.lines[0]):
            return table
    else:
        table = _from_array(source)
    return table.set_axis([f"feature_{k + 1}" for k in range(table.shape[1])], axis=1)


def _from_array(source: Any) -> pd.DataFrame:
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        if name:
            with reading(Path(name)):
                source = np.load(user_path(name), allow_pickle=False)
        table = pd.DataFrame(np.asarray(source, float))
    except (TypeError, ValueError, EOFError):
        raise InputError(
            f"{name or 'What was given as features'} is not a table of numbers. Give a row for "
            "each volume or event, and a column for each feature."
        ) from None
    table.attrs = {"source": name} if name else {}
    return table


def run_features(
    run: OpenRun, source: Any, model: Model, options: EncodingOptions, is_per_event: bool
) -> RunFeatures:
    """`source` is the run's features table, or None to take columns of its events."""
    notices: list[str] = []
    table = None if source is None else read_features(source)
    if is_per_event:
        table, onsets, durations = _of_events(run, table, model, notices)
    else:
        assert table is not None
        _check_length(table, run.series.n_volumes, "volume", "event")
        onsets = run.timing.frame_times - run.timing.start_time
        durations = np.full(len(onsets), run.timing.tr)
    notices += table.attrs.get("notices", ())
    if options.delays:
        responses = _delayed(run, onsets, durations, options.delays)
    else:
        responses = {
            suffix: convolve_events(onsets, durations, run.timing.frame_times, kernel)
            for suffix, kernel in run.design.response.kernels.items()
        }
    values, words = _as_numbers(table, options.columns)
    return RunFeatures(source, values, responses, tuple(notices), words)


def _check_length(table: pd.DataFrame, expected: int, unit: str, other: str) -> None:
    if len(table) != expected:
        raise InputError(
            f"{cells.source(table, 'features')} has {counted(len(table), 'row')}, but the "
            f"run has {counted(expected, unit)}. Give a row for each {unit}, or set the "
            f"option per to '{other}' if the rows are {other}s."
        )


def _of_events(
    run: OpenRun, table: pd.DataFrame | None, model: Model, notices: list[str]
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The features, onsets and durations of the events that the model's options choose."""
    if run.source.events is None:
        raise InputError("Features of events need the run's events. Give them, or features tables.")
    entities = run_named_by(run.series.path or Path())
    events = with_event_tables(load_events(run.source.events), model, entities)
    if table is not None:
        _check_length(table, len(events), "event", "volume")
    run_model = for_entities(model, parse_entities(run.series.path.name if run.series.path else ""))
    cleaned = clean_events(events.assign(**{_ROW: np.arange(len(events))}), run_model, notices)
    timing, support = FrameTimes.checked(run.timing.frame_times), run.design.response.support
    modelled = within_run(cleaned, timing, support, notices, model.stopped_early).as_frame(model)
    rows = modelled.pop(_ROW).to_numpy(int)
    chosen = modelled if table is None else table.iloc[rows]
    return chosen, modelled["onset"].to_numpy(), modelled["duration"].to_numpy()


def _delayed(
    run: OpenRun, onsets: np.ndarray, durations: np.ndarray, delays: Sequence[float]
) -> dict[str, np.ndarray]:
    """The share of each volume that each row covers, later by each delay. An impulse counts 1."""
    tr, starts = run.timing.tr, run.timing.frame_times - run.timing.start_time
    if not np.allclose(np.diff(starts), tr, rtol=1e-3):
        raise DesignError("Delays need evenly spaced volumes. Omit them, to convolve the features.")
    responses = {}
    for delay in delays:
        if abs(delay / tr - round(delay / tr)) > 0.01:
            raise OptionError(
                f"The delay {delay:g} s is no multiple of the TR. Give delays in seconds, such as "
                f"{listing(f'{k * tr:g}' for k in (1, 2, 3, 4))}."
            )
        begins = (onsets - starts[:, None]) / tr + round(delay / tr)
        covered = np.clip(begins + durations / tr, 0, 1) - np.clip(begins, 0, 1)
        falls_within = np.floor(begins + 1e-3) == 0
        responses[f"_delay_{delay:g}s"] = np.where(durations > 0, covered, falls_within)
    return responses


def _as_numbers(table: pd.DataFrame, wanted: Sequence[str]) -> tuple[pd.DataFrame, frozenset[str]]:
    headers, where = cells.headers(table), cells.source(table, "features")
    if repeated := pd.Index(headers)[pd.Index(headers).duplicated()].tolist():
        raise InputError(f"{where} has several columns called {listing(repeated)}. Rename them.")
    chosen = _matching(wanted, headers, where) if wanted else set(headers)
    columns, words = dict[str, np.ndarray](), set[str]()
    for position, name in ((k, name) for k, name in enumerate(headers) if name in chosen):
        column = table.iloc[:, position]
        if not pd.api.types.is_numeric_dtype(column) and _holds_words(column):
            labels = cells.labels(column)
            levels = {f"{name}={word}": labels == word for word in sorted(set(labels) - {""})}
            columns |= levels
            words |= levels.keys()
            continue
        columns[name] = cells.numbers(table, "features", position)
        if (missing := np.isnan(columns[name])).any():
            raise InputError(
                f"{cells.place(table, 'features', missing)}: the feature {name!r} has no value. "
                "Write one, such as 0, or choose other features with the option columns."
            )
    return pd.DataFrame(columns, dtype=float), frozenset(words)


def _holds_words(column: pd.Series) -> bool:
    labels = pd.Series(cells.labels(column)).str.casefold()
    is_number = labels.str.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?|true|false")
    return bool(labels.ne("").any() and not is_number.any())


def _matching(patterns: Sequence[str], names: Sequence[str], where: str) -> set[str]:
    chosen = set()
    for pattern in patterns:
        matches = cells.matching(pattern, names) or cells.matching(f"{pattern}=*", names)
        if not matches:
            raise OptionError(f"{where} has no column {pattern!r}. {suggestion(pattern, names)}")
        chosen.update(matches)
    return chosen


def common_names(runs: Sequence[RunFeatures]) -> list[str]:
    """The features of all runs, which are joined by name."""
    names = list(dict.fromkeys(name for run in runs for name in run.table.columns))
    words = frozenset.union(*(run.words for run in runs))
    for number, run in enumerate(runs, 1):
        if lacking := [name for name in names if name not in run.table and name not in words]:
            raise InputError(
                f"Run {number} lacks features that another run has: {listing(lacking, 5)}. Give "
                "every run the same columns."
            )
    return names


def group_of_each(names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> np.ndarray:
    """Each feature's group, by its place among `groups`. With no groups, all are in the first."""
    if not groups:
        return np.zeros(len(names), int)
    chosen = [_matching(each, names, "The table of features") for each in groups.values()]
    member = np.array([[name in group_names for name in names] for group_names in chosen])
    if odd := [name for name, count in zip(names, member.sum(axis=0), strict=True) if count != 1]:
        raise OptionError(
            f"Each feature must be in exactly one group, and these are not: {listing(odd, 5)}. "
            "Correct the groups, or leave features out with the option columns."
        )
    return member.argmax(axis=0)
