"""A stats model's nodes in an order that they can run in, and all that stands in the way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any

from glmfmri.design.group.formula import parse_formula
from glmfmri.design.stats_model.instructions import NEEDING_TIMES, Instruction, ModelHrf
from glmfmri.design.stats_model.run import response_of
from glmfmri.design.stats_model.variables import INTERCEPT, has_intercept, is_pattern, matches
from glmfmri.errors import GlmfmriError, OptionError, listing, suggestion
from glmfmri.notices import Notice
from glmfmri.study.stats_model.schema import ENTITIES, Edge, Node, StatsModel

SOFTWARE = "glmfmri"
_BRAIN_MASK = {"desc": ("brain",), "suffix": ("mask",)}


@dataclass(frozen=True)
class Graph:
    """The nodes and edges of a stats model."""

    nodes: tuple[Node, ...]
    """The Run node is first, and every other follows its sources."""
    edges: tuple[Edge, ...]
    dataset: Path | None = None
    """The raw dataset, whose tables hold the variables of later nodes, once it is known."""

    @property
    def root(self) -> Node:
        """The Run node."""
        return self.nodes[0]

    @property
    def within_subjects(self) -> list[Node]:
        """The later nodes that combine one subject's results."""
        return [node for node in self.nodes[1:] if node.is_within_subject]

    @property
    def across_subjects(self) -> list[Node]:
        """The nodes that make the group level."""
        return [node for node in self.nodes if not node.is_within_subject]

    def into(self, node: Node) -> list[Edge]:
        """The edges that lead to a node."""
        return [edge for edge in self.edges if edge.destination == node.name]

    def participant_part(self) -> dict[str, Any]:
        """All that the participant level depends on, as plain values."""
        return {
            node.name: node.model_dump(mode="json", exclude_defaults=True)
            | {"edges": [edge.model_dump(mode="json") for edge in self.into(node)]}
            for node in (self.root, *self.within_subjects)
        }


def run_steps(node: Node) -> tuple[Instruction, ...]:
    """The Run node's transformations, and then its HRF as one more."""
    if (hrf := node.model.hrf) is None:
        return node.instructions
    step = {"Name": "Convolve", "Input": list(hrf.variables), "Model": hrf.model}
    delays = {"FirDelays": hrf.parameters.get("fir_delays")}
    return (*node.instructions, ModelHrf.model_validate(step | delays))


def make_graph(model: StatsModel) -> Graph:
    """Order a model's nodes, and raise for all that is wrong or unsupported in them."""
    nodes = {node.name: node for node in model.nodes}
    if twice := [name for name, n in Counter(node.name for node in model.nodes).items() if n > 1]:
        raise OptionError(f"Two nodes are called {twice[0]!r}. Give each its own Name.")
    chain = ({"Source": a, "Destination": b} for a, b in pairwise(nodes))
    edges = model.edges or tuple(map(Edge.model_validate, chain))
    for name in (end for edge in edges for end in (edge.source, edge.destination)):
        if name not in nodes:
            hint = suggestion(name, nodes)
            raise OptionError(f"An edge names {name!r}, which is no node. {hint}")
    sources = {name: [e.source for e in edges if e.destination == name] for name in nodes}
    try:
        order = [nodes[name] for name in TopologicalSorter(sources).static_order()]
    except CycleError as error:
        raise OptionError(f"The edges lead in a circle: {listing(error.args[1])}.") from None
    roots = [name for name in nodes if not sources[name]]
    if len(roots) > 1 or roots != [node.name for node in order if node.level == "Run"]:
        raise OptionError(
            f"A model starts at its only Run node, but the nodes that no edge leads to are "
            f"{listing(roots)}. Connect the nodes, and give each Run node a file of its own."
        )
    graph = Graph(tuple(order), edges)
    problems = [
        f"Node {node.name!r}: {problem}"
        for check in (_contrast_faults, _unsupported)
        for node in order
        for problem in check(node, graph)
    ]
    if problems:
        raise OptionError("\n".join(problems))
    return graph


def _contrast_faults(node: Node, graph: Graph) -> Iterator[str]:
    contrasts, x = node.all_contrasts(), node.model.x
    if not contrasts and not (node.dummy_contrasts and node.dummy_contrasts.contrasts is None):
        yield "it has no Contrasts or DummyContrasts, so it tests nothing and gives no maps."
    if len({contrast.name for contrast in node.contrasts}) < len(node.contrasts):
        yield "two contrasts have the same Name."
    if node.model.formula is None:
        of_bases = tuple(f"{variable}_" for variable in x if node is graph.root)
        for contrast in contrasts.values():
            for name in contrast.condition_list:
                if not name.startswith(of_bases) and not any(matches(one, [name]) for one in x):
                    yield f"the contrast {contrast.name!r} needs {name!r}, which is not in X."


