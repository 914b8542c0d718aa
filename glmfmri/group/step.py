"""Group models as a step. Every way of asking for them ends here, so they have one writer."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glmfmri.design.group.design import GroupDesign
from glmfmri.engine.cohort import CohortStep
from glmfmri.engine.registry import get_step
from glmfmri.engine.result import Result
from glmfmri.engine.step import Flag, OnPage
from glmfmri.errors import InputError, listing
from glmfmri.group.fit import GroupFit, GroupPlan, fit_group_plan
from glmfmri.group.in_study import study_jobs
from glmfmri.group.options import GroupModel, GroupOptions, GroupTable
from glmfmri.group.planned import cells_to_add, check_analyses, with_cells
from glmfmri.group.record import GroupRecord, named_tests, table_of_models
from glmfmri.group.request import (
    GroupInputs,
    GroupKeywords,
    GroupModels,
    models_of_files,
    with_tests,
)
from glmfmri.group.saved import SavedGroup
from glmfmri.group.write import write_group
from glmfmri.inference.options import InferenceOptions
from glmfmri.notices import merge_notices
from glmfmri.parallel import Progress, no_progress
from glmfmri.report.finding import Finding
from glmfmri.report.words import paragraph
from glmfmri.results.folder import Transaction
from glmfmri.results.provenance import describe_input, describe_software, saved_values
from glmfmri.results.saved import Saved, find_manifest
from glmfmri.runs.record import RunsRecord
from glmfmri.table import Table
from glmfmri.thresholds.step import ATLAS_FLAG

if TYPE_CHECKING:
    from glmfmri.report.page import Chapter

_WITHIN = str(GroupModel.model_fields["within"].description)


class GroupStep(CohortStep[GroupModels, Iterator[GroupFit], GroupRecord]):
    title = "Group analysis"
    options = GroupTable
    result = SavedGroup
    record = GroupRecord
    inputs = GroupInputs
    keywords = GroupKeywords
    flags: ClassVar = {
        "maps": Flag(
            list[Path],
            "The subjects' effect maps, from glmfmri, SPM (con), FSL (cope) or nilearn; their "
            "output folders; or one 4-D file. Maps of hemi-L and hemi-R are corrected together.",
            is_positional=True,
        ),
        "atlas": ATLAS_FLAG,
        "within": Flag(list[str], _WITHIN, group="Model", is_repeated=True),
    }

    plan = staticmethod(models_of_files)
    check = staticmethod(check_analyses)
    needed_maps = staticmethod(cells_to_add)
    first_level = staticmethod(with_cells)
    jobs = staticmethod(study_jobs)

    def notices(self, plan: GroupModels) -> Sequence[str]:
        return merge_notices({model.name: model.notices for model in plan.plans})

    def describe(self, plan: GroupModels) -> Iterator[str]:
        for model in plan.plans:
            yield f"{_full_name(plan.recorded.get('name', ''), model.name)}: {model.outline}"
            yield from (f"  {notice}" for notice in model.notices)
        for name, parts in plan.conjunctions.items():
            yield f"  The conjunction {name!r} of {listing(parts)}"

    def summaries(self, saved: Saved) -> Mapping[str, Any]:
        record = saved.record(GroupRecord)
        return {_full_name(record.name, model.name): model for model in record.models}

    def main_files(self, plan: GroupModels) -> Iterable[str]:
        return () if plan.plans[0].entities else ("design.tsv", "design.json", "inputs.tsv")

    def compute(self, plan: GroupModels, progress: Progress = no_progress) -> Iterator[GroupFit]:
        """The fits one at a time, since each holds all its subjects' maps."""
        for done, model in enumerate(plan.plans):
            progress("Reading maps", done, len(plan.plans))
            yield fit_group_plan(model, progress if len(plan.plans) == 1 else no_progress)

    def as_computed(
        self, plan: GroupPlan, result: GroupFit, progress: Progress, **choices: Any
    ) -> tuple[GroupModels, Iterator[GroupFit]]:
        options = GroupOptions(
            **plan.model.given() | InferenceOptions.asked(choices["threshold"]).given(),
            table=Path(plan.table) if isinstance(plan.table, str | os.PathLike) else None,
            contrasts=() if choices["contrasts"] is None else choices["contrasts"],
        )
        return with_tests([plan], options), iter([result])

    def write(
        self, plan: GroupModels, result: Iterator[GroupFit], out: Transaction, progress: Progress
    ) -> GroupRecord:
        models = write_group(out, plan, result, progress)
        notices = [*plan.notices, *merge_notices({model.name: model.notices for model in models})]
        return GroupRecord(
            **describe_software(),
            notices=tuple(dict.fromkeys(notices)),
            options=plan.options,
            table=describe_input(plan.options.table),
            models=models,
            first_level_methods=_first_level_methods(plan),
            group_sizes={model.name: _group_sizes(model.design) for model in plan.plans},
            **plan.recorded,
        )

    def summary(self, result: Result) -> Iterator[str | Table]:
        for model in result.record.models:
            of_side = f" of {model.name}" if model.name else ""
            method = "REML" if model.components else result.record.options.method
            yield (
                f"Fitted {model.maps} maps of {len(model.subjects)} subjects and "
                f"{model.voxels:,} {model.noun}{of_side}. "
                f"Method: {method}. Effects are in {model.unit}."
            )
            yield table_of_models([model])

    def hypotheses(self, saved: Saved) -> Iterable[Finding]:
        return [test.finding for test in named_tests(saved.record(GroupRecord))]

    def chapter(self, saved: Saved, place: OnPage) -> "Chapter":
        from glmfmri.group.chapter import group_chapter

        return group_chapter(saved, place)


