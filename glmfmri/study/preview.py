"""A dry run: what would be analysed and all that stands in the way, with no series read."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from glmfmri.design import Design
from glmfmri.design.cells import in_natural_order
from glmfmri.errors import GlmfmriError, counted, listing
from glmfmri.io.bids.runs import RunFiles
from glmfmri.io.entities import spell
from glmfmri.notices import merge_notices
from glmfmri.results.aside import Generation
from glmfmri.runs.run import OpenRun
from glmfmri.study.checks import examine
from glmfmri.study.executors import check_each
from glmfmri.study.participant_level import ParticipantLevel
from glmfmri.study.results import short_names
from glmfmri.study.subject import UnitSubject
from glmfmri.study.tables import in_words

_MOST_CONDITIONS = 40


class Preview(NamedTuple):
    """What a dry run prints: the units and their runs, notices, and all that would stop a run."""

    lines: list[str]
    notices: list[str]
    problems: list[str]


def preview(level: ParticipantLevel) -> Preview:
    """Check a study as a run would. Finished steps are checked too, to show their runs."""
    lines, notices = [], {}
    problems = [f"{spell(entities)}: {why}" for entities, why in level.work.problems]
    names = short_names([unit.entities for unit in level.work.units])
    look = partial(examine, further=level.model.steps, describe=_runs)
    jobs = check_each(look, level.ledgers(Generation()))
    for short, job in zip(names, jobs, strict=True):
        if not job.ledger.unit.runs:
            lines.append(f"{job.name}: excluded")
            continue
        lines += [job.name + ("" if job.pending or job.obstacles else ": up to date"), *job.lines]
        notices[short] = job.notices
        problems += [f"{short}: {line}" for line in job.problems]
    for check in level.checks(jobs):
        try:
            check()
        except GlmfmriError as error:
            said = {problem.partition(": ")[2] for problem in problems}
            problems += [line for line in str(error).splitlines() if line not in said]
    shown = [notice for notice in merge_notices(notices) if notice not in level.notices]
    for name, variant in level.variants.items():
        lines.append(f"Variant {name}: {in_words(level.model.changes[name])}")
        new = [line for line in preview(variant).problems if line not in problems]
        problems += [f"In [variants.{name}]: {line}" for line in new]
    return Preview(lines, list(shown), problems)


def _runs(subject: UnitSubject) -> Iterator[str]:
    """The lines that describe a unit's runs, as they opened."""
    unit = subject.ledger.unit
    for name, files, run in zip(unit.run_names, unit.runs, subject.runs, strict=False):
        yield from [f"  {name}", *_describe(files, run, subject.ledger.dataset)]


def _describe(files: RunFiles, run: OpenRun | str, root: Path) -> list[str]:
    """A line each for a run's files, timing and design. Paths count from the dataset's `root`."""

    def shown(path: Path | None, otherwise: str = "none") -> str:
        inside = path is not None and path.is_relative_to(root)
        return str(path.relative_to(root) if path and inside else path or otherwise)

    rows = {
        "series": shown(files.bold),
        "events": shown(files.events),
        "confounds": ", ".join(map(shown, [files.confounds, *files.extra_tables])),
        "mask": shown(files.mask, "none, so it is computed" if files.is_volume else "none"),
    }
    if isinstance(run, OpenRun):
        timing, design = run.timing, run.design
        rows["timing"] = (
            f"{run.series.n_volumes} volumes, TR {timing.tr:g} s ({timing.source}), the first at "
            f"{timing.frame_times[0]:g} s; {(~design.kept).sum()} censored"
        )
        rows["design"] = (
            f"{listing(design.terms, 8)}; {counted(len(design.confound_columns), 'confound')}, "
            f"{counted(len(design.drift_columns), 'drift term')}"
        )
        rows["conditions"] = _event_counts(design)
    return [f"    {label:<10} {text}" for label, text in rows.items()]


def _event_counts(design: Design) -> str:
    events = design.reachable_events
    counts = Counter(events["trial_type"].to_numpy()[~np.isnan(events["onset"].to_numpy(float))])
    # An absent modulator is CONDITION:COLUMN, and has no events of its own to count.
    names = in_natural_order({*counts, *(name for name in design.absent if ":" not in name)})
    text = ", ".join(f"{name} {counts[name]}" for name in names[:_MOST_CONDITIONS]) or "none"
    if len(names) > _MOST_CONDITIONS:
        text += f" and {len(names) - _MOST_CONDITIONS} more"
    if (matches := design.matches) is not None:
        text += (
            f"; of {counted(len(matches), 'row')}, {(matches == 0).sum()} matched none and "
            f"{(matches > 1).sum()} matched several"
        )
    return text
