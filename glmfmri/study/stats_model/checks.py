"""Check a stats model against a dataset, before any voxel is read."""

from collections.abc import Iterable
from dataclasses import replace

from glmfmri.design.group.matrix import design_from_matrix
from glmfmri.errors import ContrastError, DesignError, GlmfmriError, OptionError, listing
from glmfmri.io.bids.layout import Layout
from glmfmri.study.prepare import prepare
from glmfmri.study.settings import Settings
from glmfmri.study.stats_model.graph import Graph
from glmfmri.study.stats_model.metadata import Metadata
from glmfmri.study.stats_model.nodes import contrasts_of, design_of, groups_of
from glmfmri.study.stats_model.participant import SubjectNodes
from glmfmri.study.units import Unit


def in_dataset(graph: Graph, layout: Layout, units: Iterable[Unit]) -> Graph:
    """The graph, bound to the dataset whose runs these are."""
    tasks = dict.fromkeys(unit.entities["task"] for unit in units)
    nodes = graph.nodes["run" in graph.root.group_by :]
    pooling = [node.name for node in nodes if "task" not in node.group_by]
    if len(tasks) > 1 and pooling:
        raise OptionError(
            f"The nodes {listing(pooling)} would mix the tasks {listing(tasks)}, which is not "
            "supported. Add 'task' to their GroupBy, or choose one task under Input or by --task."
        )
    return replace(graph, dataset=layout.raw.root.absolute())


def check_graph(graph: Graph, layout: Layout, units: Iterable[Unit], settings: Settings) -> None:
    """What one subject lacks is a gap in the data, but what all lack is a slip in the model."""
    slips: list[str] | None = None
    for unit in (unit for unit in units if unit.runs):
        try:
            plan = prepare(unit, settings).rehearse()
        except GlmfmriError:
            continue  # `check_model` speaks of runs that cannot be opened
        try:
            nodes = SubjectNodes(unit, graph, plan)
            gaps = nodes.gaps or _rehearse_group(nodes, layout)
        except GlmfmriError as error:
            gaps = [str(error)]
        if not (slips := [gap for gap in gaps if slips is None or gap in slips]):
            return
    if slips:
        raise ContrastError("\n".join(["The model cannot be run on this dataset.", *slips]))


def _rehearse_group(nodes: SubjectNodes, layout: Layout) -> list[str]:
    """The faults of the Dataset nodes, were every subject to have this unit's results."""
    graph, metadata = nodes.graph, Metadata(nodes.graph.dataset)
    if "ses" in nodes.unit.entities:
        return []  # one session cannot stand for all
    sources = {edge.source for node in graph.across_subjects for edge in graph.into(node)}
    results = [
        replace(result, entities=entities, variables=metadata.of(entities))
        for subject in graph.subjects or layout.subjects()
        for result in nodes.recipes
        if result.node in sources
        for entities in [{**result.entities, "sub": subject}]
    ]
    faults = []
    for node in graph.across_subjects:
        for group in groups_of(node, graph, results, []):
            inputs, matrix = design_of(group, [])
            subjects = [each.entities["sub"] for each in inputs]
            list(contrasts_of(group, matrix))
            try:
                if len(set(subjects)) > 1:  # a study that is still too small can be started
                    design_from_matrix(matrix, subjects, node.model.text)
            except DesignError as error:
                faults.append(f"Node {node.name!r}: {error}")
    return list(dict.fromkeys(faults))
