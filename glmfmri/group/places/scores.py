"""Tests of scores, such as accuracies, that an analysis adds extras of its own to.

Scores are no first-level contrasts, and only signal lifts them above 0. The extras, such as noise
ceilings, describe the subjects of the tests. They need one result from each, so every session has
a job of its own.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from glmfmri.design.group.formula import SUBJECT, RandomPart, parse_formula
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.current import require_current
from glmfmri.engine.loading import find_job
from glmfmri.engine.registry import REGISTRY, get_step
from glmfmri.engine.step import Flag
from glmfmri.errors import ContrastError, InputError
from glmfmri.group.function import warn_of_choices
from glmfmri.group.meshes import reached_by
from glmfmri.group.options import GroupOptions, GroupTable
from glmfmri.group.places.record import ScoresRecord
from glmfmri.group.places.step import Analysis, PlacesPlan, PlacesStep
from glmfmri.group.planned import group_regions
from glmfmri.group.sources import MapSource
from glmfmri.io.regions.masking import mask_columns
from glmfmri.io.space import Space
from glmfmri.io.templates import OWN_SPACES
from glmfmri.parallel import Progress, no_progress
from glmfmri.results.names import by_subject
from glmfmri.results.provenance import describe_input
from glmfmri.results.saved import Saved

_WITHIN_SESSION = ("sub", "hemi")
_OF_THE_MEAN = {"table", "subjects", "mask", "atlas", "threshold", "alpha", "permutations", "seed"}
_OF_THE_MEAN |= {"covariates", "missing_values"}


@dataclass(frozen=True)
class ScoreInputs:
    """What a function or a command gives. A subclass has the function's docstring."""

    results: Any
    table: Any = None
    formula: str = "1"


class ScoresStep(PlacesStep):
    """Its `read` and `described` take a subject's result in memory, as well as a finished job."""

    record: type[ScoresRecord] = ScoresRecord
    folder: ClassVar[str]
    """The folder in `group` for the jobs of [group]. A named analysis has its own."""
    permutations: ClassVar[int] = 0
    """How many correct the tests of an analysis that asks for none."""
    flags: ClassVar[Mapping[str, Flag]] = {
        "results": Flag(list[Path], "An output folder for each subject.", is_positional=True),
        "table": Flag(Path, "A table such as participants.tsv, for the formula and subjects."),
        "formula": Flag(str, "Columns of the table, as in 'group + age'. 1 is the mean alone."),
    }
    untestable = (*PlacesStep.untestable, ContrastError)

    def open(self, given: Any) -> Any:
        """What `read` takes, from a result or a folder that a user gave."""
        if isinstance(given, str | os.PathLike):
            return find_job(given, self.of_step)
        if not isinstance(given, get_step(self.of_step).result):
            kind, function = type(given).__name__, REGISTRY[self.of_step].public[0]
            raise InputError(f"A {kind} is no result of {function}. Give one, or its folder.")
        return given

    def analyses(self, cohort: Cohort) -> Iterator[Analysis]:
        """A [group] that is about other maps lends its subjects to a test of the mean score."""
        asked, members = list(super().analyses(cohort)), self.members(cohort)
        has_plain = any(not analysis.name for analysis in asked)
        if members and not has_plain and (cohort.tables.has("group") or not asked):
            asked.append(Analysis("", _mean_only(cohort.tables.options("group")), members))
        for analysis in asked:
            # `chance` is for other programs' maps. These scores have had theirs subtracted.
            options = analysis.options.model_copy(update={"chance": None})
            formula = parse_formula(options.formula)
            columns = {name.casefold() for name in (*formula.columns, *formula.grouping)}
            if columns & {"session", SUBJECT} and any("ses" in m.saved.entities for m in members):
                yield replace(analysis, options=self._corrected(options))
                options = _mean_only(options)
            yield replace(analysis, options=self._corrected(options), pooled=_WITHIN_SESSION)

    def _corrected(self, options: Any) -> Any:
        """Random terms may leave too few units to flip, so by default they get Holm's method."""
        default = 0 if parse_formula(options.formula).random else self.permutations
        asked = options.given().get("permutations")
        return options.model_copy(update={"permutations": asked or default})

    def job(
        self, plan: PlacesPlan, members: Sequence[SubjectMap], cohort: Cohort
    ) -> CohortJob[PlacesPlan]:
        assert isinstance(plan.options, GroupTable)
        options, values = plan.options, plan.values
        mask = group_regions(plan.options, cohort.tables)[0]
        if maps := [m for m in cohort.maps if m.entities.get("space") == plan.scope.get("space")]:
            options, reached = reached_by(mask, options, maps)
            values = values[values["hemi"].isin(reached)] if "hemi" in values else values
        results: dict[str, dict[str, Saved]] = defaultdict(dict)
        sides = set(values.get("hemi", [""]))
        for member in members:
            side, session = member.entities.get("hemi", ""), member.saved.entities.get("ses")
            if side in sides and session == plan.scope.get("ses"):
                results[member.subject][side] = member.saved
        plan = replace(plan, values=values, options=options, results=results, mask=mask)
        job = super().job(plan, members, cohort)
        folder = plan.name or self.folder
        if plan.name.casefold() == self.folder and cohort.tables.has("group"):
            folder += "-named"  # the files of [group] have the same names
        return replace(job, depends_on=(job.depends_on, mask, [*job.plan.results]), folder=folder)

    def with_models(self, plan: PlacesPlan, tolerated: Any = ()) -> PlacesPlan:
        """The extras are of the subjects whom the models have kept."""
        plan = super().with_models(plan, tolerated)
        used = {source.key for model in plan.models for source in model.sources}
        results = {name: sides for name, sides in plan.results.items() if name in used}
        jobs = [job for sides in results.values() for job in sides.values()]
        inputs = [describe_input(job.manifest) for job in jobs if isinstance(job, Saved)]
        return replace(plan, results=results, inputs=inputs)

    def plan(self, inputs: ScoreInputs, keywords: Any) -> PlacesPlan:
        """The plan of a function or a command, from a list or dict of results or folders."""
        given, table = inputs.results, inputs.table
        is_several = isinstance(given, Mapping | Sequence) and not isinstance(given, str)
        named = by_subject(given if is_several else [given])
        if table is not None and not isinstance(given, Mapping):
            named = _by_label(named)
        results = {name: self.open(result) for name, result in named.items()}
        require_current(results)
        distinct = {
            result.manifest.resolve() if isinstance(result, Saved) else id(named[name])
            for name, result in results.items()
        }
        if len(distinct) < max(len(results), 2):
            raise InputError("A group needs at least two subjects' results. Give each once.")
        tables = [
            values.assign(participant_id=name)
            for name, result in results.items()
            for values in self.read(result).values()
        ]
        analysis = keywords.test.as_analysis().model_copy(update={"formula": inputs.formula})
        if parse_formula(inputs.formula).random and "permutations" not in keywords.test.given():
            analysis = analysis.model_copy(update={"permutations": 0})
        plan = PlacesPlan(
            pd.concat(tables, ignore_index=True),
            analysis.for_scores(),
            table,
            results={name: {"": result} for name, result in results.items()},
            own_options=keywords.test,
        )
        return self.described(self.with_models(plan), list(results.values()))

    def call(self, inputs: Any, keywords: Any, progress: Progress = no_progress) -> Any:
        result = self.work(self.plan(inputs, self.read_options(keywords)), progress)
        warn_of_choices(result.notices)
        return result

    def recorded(self, plan: PlacesPlan, result: Any) -> dict[str, Any]:
        return super().recorded(plan, result) | {"subjects": tuple(plan.results)}


