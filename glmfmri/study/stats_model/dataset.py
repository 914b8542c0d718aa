"""The nodes that combine subjects, fitted as group models on the saved results."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from glmfmri.analyses.group.fit import GroupPlan
from glmfmri.analyses.group.job import GroupRequest, describe_group, write_group
from glmfmri.analyses.group.options import GroupOptions
from glmfmri.analyses.group.sources import Source
from glmfmri.analyses.group.values import common_unit, find_variances
from glmfmri.design.group.matrix import design_from_matrix
from glmfmri.errors import DesignError, InputError, NotEstimableError, listing
from glmfmri.glm.group.fit import check_method
from glmfmri.glm.group.hypothesis import make_hypothesis
from glmfmri.io.entities import spell
from glmfmri.parallel import Progress
from glmfmri.results.folder import OutputFolder
from glmfmri.results.names import file_labels
from glmfmri.study.results import merge_notices
from glmfmri.study.stats_model.graph import Graph
from glmfmri.study.stats_model.metadata import Metadata
from glmfmri.study.stats_model.nodes import (
    Group,
    Result,
    contrasts_of,
    design_of,
    group_entities,
    groups_of,
    unmet_filters,
)
from glmfmri.study.stats_model.participant import NODES_FILE
from glmfmri.study.stats_model.schema import ENTITIES, Node
from glmfmri.study.store import saved_steps
from glmfmri.study.study_group import (
    StudyGroup,
    finished_effects,
    require_one_model,
    space_notices,
    with_mesh,
)

Shared = tuple[tuple[str, str], ...]
"""The task and the grid, which no model mixes."""


@dataclass(frozen=True)
class _Model:
    entities: dict[str, str]
    incoming: str
    request: GroupRequest


def run_dataset_nodes(
    bids_dir: Path,
    out: Path,
    graph: Graph,
    options: GroupOptions | None,
    labels: Iterable[str],
    progress: Progress,
    is_wanted: Callable[[dict[str, str]], bool],
) -> StudyGroup:
    """Every model is checked before any is fitted. The results replace those in `out/group`."""
    if not graph.across_subjects:
        raise InputError("The model has no Dataset node, so it has no group level. Add one.")
    options = options or GroupOptions()
    effects, notices = finished_effects(bids_dir, out, labels, is_wanted)
    for name in dict.fromkeys(each.contrast for each in effects):
        require_one_model(name, [each for each in effects if each.contrast == name])
    subjects = dict.fromkeys(each.subject for each in effects)
    saved = _saved(Metadata(bids_dir), out, graph, subjects, is_wanted)
    planned = [
        model
        for node in graph.across_subjects
        for model in _models(node, graph, saved, options, notices)
    ]
    names = file_labels(name for m in planned for name in (m.incoming, *m.request.hypotheses))
    with OutputFolder(out / "group", job="group").transaction() as files:
        models = {}
        for model in planned:
            start = spell(model.entities)
            prefixes = f"{start}_", f"{start}_contrast-{names[model.incoming]}_desc-model_"
            chosen = with_mesh(options, model.entities.get("hemi"))
            summary = write_group(files, model.request, chosen, names, *prefixes, progress)
            models[f"{start}: {model.incoming}"] = summary
        notices += merge_notices({name: [*each.notices] for name, each in models.items()})
        notices = list(dict.fromkeys(notices))
        designs = dict.fromkeys(node.model.text for node in graph.across_subjects)
        files.provenance = describe_group(
            options.model_copy(update={"formula": "; ".join(designs)}),
            [(m.request, summary) for m, summary in zip(planned, models.values(), strict=True)],
        )
        files.provenance["notices"] = notices
        files.provenance["first_level"] = {each.contrast: each.settings for each in effects}
        files.provenance["nodes"] = [
            node.model_dump(mode="json", exclude_defaults=True) for node in graph.across_subjects
        ]
    return StudyGroup(out / "group", models, tuple(notices))


def _saved(
    metadata: Metadata,
    out: Path,
    graph: Graph,
    subjects: Iterable[str],
    is_wanted: Callable[[dict[str, str]], bool],
) -> dict[Shared, dict[Result, Path]]:
    found: dict[Shared, dict[Result, Path]] = {}
    for subject in subjects:
        for entities, step, folder in saved_steps(out, {"sub": subject.removeprefix("sub-")}):
            if step != "fit" or not is_wanted(entities) or not (manifest := folder.read_manifest()):
                continue
            if manifest["provenance"]["study"]["settings"].get("graph") != graph.participant_part():
                raise InputError(
                    f"The maps of {spell(entities)} were made under other nodes than this model's. "
                    "Run the participant level again with it."
                )
            common = tuple(item for item in entities.items() if item[0] not in ("sub", "ses"))
            listed = json.loads((folder.path / f"{spell(entities)}_{NODES_FILE}").read_bytes())
            for each in listed["Results"]:
                own = each["Entities"]
                result = Result(
                    each["Node"], each["Contrast"], each["Test"], own, (), metadata.of(own)
                )
                found.setdefault(common, {})[result] = folder.path / each["File"]
    return found


def _models(
    node: Node,
    graph: Graph,
    saved: dict[Shared, dict[Result, Path]],
    options: GroupOptions,
    notices: list[str],
) -> list[_Model]:
    """A group that is too small is a notice, unless the node has no other."""
    for gap in unmet_filters(node, graph, [each for paths in saved.values() for each in paths]):
        raise InputError(f"{gap} Check the spelling.")
    label = file_labels(each.name for each in graph.nodes)[node.name]
    models, refused = [], []
    for common, paths in saved.items():
        groups = groups_of(node, graph, list(paths), notices)
        everyone = dict.fromkeys(each.entities["sub"] for each in paths)
        for group, more in zip(groups, group_entities(groups), strict=True):
            named = {ENTITIES[k]: v for k, v in group.key.items() if k in ENTITIES and v}
            entities = dict(common) | named | {"node": label} | more
            try:
                own = [*space_notices(entities), *_without_maps(group, groups, everyone)]
                request = _request(group, paths, options, own)
                models.append(_Model(entities, group.incoming or "all", request))
            except (DesignError, NotEstimableError) as error:
                refused.append(f"{group.title} has no model. {error}")
    if not models:
        raise DesignError(next(iter(refused), f"No map reaches the node {node.name!r}."))
    notices += refused
    return models


def _without_maps(group: Group, groups: list[Group], everyone: Iterable[str]) -> Iterator[str]:
    alike = (each for each in groups if each.key.get("contrast") == group.key.get("contrast"))
    present = {result.entities["sub"] for each in alike for result in each.inputs}
    if lacking := [f"sub-{label}" for label in everyone if label not in present]:
        yield f"Left out, as no map of theirs reaches the model: {listing(lacking, 30)}."


def _request(
    group: Group, paths: dict[Result, Path], options: GroupOptions, notices: list[str]
) -> GroupRequest:
    inputs, matrix = design_of(group, notices)
    subjects = [f"sub-{each.entities['sub']}" for each in inputs]
    if empty := list(matrix.columns[~matrix.any()]):
        raise DesignError(f"{listing(empty)} is 0 for every map. Check the spelling of the levels.")
    design = design_from_matrix(matrix, subjects, group.node.model.text)
    if len(design.subjects) < len(inputs):
        notices.append("Subjects have several maps, so each contrast is first estimated in each.")
    hypotheses = {}
    for name, weights in contrasts_of(group, matrix):
        hypotheses[name] = make_hypothesis(weights, design, options.equal_variances)
        check_method(hypotheses[name], mixed=options.method == "mixed")
    sources = tuple(
        Source(paths[each], str(paths[each]), paths[each].absolute()) for each in inputs
    )
    common_unit(sources)
    variances = tuple(find_variances(sources, None)) if options.method == "mixed" else None
    plan = GroupPlan(sources, variances, None, None, design, options, tuple(notices))
    return GroupRequest(plan, hypotheses, tuple(notices))
