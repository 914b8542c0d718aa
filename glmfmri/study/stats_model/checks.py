"""Check a stats model's Dataset nodes against a dataset, before any voxel is read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from glmfmri.design.group.matrix import design_from_matrix
from glmfmri.errors import DesignError, GlmfmriError
from glmfmri.study.stats_model.graph import Graph
from glmfmri.study.stats_model.metadata import Metadata
from glmfmri.study.stats_model.nodes import (
    Result,
    contrasts_of,
    design_of,
    groups_of,
    idle_replaces,
    unmet_filters,
)
from glmfmri.study.stats_model.participant import SubjectNodes


def rehearse_group(nodes: SubjectNodes, everyone: Iterable[str]) -> list[str]:
    """The faults of the Dataset nodes, were every subject to have this unit's results."""
    graph, metadata = nodes.graph, Metadata(nodes.graph.dataset)
    own, later = list(nodes.recipes), graph.across_subjects
    unmet = [gap for node in later for gap in unmet_filters(node, graph, own, only="contrast")]
    if unmet or "ses" in nodes.unit.entities:
        return unmet  # beyond its contrasts, one session cannot stand for all
    sources = {edge.source for node in later for edge in graph.into(node)}
    results = [
        replace(result, entities=entities, variables=metadata.of(entities))
        for subject in everyone
        for result in own
        if result.node in sources
        for entities in [{**result.entities, "sub": subject}]
    ]
    try:
        return list(dict.fromkeys(_faults(graph, results)))
    except GlmfmriError as error:
        return [str(error)]


def _faults(graph: Graph, results: list[Result]) -> Iterator[str]:
    for node in graph.across_subjects:
        groups = groups_of(node, graph, results, [])
        yield from idle_replaces(groups)
        for group in groups:
            inputs, matrix = design_of(group, [])
            subjects = [result.entities["sub"] for result in inputs]
            list(contrasts_of(group, matrix))
            try:
                if len(set(subjects)) > 1:  # a study that is still too small can be started
                    design_from_matrix(matrix, subjects, node.model.text)
            except DesignError as error:
                yield f"Node {node.name!r}: {error}"
