"""A study's group models: one for each task, space and first-level contrast."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from glmfmri.analyses.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.analyses.group.fit import plan_group, read_covariates
from glmfmri.analyses.group.options import GroupOptions
from glmfmri.analyses.group.request import GroupModels, GroupRequest, GroupTable, request_group
from glmfmri.analyses.group.sources import ENTITY_COLUMNS, NATIVE_SPACES
from glmfmri.analyses.group.table import loose, subject_labels
from glmfmri.design import cells
from glmfmri.design.group.design import MEAN
from glmfmri.design.group.variables import KIND
from glmfmri.errors import DesignError, InputError, NotEstimableError, listing
from glmfmri.io.entities import Entities, spell
from glmfmri.io.grayordinates import Structure
from glmfmri.io.meshes import mesh_for
from glmfmri.notices import Notice


def covariates(options: GroupTable, dataset: Path) -> pd.DataFrame | None:
    """The table that the model needs, if any, checked for the model's columns and files."""
    for path in (options.mask, *options.mesh):
        if path is not None and not path.exists():
            raise InputError(f"The group level needs {path}, which does not exist. Check the path.")
    if options.table is None and not options.columns:
        return None
    table = read_covariates(options.table or dataset, options)
    for name in options.columns:
        if name.casefold() not in ENTITY_COLUMNS.values():
            cells.require_column(table, KIND, name)
    return table


def study_jobs(cohort: Cohort) -> Iterator[CohortJob[GroupModels]]:
    """Every model that can be fitted. The others are notices, unless there is none."""
    options = cohort.tables.options("group")
    if not cohort.maps:
        raise InputError(
            "The subjects have no maps of a t contrast, and only those go to the group level. Add "
            "one under [contrasts], and run the participant level again."
        )
    table = covariates(options, cohort.dataset)
    maps, notices = _in_table(cohort.maps, table)
    by_model = defaultdict(list)
    for each in maps:
        by_model[spell(each.entities), each.offer.name].append(each)
    models, refused = [], []
    for (start, contrast), own in by_model.items():
        task = own[0].entities["task"]
        everyone = (each.subject for each in maps if each.entities["task"] == task)
        try:
            models.append((_request(own, everyone, table, options), own))
        except (DesignError, NotEstimableError) as error:
            refused.append(
                Notice("no_group_model", f"{start}: {contrast} has no group model. {error}")
            )
    if not models:
        raise DesignError(refused[0])
    return as_jobs(models, options, [*cohort.notices, *notices, *refused])


def _request(
    maps: Sequence[SubjectMap],
    everyone: Iterable[str],
    table: pd.DataFrame | None,
    options: GroupTable,
) -> GroupRequest:
    entities, contrast, subjects = maps[0].entities, maps[0].offer.name, {m.subject for m in maps}
    notices = space_notices(entities)
    if options.method == "mixed" and maps[0].offer.expression is None:
        raise DesignError("A searchlight has no variances. Use the method 'ols' for it.")
    paths = [each.path for each in maps]
    plan = plan_group(paths, _rows_of(table, subjects), options, mask=options.mask)
    request = request_group(plan, with_mesh(options, entities.get("hemi")))
    if lacking := [subject for subject in dict.fromkeys(everyone) if subject not in subjects]:
        text = f"Left out, as they have no such map: {listing(lacking, 30)}."
        notices.append(Notice("subjects_left_out", text))
    hypotheses = {
        contrast if term == MEAN else f"{contrast}: {term}": hypothesis
        for term, hypothesis in request.hypotheses.items()
    }
    return replace(
        request,
        hypotheses=hypotheses,
        notices=(*notices, *request.notices),
        entities=entities,
        first_level=contrast,
    )


def as_jobs(
    models: Iterable[tuple[GroupRequest, Sequence[SubjectMap]]],
    options: GroupOptions,
    notices: Sequence[str],
    **recorded: object,
) -> Iterator[CohortJob[GroupModels]]:
    """A job for each task and space, from checked models and the maps that each reads."""
    by_scope = defaultdict(list)
    for request, maps in models:
        scope = {key: label for key, label in maps[0].entities.items() if key != "hemi"}
        by_scope[tuple(scope.items())].append((request, maps))
    for items, own in by_scope.items():
        requests, every = [request for request, _ in own], [m for _, maps in own for m in maps]
        fields = recorded | {"first_level": {each.offer.name: each.settings for each in every}}
        sources = [(each.saved, name) for each in every for name in _files_of(each)]
        designs = [(each.name, *each.hypotheses, _design_values(each)) for each in requests]
        plan = GroupModels(requests, options, notices, fields)
        yield CohortJob(plan, sources, (options, designs, notices, fields), dict(items))


def _files_of(found: SubjectMap) -> list[str]:
    """The map, and the variances that mixed effects find beside it."""
    names = found.offer.file, found.offer.file.replace("_stat-effect_", "_stat-variance_")
    return [name for name in names if found.saved.has(name)]


def _design_values(request: GroupRequest) -> list[object]:
    design = request.plan.design
    blocks = None if design.blocks is None else design.blocks.tolist()
    return [design.subjects, design.frame.to_csv(), blocks]


def _in_table(
    maps: Sequence[SubjectMap], table: pd.DataFrame | None
) -> tuple[Sequence[SubjectMap], list[Notice]]:
    if table is None or (labels := subject_labels(table)) is None:
        return maps, []
    known = set(map(loose, labels))
    lacking = dict.fromkeys(each.subject for each in maps if loose(each.subject) not in known)
    kept = [each for each in maps if each.subject not in lacking]
    if not kept:
        raise InputError(
            f"{table.attrs['source']} has a row for none of {listing(lacking, 5)}. Its labels are "
            f"{listing(labels, 5)}. Spell them as the subjects' folders are."
        )
    notice = f"Left out, as {table.attrs['source']} has no row for them: {listing(lacking, 30)}."
    return kept, [Notice("subjects_left_out", notice)] if lacking else []


def space_notices(entities: Entities) -> list[str]:
    if entities.get("space") in NATIVE_SPACES:
        raise DesignError("Each subject has a space of their own. Fit them in a template's space.")
    if "space" not in entities:
        text = "The maps name no template. The results hold only if all subjects are aligned."
        return [Notice("no_template", text)]
    text = "Each hemisphere is corrected on its own."
    return [Notice("hemispheres_apart", text)] if "hemi" in entities else []


def _rows_of(table: pd.DataFrame | None, subjects: set[str]) -> pd.DataFrame | None:
    """The others have been named already."""
    if table is None or (labels := subject_labels(table)) is None:
        return table
    wanted = set(map(loose, subjects))
    return table.loc[[loose(label) in wanted for label in labels]]


def with_mesh(options: GroupOptions, hemisphere: str | None) -> GroupOptions:
    if hemisphere is None or len(options.mesh) != 2:
        return options
    nowhere = np.empty(0, int)
    part = Structure("CortexRight" if hemisphere == "R" else "CortexLeft", nowhere, nowhere)
    return options.model_copy(update={"mesh": (mesh_for(part, [part], options.mesh),)})
