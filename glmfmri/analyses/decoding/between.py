"""Decoding between a study's subjects, from their saved trial patterns, as a step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from glmfmri.analyses.decoding.analysis import (
    DecodeInputs,
    DecodeKeywords,
    DecodingRecord,
    DecodingSteps,
    headline,
)
from glmfmri.analyses.decoding.compute import DecodingPlan
from glmfmri.analyses.decoding.options import BetweenTable
from glmfmri.decoding.columns import holds, spelling
from glmfmri.design import cells
from glmfmri.engine.cohort import Cohort, CohortJob, CohortStep, by_scope
from glmfmri.engine.loading import SavedResult
from glmfmri.engine.result import Result
from glmfmri.engine.step import Subject, Tables
from glmfmri.errors import GlmfmriError, InputError
from glmfmri.group.covariates import dataset_table
from glmfmri.group.in_study import meeting_query, space_notices
from glmfmri.group.table import label_key, subject_labels
from glmfmri.io.entities import spell
from glmfmri.io.regions import Regions
from glmfmri.notices import Notice
from glmfmri.parallel import Progress
from glmfmri.patterns.patterns import Patterns, stacked
from glmfmri.patterns.tables import SUBJECT_COLUMN, named_columns
from glmfmri.results.folder import Transaction
from glmfmri.results.outputs import write_outputs
from glmfmri.results.saved import Saved


class BetweenSubjects(DecodingSteps, CohortStep[DecodingPlan, Any, DecodingRecord]):
    """The same work, files and report as one subject's decoding, on all subjects' patterns."""

    title = "Decoding between subjects"
    options = BetweenTable
    memory_remedy = 'Estimate one pattern for each condition in a run: per = "run" under [trials].'

    def check(self, tables: Tables, dataset: Path) -> None:
        options = tables.options("between_subjects")
        for place in options.resolved(tables.options("regions")):
            if isinstance(place, Regions):
                place.check()
            elif place is not None and not place.exists():
                raise InputError(f"[between_subjects] needs {place}, which does not exist.")
        if options.covariates:
            _described(pd.DataFrame({SUBJECT_COLUMN: []}), options.covariates, dataset)

    def gaps(self, subject: Subject, dataset: Path) -> Mapping[str, str]:
        """The target may be a column of the trials or of the dataset's table of subjects."""
        options, gaps = subject.tables.options("between_subjects"), {}
        table = subject.plan_of("betas").table
        if options.target.casefold() in ("session", SUBJECT_COLUMN):
            return {}
        try:
            if cells.find_column(table, "patterns", options.target) is None:
                table = dataset_table(dataset, [options.target])
            labels = table.iloc[:, cells.require_column(table, "participants", options.target)]
        except InputError as error:
            return {"target": f"In [between_subjects], no trials have {options.target!r}. {error}"}
        for text in set(options.classes) - set(labels.map(spelling)):
            for name in text.rpartition("=")[2].split(","):
                try:
                    holds(labels, name.strip())
                except GlmfmriError as error:
                    gaps[f"the class {name}"] = f"In [between_subjects]: {error}"
        return gaps

    def jobs(self, cohort: Cohort) -> Iterator[CohortJob[DecodingPlan]]:
        """One for each task and space. A subject's sessions are further runs."""
        if not cohort.tables.has("between_subjects"):
            return
        trials = [saved for saved in cohort.jobs if saved.step == "betas"]
        if not trials:
            raise InputError(
                "[between_subjects] needs the subjects' trial patterns. Run the participant level "
                "with this model first."
            )
        for _, of_both in by_scope(trials):
            chosen, notices = meeting_query(of_both, cohort)
            told = replace(cohort, notices=[*cohort.notices, *notices])
            sides = by_scope(chosen, ("sub", "ses"))
            yield from (_job(told, scope, jobs, len(sides)) for scope, jobs in sides)

    def describe(self, plan: DecodingPlan) -> Iterator[str]:
        task = plan.task
        yield (
            f"{plan.prefix[:-1]}: decoding {task.options.target} between "
            f"{len(task.subject_names)} subjects, in {len(task.folds)} folds"
        )
        yield from (f"  {notice}" for notice in task.notices)

    def findings(self, saved: Saved) -> Iterator[str]:
        with suppress(InputError):  # a file that the user has edited is no longer read
            scores = SavedResult(saved).output("scores")
            yield from (f"{self.title}, {spell(saved.entities)}:", f"  {headline(scores)}")

    def main_files(self, plan: DecodingPlan) -> Iterable[str]:
        return [plan.prefix + name for name in super().main_files(plan)]

    def write(
        self, plan: DecodingPlan, result: Result, out: Transaction, progress: Progress
    ) -> DecodingRecord:
        """The files are named for their task and space, even where the job is not."""
        write_outputs(out, result.space, result.list_outputs(), plan.prefix)
        return result.record


def _job(
    cohort: Cohort, scope: Mapping[str, Any], trials: list[Saved], sides: int
) -> CohortJob[DecodingPlan]:
    """Decode from the `trials` of one scope, which is one of `sides` hemispheres."""
    options, notices = cohort.tables.options("between_subjects"), space_notices(scope)
    if sides > 1 and options.permutations:
        text = "Each hemisphere is decoded on its own. Family-wise p is doubled, to hold over both."
        notices.append(Notice("hemispheres_apart", text))
    tables, parts, sources = [], {}, []
    for saved in trials:
        files, entities = SavedResult(saved).files, saved.entities
        part = parts[spell(entities)] = Patterns.open(saved, columns=named_columns(options))
        table = part.table.assign(**{SUBJECT_COLUMN: f"sub-{entities['sub']}"})
        if "ses" in entities:
            table["session"] = entities["ses"]
            table["run"] = [f"{run} of session {entities['ses']}" for run in table["run"]]
        tables.append(table)
        sources += [(saved, files["betas"]), (saved, files["trials"])]
    table = pd.concat(tables, ignore_index=True)
    if lacking := [name for name in (options.target, *options.covariates) if name not in table]:
        table = _described(table, lacking, cohort.dataset)
    mask, regions = options.resolved(cohort.tables.options("regions"))
    inputs = DecodeInputs(stacked(parts, table), mask=mask, regions=regions)
    plan, notices = STEP.plan(inputs, DecodeKeywords(options)), [*cohort.notices, *notices]
    plan = replace(plan, notices=(*notices, *plan.notices), sides=sides, prefix=f"{spell(scope)}_")
    STEP.require_memory(plan)
    depends_on = options, mask, regions, table[lacking].to_csv(), notices
    return CohortJob(plan, sources, depends_on, scope, "between-subjects")


def _described(trials: pd.DataFrame, names: Sequence[str], dataset: Path) -> pd.DataFrame:
    """`trials`, with each subject's values of the dataset's columns `names`."""
    people = dataset_table(dataset, names)
    labels, source = subject_labels(people) or [], people.attrs["source"]
    key = label_key(labels, list(trials[SUBJECT_COLUMN].unique()))
    if len(set(map(key, labels))) != len(people):
        raise InputError(f"{source} must have one row for each participant_id. Mend it.")
    people = people.set_axis([*map(key, labels)]).rename(columns=str.casefold)
    rows = people.reindex(trials[SUBJECT_COLUMN].map(key))
    return trials.assign(**{name: rows[name.casefold()].to_numpy() for name in names})


STEP = BetweenSubjects()