def _unsupported(node: Node, graph: Graph) -> Iterator[str]:
    model, options = node.model, node.model.options
    if options and options.low_pass_filter_cutoff_hz:
        yield "LowPassFilterCutoffHz is not supported: it would invalidate the tests. Remove it."
    if options and options.replace_variables:
        yield "ReplaceVariables is not supported. Remove it."
    if options and options.aggregate != "none":
        yield f"Aggregate {options.aggregate!r} is not supported. Remove it."
    if node is not graph.root and mask_of(node) not in ({}, mask_of(graph.root)):
        yield "a Mask belongs in the Run node. To restrict only the group level, give it --mask."
    if node is graph.root:
        yield from _unsupported_in_runs(node)
        return
    for source in graph.across_subjects:
        if any(edge.source == source.name for edge in graph.into(node)):
            yield f"it follows {source.name!r}, which combines subjects. That is not supported."
    convolves = model.hrf or any(step.name in NEEDING_TIMES for step in node.instructions)
    if convolves or (options and options.high_pass_filter_cutoff_hz):
        yield "HRF, Assign, Convolve, ToDense and HighPassFilterCutoffHz belong in the Run node."
    if node.level != "Dataset" and "subject" not in node.group_by:
        yield f"a {node.level} node needs 'subject' in GroupBy. Add it, or make it a Dataset node."
    if model.type == "meta" and not node.is_within_subject:
        yield (
            "the Type 'meta' across subjects is not supported, as fixed effects say nothing of the "
            "population. Use 'glm', with the method 'mixed' under Software to weight subjects."
        )
    if node.is_within_subject and software_of(node):
        yield f"Software.{SOFTWARE} belongs in the Run node or a Dataset node."


def _unsupported_in_runs(node: Node) -> Iterator[str]:
    if node.model.type == "meta":
        yield "a Run node needs the Type 'glm'."
    if others := [key for key in node.group_by if key not in ENTITIES]:
        yield f"a Run node cannot be grouped by {listing(others)}. Use {listing(ENTITIES)}."
    if node.model.hrf and (others := sorted(node.model.hrf.parameters.keys() - {"fir_delays"})):
        yield (
            f"the HRF Parameters {listing(others)} are not supported. Write them in its Model, as "
            "in 'spm(delay=5, undershoot=15)'."
        )
    try:
        for step in run_steps(node):
            if step.name == "Convolve":
                response_of(step, 1.0)
    except GlmfmriError as error:
        yield str(error)
    except ValueError:
        yield "fir_delays must be a list of whole numbers of volumes."


def mask_of(node: Node) -> dict[str, tuple[str, ...]]:
    """The entities of the node's Mask; none for the brain mask, which is the default."""
    mask = (node.model.options and node.model.options.mask) or {}
    return {} if mask.items() <= _BRAIN_MASK.items() else mask


def software_of(node: Node) -> dict[str, Any]:
    """The options that a node gives under Software for glmfmri."""
    ours = (given for name, given in node.model.software.items() if name.lower() == SOFTWARE)
    return {key: value for given in ours for key, value in given.items() if key != "Description"}


def graph_notices(graph: Graph) -> Iterator[str]:
    """What was decided where the file is silent, and what in it has no effect."""
    root = graph.root
    if untyped := [node.name for node in graph.nodes if node.model.type is None]:
        text = f"The nodes {listing(untyped)} have no Type, and are fitted as 'glm'."
        yield Notice("untyped_nodes", text)
    others = {name for n in graph.nodes for name in n.model.software if name.lower() != SOFTWARE}
    if others:
        text = f"The Software settings for {listing(sorted(others))} do not apply to glmfmri."
        yield Notice("other_software", text)
    if not has_intercept(root.model.x, root.model.formula):
        text = "The Run node has no intercept. Each run gets one, as BOLD data have a baseline."
        yield Notice("intercept_added", text)
    if "subject" not in root.group_by:
        text = "The Run node is not grouped by subject. Each subject is fitted alone even so."
        yield Notice("fitted_by_subject", text)
    for node in (node for node in graph.nodes if node.model.formula):
        used = (INTERCEPT, *parse_formula(str(node.model.formula)).columns)
        if idle := [name for name in node.model.x if name not in used and not is_pattern(name)]:
            text = f"The Formula of {node.name!r} leaves out {listing(idle)}, though X has it."
            yield Notice("not_in_formula", text)
