"""A study's group models: in each analysis, one for each task, space and first-level contrast."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glmfmri.design.group.design import MEAN, GroupDesign
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap, by_scope
from glmfmri.engine.offers import Offer
from glmfmri.errors import (
    DesignError,
    InputError,
    NotEstimableError,
    listing,
    suggestion,
)
from glmfmri.group.cohort import Selection
from glmfmri.group.fit import GroupPlan, plan_group
from glmfmri.group.joining import join
from glmfmri.group.meshes import reached_by, with_meshes
from glmfmri.group.options import GroupOptions, GroupTable
from glmfmri.group.planned import (
    analyses,
    cells_to_add,
    group_regions,
    naming,
)
from glmfmri.group.request import (
    GroupModels,
    check_joint_tests,
    with_default_side,
)
from glmfmri.group.selection import choose_subjects
from glmfmri.group.sources import MapSource
from glmfmri.group.within import cell_names, matching_name
from glmfmri.io.entities import Entities, spell
from glmfmri.io.regions import Regions
from glmfmri.io.regions.published import PUBLISHED, is_fetched
from glmfmri.io.templates import OWN_SPACES
from glmfmri.notices import Notice
from glmfmri.results.saved import Saved


def study_jobs(cohort: Cohort) -> Iterator[CohortJob[GroupModels]]:
    if not cohort.maps and analyses(cohort.tables):
        raise InputError(
            "The subjects have no maps of a contrast. Add one under [contrasts], and run the "
            "participant level again."
        )
    are_native = all(member.entities.get("space") in OWN_SPACES for member in cohort.maps)
    if are_native and cohort.tables.has("regions"):
        return  # the subjects meet in their regions alone
    for name, options in analyses(cohort.tables).items():
        with naming(name):
            yield from _jobs(cohort, name, options)


def _jobs(cohort: Cohort, name: str, options: GroupTable) -> Iterator[CohortJob[GroupModels]]:
    """A model that cannot be fitted is a notice, unless it was asked for or there is no other."""
    selection = Selection(cohort, options, cohort.maps, name=name)
    mask, atlas = group_regions(options, cohort.tables)
    chosen, models, refused = chosen_names(cohort, options), {}, {}
    for _, of_scope in by_scope(selection.members):
        (placed, sides), by_model = reached_by(mask, options, of_scope), defaultdict(list)
        for member in of_scope:
            if member.offer.name in chosen and member.entities.get("hemi") in sides:
                first_level = " by ".join(options.within) or member.offer.name
                by_model[spell(member.entities), first_level].append(member)
        for (start, first_level), maps in by_model.items():
            try:
                models[_plan(first_level, maps, selection, placed, mask)] = maps
            except (DesignError, NotEstimableError) as error:
                text = f"{start}: {first_level} has no group model. {error}"
                refused[Notice("no_group_model", text)] = first_level
    fitted = {plan.first_level for plan in models}
    for notice, first_level in refused.items():
        if not models or (first_level in options.maps and first_level not in fitted):
            raise DesignError(notice)
    notices = [*selection.notices, *refused]
    others = dict.fromkeys(m.offer.name for m in cohort.offers if m.offer.sided == "positive")
    if name and (skipped := [other for other in others if other not in chosen]):
        text = f"[groups.{name}] has maps or cells of its own, and so skips {listing(skipped)}."
        notices.append(Notice("scores_skipped", text))
    if models:  # the analysis may name only values at places
        for job in as_jobs(models, options, notices, atlas, name=name):
            yield replace(job, folder=name, depends_on=(job.depends_on, mask))


def chosen_names(cohort: Cohort, options: GroupTable) -> set[str]:
    """The offers that an analysis tests. Maps that were made only as cells are no default."""
    names = list(dict.fromkeys(member.offer.name for member in cohort.offers))
    if options.within:
        matches = {cell: matching_name(cell, names) for cell in cell_names(options).values()}
    elif options.maps:
        matches = {name: name if name in names else None for name in options.maps}
    else:
        return set(names) - {matching_name(cell, names) for cell in cells_to_add(cohort.tables)}
    for wanted in (wanted for wanted, name in matches.items() if name is None):
        raise InputError(
            f"No subject has a map of {wanted!r}. {suggestion(wanted, names)} If it is new in the "
            "model, run the participant level again."
        )
    return set(filter(None, matches.values()))


def _plan(
    first_level: str, maps: list[SubjectMap], selection: Selection, options: GroupTable, mask: Any
) -> GroupPlan:
    """The model of one first-level contrast's maps, or of the cells of within-subject factors."""
    entities, notices = maps[0].entities, space_notices(maps[0].entities)
    if options.method == "mixed" and maps[0].offer.expression is None:
        raise DesignError("These maps have no variances. Use the method 'ols' for them.")
    plan = plan_group([*map(source_of, maps)], selection.rows(maps), options, mask=mask)
    if options.method == "mixed" and plan.design.row_factor and not options.maps:
        raise DesignError("Mixed effects cannot test an F contrast. Use the method 'ols' for it.")
    plan, subjects = plan.with_tests(options), {member.subject for member in maps}
    everyone = (m.subject for m in selection.members if m.entities["task"] == entities["task"])
    if lacking := [subject for subject in dict.fromkeys(everyone) if subject not in subjects]:
        text = f"Left out, as they have no such map: {listing(lacking, 30)}."
        notices.append(Notice("subjects_left_out", text))
    if not options.within:
        tests = {_test_name(first_level, term): test for term, test in plan.hypotheses.items()}
        plan = replace(plan, hypotheses=tests)
    notices += plan.notices
    return replace(plan, notices=tuple(notices), entities=entities, first_level=first_level)


