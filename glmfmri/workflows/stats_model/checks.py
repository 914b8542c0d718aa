"""Check a stats model against a dataset, before any voxel is read."""

from collections.abc import Iterable
from dataclasses import replace

from glmfmri.errors import DesignError, GlmfmriError, OptionError, listing
from glmfmri.io.bids_layout import Layout
from glmfmri.workflows.stats_model.graph import Graph
from glmfmri.workflows.stats_model.participant import SubjectNodes
from glmfmri.workflows.study.prepare import prepare
from glmfmri.workflows.study.settings import Settings
from glmfmri.workflows.study.units import Unit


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


def check_graph(graph: Graph, units: Iterable[Unit], settings: Settings) -> None:
    """What one subject lacks is a gap in the data, but what all lack is a slip in the model."""
    slips: list[str] | None = None
    for unit in (unit for unit in units if unit.runs):
        try:
            plan = prepare(unit, settings).rehearse()
        except GlmfmriError:
            continue  # `check_model` speaks of runs that cannot be opened
        try:
            gaps = SubjectNodes(unit, graph, plan).gaps
        except GlmfmriError as error:
            gaps = [str(error)]
        if not (slips := [gap for gap in gaps if slips is None or gap in slips]):
            return
    if slips:
        raise DesignError("\n".join(["The model suits no subject.", *slips]))
