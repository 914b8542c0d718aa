"""The unit of work: the runs that are combined into one set of maps."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse, product
from pathlib import Path

from glmfmri.errors import GlmfmriError, InputError
from glmfmri.io.bids.layout import BidsLayout
from glmfmri.io.bids.runs import RunFiles, find_runs
from glmfmri.io.bids.selection import Selection
from glmfmri.io.entities import Entities, has_entities, spell, tasks_of
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.runs.exclusion import RunMeasures
from glmfmri.runs.extra_tables import find_extra_tables


@dataclass(frozen=True)
class Unit:
    """One subject's runs of one task and session, on one grid or hemisphere.

    It holds only paths and labels, so it can be sent to another machine.
    """

    entities: Entities
    runs: tuple[RunFiles, ...]
    """Empty if all are excluded."""
    from_fmriprep: bool = False
    left_out: tuple[RunFiles, ...] = ()
    """The runs that the model names for exclusion, or that break one of its rules."""
    verdicts: tuple[RunMeasures, ...] = ()
    """Every run's measures, if the model has rules for runs."""

    @property
    def name(self) -> str:
        return spell(self.entities)

    @property
    def folder(self) -> Path:
        """Where its results go, below the output folder."""
        levels = [f"{key}-{self.entities[key]}" for key in ("sub", "ses") if key in self.entities]
        return Path(*levels, "func")

    @property
    def run_names(self) -> list[str]:
        """What tells each run from the others, as in ses-2_run-1."""
        distinctive = [
            {k: v for k, v in r.entities.items() if v != self.entities.get(k)} for r in self.runs
        ]
        return [spell(entities) or "run" for entities in distinctive]

    @property
    def is_renumbered(self) -> bool:
        """Whether a run that is left out or missing has moved another to a different position."""
        labels = [run.entities.get("run", "").lstrip("0") for run in self.runs]
        if all(labels) and len(set(labels)) == len(labels):
            return labels != [str(place) for place in range(1, len(labels) + 1)]
        return any(run.bold.name < self.runs[-1].bold.name for run in self.left_out)

    @property
    def run_prefixes(self) -> list[str]:
        """How the names of each run's own output files start.

        A run of pooled tasks names the pool too, as its task's own results may be in the folder.
        """
        prefixes, task = [], self.entities["task"]
        for run in self.runs:
            pool = {} if run.entities["task"] == task else {"pool": task}
            prefixes.append(spell({**run.entities, **run.geometry, **pool}) + "_")
        return prefixes


@dataclass
class Work:
    """`problems` says why a subject or task gives no unit. `notices` are by subject."""

    units: list[Unit] = field(default_factory=list)
    problems: list[tuple[Entities, str]] = field(default_factory=list)
    notices: dict[str, list[str]] = field(default_factory=dict)

    @property
    def subjects(self) -> list[str]:
        """The labels of those who have units."""
        return list(dict.fromkeys(unit.entities["sub"] for unit in self.units))


def find_work(
    layout: BidsLayout, subjects: Iterable[str], selection: Selection, named: bool
) -> Work:
    """Find these subjects' runs, and sort them into units. No file is read but sidecars and events.

    A subject with nothing to analyse is a problem if it was `named`, and else a notice.
    """
    work = Work()
    without_events: list[Entities] = []
    for subject in subjects:
        who, notices = {"sub": subject}, work.notices.setdefault(f"sub-{subject}", [])
        if not layout.images.has(subject) and not named:
            text = f"Left out, as not in {layout.images.root}."
            notices.append(Notice("not_in_derivatives", text))
            continue
        try:
            listed = find_runs(layout, subject, selection)
        except InputError as error:
            work.problems.append((who, str(error)))
            continue
        notices += listed.notices
        without_events += [who | {"task": task} for task in listed.without_events]
        work.problems += [(who | {"task": task}, why) for task, why in listed.problems.items()]
        work.units += group_runs(listed.runs, selection, layout.from_fmriprep)
        if not (listed.runs or listed.problems or selection.excludes(who)):
            if named:
                work.problems.append((who, f"There is no run with events{_with(selection)}."))
            elif not listed.without_events:
                notices.append(Notice("no_runs", f"There is no run{_with(selection)}."))
    # A task without events is taken for rest, unless other subjects have events for it.
    modelled = {unit.entities["task"] for unit in work.units}
    for entities in filterfalse(selection.excludes, without_events):
        if entities["task"] in modelled:
            why = "It has no events, though other subjects have. Add them, or use --exclude."
            work.problems.append((entities, why))
        else:
            text = f"Left out task-{entities['task']}, which has no events."
            work.notices[f"sub-{entities['sub']}"].append(text)
    return work


def is_selected(entities: Entities, selection: Selection) -> bool:
    """Whether a unit, or a job of the group, has the task, session and space that are asked for."""
    grid = {key: getattr(selection, key) for key in ("space", "res", "den", "cohort")}
    asked = selection.filters | {key: (label,) for key, label in grid.items() if label}
    tasks = asked.pop("task", ())
    if tasks and "task" in entities and tasks_of(entities).isdisjoint(tasks):
        return False
    return all(
        any(has_entities(entities, {key: label}) for label in labels)
        for key, labels in asked.items()
        if key in entities
    )


def with_own_files(unit: Unit, extra_tables: Sequence[str], regions: Sequence[str]) -> Unit:
    """The unit with the files that these patterns find, so that a change to one is noticed.

    The subject's own regions are found from the first run. If a pattern finds nothing, the step
    that needs it will say so.
    """
    own: list[Path] = []
    for first, pattern in product(unit.runs[:1], regions):
        with suppress(GlmfmriError):
            own += Regions(atlas=(pattern,)).for_series(first.bold).files

    def completed(run: RunFiles) -> RunFiles:
        with suppress(GlmfmriError):
            run = replace(run, extra_tables=tuple(find_extra_tables(run.bold, extra_tables)))
        return replace(run, regions=tuple(own))

    return replace(unit, runs=tuple(map(completed, unit.runs)))


def group_runs(runs: Iterable[RunFiles], selection: Selection, from_fmriprep: bool) -> list[Unit]:
    """Sort runs into units, by subject, task, grid and, unless those are pooled, session."""
    keys = ("sub", "task") if selection.pool_sessions else ("sub", "ses", "task")
    units: dict[str, Unit] = {}
    for run in runs:
        shared = {key: run.entities[key] for key in keys if key in run.entities} | {**run.geometry}
        shared["task"] = selection.label_of(shared["task"])
        unit = units.get(spell(shared)) or Unit(shared, (), from_fmriprep)
        if run.excluded:
            units[unit.name] = replace(unit, left_out=(*unit.left_out, run))
        else:
            units[unit.name] = replace(unit, runs=(*unit.runs, run))
    return list(units.values())


def _with(selection: Selection) -> str:
    asked = [" or ".join(f"{k}-{v}" for v in labels) for k, labels in selection.filters.items()]
    return f" that has {' and '.join(asked)}" if asked else ""