def _full_name(analysis: str, model: str) -> str:
    return f"{analysis}/{model}" if analysis else model


def _group_sizes(design: GroupDesign) -> dict[str, dict[str, int]]:
    """By factor between subjects and level, the number of subjects."""
    sizes = {}
    for factor in design.between_factors:
        counts = np.bincount(factor.values[design.first_map]).tolist()
        sizes[factor.name] = dict(zip(factor.levels, counts, strict=True))
    return sizes


def _fits_behind(plan: GroupModels) -> list[Saved]:
    """The jobs that made the maps, if they were all fits of one model by one version."""
    paths: set[Any] = {source.path for model in plan.plans for source in model.sources}
    with suppress(InputError):  # another program made them
        jobs = [] if None in paths else map(find_manifest, sorted(paths))
        fits = list({saved.manifest: saved for saved in jobs}.values())
        if all(fit.step == "fit" for fit in fits):
            models = [_how_fitted(fit.record(RunsRecord)) for fit in fits]
            return fits if all(model == models[0] for model in models) else []
    return []


def _how_fitted(record: RunsRecord) -> tuple[Any, ...]:
    """Each subject has meshes of their own."""
    model = saved_values(record.model) | {"mesh": None}
    confounds = record.study.settings.get("confounds") if record.study else record.runs[0].strategy
    return record.version, model, confounds


def _first_level_methods(plan: GroupModels) -> str:
    """How the subjects' maps were made. One hemisphere describes both, which share their runs.

    It says nothing of a fit's regions or of its other contrasts. A change of those leaves the maps
    and so this job as they are, and would make the text untrue.
    """
    jobs, of_steps = plan.subject_jobs or _fits_behind(plan), defaultdict(list)
    used = {source.condition for model in plan.plans for source in model.sources}
    for saved in jobs:
        if saved.entities.get("hemi") != jobs[0].entities.get("hemi"):
            continue
        if saved.step == "fit":
            kept = {k: about for k, about in saved.provenance["contrasts"].items() if k in used}
            of_maps = saved.provenance | {"regions": None, "contrasts": kept}
            saved = replace(saved, provenance=of_maps)
        of_steps[saved.step].append(saved)
    return paragraph(get_step(step).methods(of_step) for step, of_step in of_steps.items())


STEP = GroupStep()
