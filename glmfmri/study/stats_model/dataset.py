"""The nodes that combine subjects, fitted as group models on the saved results."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from glmfmri.design.group.matrix import design_from_matrix
from glmfmri.engine.cohort import Cohort, CohortJob, SubjectMap
from glmfmri.engine.offers import Offer
from glmfmri.errors import DesignError, InputError, NotEstimableError, listing
from glmfmri.group.fit import GroupPlan
from glmfmri.group.in_study import as_jobs, space_notices
from glmfmri.group.options import GroupTable
from glmfmri.group.request import GroupModels
from glmfmri.group.sources import MapSource
from glmfmri.group.values import common_unit, find_variances
from glmfmri.io.entities import spell
from glmfmri.notices import Notice
from glmfmri.results.names import file_labels
from glmfmri.study.stats_model.graph import Graph
from glmfmri.study.stats_model.metadata import Metadata
from glmfmri.study.stats_model.nodes import (
    Group,
    Result,
    contrasts_of,
    design_of,
    groups_of,
    idle_replaces,
    unmet_filters,
)
from glmfmri.study.stats_model.participant import NODES_FILE
from glmfmri.study.stats_model.schema import ENTITIES, Node

Maps = dict[Result, SubjectMap]
ByScope = dict[tuple[tuple[str, str], ...], Maps]
"""Maps by their task and grid, which no model mixes."""


def dataset_jobs(cohort: Cohort, graph: Graph) -> Iterator[CohortJob[GroupModels]]:
    """The group level's jobs: for each task and space, the models of all the Dataset nodes."""
    if not (nodes := graph.across_subjects):
        raise InputError("The model has no Dataset node, so it has no group level. Add one.")
    options, notices = cohort.tables.options("group"), list(cohort.notices)
    saved = _saved(cohort, graph)
    models = dict(pair for node in nodes for pair in _models(node, graph, saved, options, notices))
    formula = "; ".join(dict.fromkeys(node.model.text for node in nodes))
    described = [node.model_dump(mode="json", exclude_defaults=True) for node in nodes]
    options = options.model_copy(update={"formula": formula})
    return as_jobs(models, options, notices, nodes=described)


def _saved(cohort: Cohort, graph: Graph) -> ByScope:
    """The results of every node within subjects, as each fit's nodes.json lists them."""
    by_scope: ByScope = {}
    metadata, settings = Metadata(cohort.dataset), {m.saved: m.settings for m in cohort.maps}
    for saved in (saved for saved in cohort.jobs if saved.step == "fit"):
        if saved.study.settings.get("graph") != graph.participant_part():
            raise InputError(
                f"The maps of {spell(saved.entities)} were made under other nodes than this "
                "model's. Run the participant level again with it."
            )
        for entry in saved.json(f"{spell(saved.entities)}_{NODES_FILE}")["Results"]:
            labels, variables = entry["Entities"], metadata.of(entry["Entities"])
            result = Result(entry["Node"], entry["Contrast"], entry["Test"], labels, (), variables)
            image = SubjectMap(saved, Offer(result.name, entry["File"]), settings.get(saved, {}))
            by_scope.setdefault(tuple(image.entities.items()), {})[result] = image
    return by_scope


def _models(
    node: Node, graph: Graph, saved: ByScope, options: GroupTable, notices: list[str]
) -> list[tuple[GroupPlan, list[SubjectMap]]]:
    """A group that is too small is a notice, unless the node has no other."""
    for gap in unmet_filters(node, graph, [result for paths in saved.values() for result in paths]):
        raise InputError(f"{gap} Check the spelling.")
    label = file_labels(other.name for other in graph.nodes)[node.name]
    models, refused = [], []
    for common, paths in saved.items():
        groups = groups_of(node, graph, list(paths), notices)
        for gap in idle_replaces(groups):
            raise InputError(gap)
        everyone = dict.fromkeys(result.entities["sub"] for result in paths)
        for group in groups:
            named = {ENTITIES[k]: v for k, v in group.key.items() if k in ENTITIES and v}
            entities = dict(common) | named | {"node": label} | group.entities
            try:
                of_group = [*space_notices(entities), *_without_maps(group, groups, everyone)]
                plan = replace(_plan(group, paths, options, of_group), entities=entities)
                models.append((plan, [paths[result] for result in group.inputs]))
            except (DesignError, NotEstimableError) as error:
                refused.append(Notice("no_group_model", f"{group.title} has no model. {error}"))
    if not models:
        raise DesignError(next(iter(refused), f"No map reaches the node {node.name!r}."))
    notices += refused
    return models


def _without_maps(group: Group, groups: list[Group], everyone: Iterable[str]) -> Iterator[str]:
    alike = (other for other in groups if other.key.get("contrast") == group.key.get("contrast"))
    present = {result.entities["sub"] for other in alike for result in other.inputs}
    if lacking := [f"sub-{label}" for label in everyone if label not in present]:
        text = f"Left out, as no map of theirs reaches the model: {listing(lacking, 30)}."
        yield Notice("subjects_left_out", text)


def _plan(group: Group, paths: Maps, options: GroupTable, notices: list[str]) -> GroupPlan:
    inputs, matrix = design_of(group, notices)
    subjects = [f"sub-{result.entities['sub']}" for result in inputs]
    if empty := list(matrix.columns[~matrix.any()]):
        raise DesignError(f"{listing(empty)} is 0 for every map. Check the spelling of the levels.")
    design = design_from_matrix(matrix, subjects, group.node.model.text)
    if len(design.subjects) < len(inputs):
        text = "Subjects have several maps, so each contrast is first estimated in each."
        notices.append(Notice("several_maps", text))
    files = (paths[result].path for result in inputs)
    sources = tuple(MapSource(path, str(path), path) for path in files)
    common_unit(sources)
    variances = tuple(find_variances(sources, None)) if options.method == "mixed" else None
    plan = GroupPlan(sources, variances, None, options.mask, design, options, tuple(notices))
    hypotheses = {name: plan.hypothesis(weights) for name, weights in contrasts_of(group, matrix)}
    return replace(plan, hypotheses=hypotheses, first_level=group.incoming or "all")