def source_of(member: SubjectMap) -> MapSource:
    """An offered map, as a group model takes it."""
    return MapSource(member.path, str(member.path), member.path, sided=member.offer.sided)


def _test_name(first_level: str, contrast: str) -> str:
    """The mean keeps the name of the subjects' maps, and other tests add their own."""
    return first_level if contrast == MEAN else f"{first_level}: {contrast}"


def _conjunctions(plans: Sequence[GroupPlan], options: GroupOptions) -> dict[str, list[str]]:
    """A conjunction of a model's contrasts is made for each first-level map that has them."""
    tests = {name for plan in plans for name in plan.hypotheses}
    conjunctions: dict[str, list[str]] = {}
    for name, parts in options.conjunction_parts.items():
        readings = {}
        for plan in plans:
            of_map = [_test_name(plan.first_level, part) for part in parts]
            if tests >= set(of_map):
                readings[f"{plan.first_level}: {name}"] = of_map
        conjunctions |= readings or {name: parts}
    check_joint_tests(plans, options.with_conjunctions(conjunctions))
    return conjunctions


def as_jobs(
    models: Mapping[GroupPlan, Sequence[SubjectMap]],
    options: GroupOptions,
    notices: Sequence[str],
    atlas: Regions | None = None,
    **recorded: object,
) -> Iterator[CohortJob[GroupModels]]:
    """A job for each task and space, from checked models and the maps that each was offered."""
    conjunctions, used = _conjunctions([*models], options), {}
    for plan, maps in models.items():  # no job depends on a subject whom its design left out
        paths = {source.path for source in plan.sources}
        used[plan] = [member for member in maps if member.path in paths]
    for scope, every in by_scope(member for maps in used.values() for member in maps):
        plans = [plan for plan in models if used[plan][0] in every]
        fields = recorded | {"first_level": {m.offer.name: m.settings for m in every}}
        sources = [(member.saved, name) for member in every for name in _files_of(member)]
        designs = [(plan.name, *plan.hypotheses, design_values(plan.design)) for plan in plans]
        tests = {name for plan in plans for name in plan.hypotheses}
        joint = {name: parts for name, parts in conjunctions.items() if tests >= set(parts)}
        jobs = list({member.saved.manifest: member.saved for member in every}.values())
        chosen, of_mesh = with_meshes(with_default_side(options, plans), every)
        whole = GroupModels(plans, chosen, [*notices, *of_mesh], fields, joint, jobs, atlas)
        names = atlas or [*filter(is_fetched, PUBLISHED)]
        yield CohortJob(whole, sources, (chosen, designs, whole.notices, fields, names), scope)


def _files_of(member: SubjectMap) -> list[str]:
    """The map, and the variances that mixed effects find beside it."""
    names = member.offer.file, member.offer.file.replace("_stat-effect_", "_stat-variance_")
    return [name for name in names if member.saved.has(name)]


def design_values(design: GroupDesign) -> list[object]:
    """All of a design that a job's results depend on, as plain values."""
    blocks = None if design.blocks is None else design.blocks.tolist()
    of_random = [design.rows.to_csv()] if design.random else []
    return [design.subjects, design.frame.to_csv(), blocks, *of_random]


def meeting_query(jobs: Sequence[Saved], cohort: Cohort) -> tuple[list[Saved], list[str]]:
    """The subjects' `jobs` that meet the query of [group], and the notices of who was chosen."""
    options = cohort.tables.options("group")
    if options.subjects is None or options.rows == "trials":
        return list(jobs), []
    query = options.model_copy(update={"formula": "1", "blocks": None})
    members = [SubjectMap(saved, Offer("", ""), {}) for saved in jobs]
    selection = Selection(replace(cohort, notices=()), query, members)
    present, notices = selection.members, selection.notices
    sources = [MapSource(None, m.subject, key=m.subject, labels=m.saved.entities) for m in present]
    rows, subjects = join(sources, selection.rows(present), False, [])
    _, chosen = choose_subjects(rows, subjects, sources, query, notices)
    return [present[index].saved for index in chosen], notices


def space_notices(entities: Entities) -> list[str]:
    if entities.get("space") in OWN_SPACES:
        raise DesignError("Each subject has a space of their own. Fit them in a template's space.")
    if "space" not in entities:
        text = "The maps name no template. The results hold only if all subjects are aligned."
        return [Notice("no_template", text)]
    return []