def _by_label(results: Mapping[str, Any]) -> dict[str, Any]:
    """Folders by a label such as sub-01 in their paths. A place in a list is no label."""
    if not all(isinstance(result, str | os.PathLike) for result in results.values()):
        raise InputError(
            "Nothing says which row of the table each result has. Give a dict of the results, by "
            "the labels in the table's column participant_id."
        )
    labelled = {
        MapSource(path, name, Path(path).absolute()).subject or name: path
        for name, path in results.items()
    }
    return labelled if len(labelled) == len(results) else dict(results)


def has_shared_space(plan: PlacesPlan) -> bool:
    """Whether subjects' searchlights can be pooled. In spaces of their own, only regions can."""
    return plan.scope.get("space") not in OWN_SPACES


def within_mask(space: Space, plan: PlacesPlan) -> Space:
    """The part of `space` that the plan's mask leaves, which is all of it if there is none."""
    if plan.mask is None:
        return space
    kept = np.zeros_like(space.mask)
    kept[space.mask] = mask_columns(plan.mask, space.with_meshes(plan.options.mesh))[0]
    return replace(space, mask=kept)


def _mean_only(options: GroupOptions) -> GroupTable:
    """The same subjects and correction, and of the model only the groups, such as families."""
    # The query of a model of trials is about trials, so such a model lends nothing.
    if getattr(options, "rows", "") == "trials":
        return GroupTable()
    kept = {name: value for name, value in options.given().items() if name in _OF_THE_MEAN}
    groups = (part.factors for part in parse_formula(options.formula).random)
    terms = {RandomPart(((),), names, True).text: None for names in groups if SUBJECT not in names}
    if terms:
        kept["formula"] = " + ".join(terms)
    return GroupTable().model_copy(update=kept)
